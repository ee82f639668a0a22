/*
 * The native API, as the commands see it: calls that are retried and act once, operations that are waited for, and
 * lists that come whole. Every wait ends at an interrupt. For one thread.
 *
 * A refusal that the server calls retryable is ERROR_BUSY, and a lost connection ERROR_UNAVAILABLE.
 */
#pragma once

#include "base/id.h"
#include "base/json.h"
#include "http/client.h"

typedef struct {
    char *url, *key;
    char *authority_path; /* or null, for the system's or for plain HTTP */
    Origin origin;
    SSL_CTX *tls;
    HttpClient *connection; /* kept from one call to the next, or null */
    int64_t patience;       /* how long to wait for the server to come back: the more we have seen of it, the longer */
} Client;

#define AUTO_CLIENT __attribute__((cleanup(client_free)))

/* Does not connect yet. `authority_path` may be null. */
int client_init(Client *client, const char *url, const char *key, const char *authority_path, Error *err);
void client_free(Client *client);

/* These take the target as a format, and borrow the body, which may be null. The caller owns what they give. */
PRINTF(5)
json_t *client_call(Client *client, const char *method, const json_t *body, Error *err, const char *format, ...);
/* The items of every page. */
PRINTF(3) json_t *client_list(Client *client, Error *err, const char *format, ...);
/* A call that gives a handle, and then client_await. */
PRINTF(5)
json_t *client_operate(Client *client, const char *method, const json_t *body, Error *err, const char *format, ...);
/* The result of the handle's operation, or its error. */
json_t *client_await(Client *client, const json_t *handle, Error *err);

/* For a call whose answer is of no interest. */
static inline int client_discard(json_t *answer)
{
    int result = answer ? 0 : -1;

    json_decref(answer);
    return result;
}

/* The rest is for streams, which make their own requests. */

typedef struct {
    int64_t since, pause;
} Retry;

/* After a failure: true, following a pause, if another try may help. A Retry starts zeroed. */
bool client_retry(Client *client, Retry *retry, Error *err);

HttpClient *client_connect(Client *client, Error *err);
/* Sends the request with the key, on client->connection. */
int client_send(Client *client, HttpRequest request, Error *err);
/* Reads a response's head, and fails with the server's error unless it is a success. */
int client_receive_head(Client *client, Error *err);
json_t *client_receive_json(Client *client, Error *err);

/* These make an error of a failure on a connection, of a response that is no success, and of an error in JSON. */
int client_lost(const Client *client, Error *err);
int client_refused(const Client *client, HttpClient *connection, Error *err);
int error_from_json(const json_t *json, Error *err);
