/*
 * One request of an E2B client, as the handlers of this folder see it.
 *
 * The control plane takes an API key. The data plane, which upstream is a program in the guest called envd, takes one
 * sandbox's token, and here is served from the host like the rest.
 */
#pragma once

#include "control/control.h"
#include "http/rest.h"

/* The release whose features the clients may use. */
#define ENVD_VERSION "0.6.13"

enum {
    ENVD_PORT = 49983,
    INTERPRETER_PORT = 49999,
};

typedef struct E2bRequest E2bRequest;

/* Responds and gives 0, or gives -1 and leaves the response to the caller. */
typedef int E2bHandler(E2bRequest *request, Error *err);

typedef enum {
    E2B_API_KEY,
    E2B_OWN_CHECK, /* the handler finds out who asks */
    /* The data plane. */
    E2B_TOKEN,
    E2B_TOKEN_OR_SIGNATURE,
    E2B_TOKEN_OR_ID, /* the clients send no token here */
} E2bAccess;

typedef enum {
    E2B_JSON, /* none reads as {} */
    E2B_RAW,  /* the handler reads it */
    /* The kinds of call of the Connect protocol. */
    E2B_UNARY,
    E2B_SERVER_STREAM,
    E2B_CLIENT_STREAM, /* the handler reads the messages */
} E2bBody;

/* A null method is any. A route with no handler belongs to a feature that Berth lacks. */
typedef struct {
    const char *method, *pattern;
    E2bHandler *handler;
    E2bAccess access;
    E2bBody body;
    int variant; /* for a handler that serves several routes */
    const char *feature;
} E2bRoute;

extern const E2bRoute E2B_ROUTES[];
extern const size_t E2B_ROUTE_COUNT;

struct E2bRequest {
    HttpExchange *exchange;
    const E2bRoute *route;
    Caller caller;
    Id sandbox;                /* that the path or the token names, by its native id */
    Strings parameters, query; /* names and values in turn */
    json_t *body;
    char *user; /* on the data plane; null is the sandbox's own */
    bool has_token;
    RequestKey key;
    bool holds_large_message; /* see connect.c */
};

/* request.c. An E2B id is a native one without its prefix. */
const char *e2b_id(const Id *sandbox);
/* Empty if the text cannot be an id. */
Id e2b_native_id(const char *text);

static inline const char *e2b_parameter(const E2bRequest *request, const char *name)
{
    return pairs_find(&request->parameters, name);
}

/* Null if it is absent or empty. */
const char *e2b_query(const E2bRequest *request, const char *name);

/* These take the JSON. */
int e2b_reply(E2bRequest *request, int status, json_t *body, Error *err);
int e2b_reply_empty(E2bRequest *request, Error *err);

/* Reads "limit" and "nextToken". The limit is raised by the one record that shows whether there are more. */
int e2b_read_page(const E2bRequest *request, Page *page, Error *err);
/* Gives a record's JSON, and sets the time and the id that place it in its list. */
typedef json_t *E2bListed(const Caller *caller, const void *record, Page *place);
int e2b_reply_page(E2bRequest *request, const Page *page, const Records *records, E2bListed *describe, Error *err);

/* Waits for the operation's end, and fails if it did. */
int e2b_finish(const E2bRequest *request, OperationRecord *operation, Error *err);

/* Refuses any other member that asks for something, which null, false and an empty value do not. */
int e2b_check_fields(const json_t *object, const char *const *known, Error *err);
#define E2B_FIELDS(...) ((const char *const[]){__VA_ARGS__, NULL})
bool e2b_asks_for(const json_t *value);

/* access.c. Sets the caller, and on the data plane the sandbox and the user. */
int e2b_authenticate(E2bRequest *request, Error *err);
Id e2b_access_token(const Control *control, const Id *sandbox);

/* errors.c. */
int e2b_unsupported(const char *feature, Error *err);
/* These override what the error's kind would give, and give -1. The second takes one of Connect's codes. */
int e2b_with_status(Error *err, int status);
int e2b_with_code(Error *err, const char *code);
/* As the control plane says it. */
json_t *e2b_error_json(const Error *error);
void e2b_reply_error(E2bRequest *request, const Error *error);
