/* One request, as the handlers of this folder see it. */
#pragma once

#include "control/control.h"
#include "http/exchange.h"

typedef struct Request Request;

/* Responds and gives 0, or gives -1 and leaves the response to the caller. */
typedef int Handler(Request *request, Error *err);

typedef enum {
    ACCESS_API_KEY,
    ACCESS_PUBLIC,
    ACCESS_SESSION, /* the handler checks the session's token. Errors have the data plane's shape */
} Access;

typedef enum {
    BODY_JSON, /* none reads as {} */
    BODY_LARGE_JSON,
    BODY_STREAM,  /* the handler reads it */
    BODY_RELAYED, /* like the query, and any segments that follow the pattern, it is not ours to read */
} BodyKind;

#define ANY_METHOD "*"

typedef struct {
    const char *method, *pattern;
    Handler *handler;
    Access access;
    BodyKind body;
    int variant; /* for a handler that serves several routes */
} Route;

extern const Route ROUTES[];
extern const size_t ROUTE_COUNT;

struct Request {
    HttpExchange *exchange;
    const Route *route;
    char id[129];
    Caller caller;
    Strings parameters, query; /* names and values in turn */
    json_t *body;
    RequestKey key;
};

/* router.c. Sets the route and the parameters. */
int route_request(Request *request, const char *path, Error *err);

/* request.c */
const char *request_parameter(const Request *request, const char *name);
const char *request_sandbox(const Request *request);
const char *request_bearer(const Request *request);
bool request_wants_events(const Request *request);

/* These leave the value alone if the query does not have the name. */
const char *query_text(const Request *request, const char *name);
int query_number(const Request *request, const char *name, int64_t max, int64_t *value, Error *err);
int query_flag(const Request *request, const char *name, bool *value, Error *err);
int query_page(const Request *request, Page *page, Error *err);

/* reply.c. These take the JSON. */
int reply_json(Request *request, int status, json_t *body, Error *err);
int reply_ok(Request *request, Error *err);

/* A list that is being built, from records that were fetched with one more than the page's limit. */
typedef struct {
    json_t *data;
    size_t limit, bytes;
    bool has_more;
    Page last;
} PageReply;

/* Also raises page->limit by the one that shows whether there are more. */
PageReply page_begin(Page *page);
/* False once the page is full. */
bool page_add(PageReply *reply, json_t *item, int64_t created_at, const char *id);
int reply_page(Request *request, PageReply *reply, Error *err);

/* Server-sent events. An event's name is also the "type" of those on a session. `id` may be 0 for none. */
int events_begin(Request *request, int status, Error *err);
void event_append(Buffer *out, const char *name, uint64_t id, Bytes data);
int event_send(Request *request, const char *name, uint64_t id, json_t *data, Error *err);
int events_keep_alive(Request *request, Error *err);

enum {
    KEEP_ALIVE_INTERVAL = 15 * 1000,
};

/* errors.c. A status of 0 is the one that fits the error. */
void reply_error(Request *request, int status, const Error *error);
const char *error_code(ErrorKind kind);
bool error_is_retryable(const Error *error);
/* The code, message, retryable and details. */
json_t *error_json(const char *code, const Error *error);
