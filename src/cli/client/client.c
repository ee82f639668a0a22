#include "cli/client/client.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/client/interrupt.h"
#include "cli/listing.h"

enum {
    CONNECT_TIMEOUT = 10 * 1000,
    RESPONSE_TIMEOUT = 6 * 60 * 1000, /* longer than the server gives a guest to walk a tree */
    RESPONSE_MAX = 64 * 1024 * 1024,
    STRANGER_PATIENCE = 2 * 1000, /* with something that took a connection, and has never answered */
    ABSENCE_PATIENCE = 60 * 1000,
    REFUSAL_PATIENCE = 15 * 1000,
    RETRY_PAUSE_MIN = 20,
    RETRY_PAUSE_MAX = 1000,
    POLL_SECONDS = 30,
};

#define FORMAT_TARGET(format)                             \
    ({                                                    \
        char *formatted;                                  \
        va_list arguments;                                \
        va_start(arguments, format);                      \
        if (vasprintf(&formatted, format, arguments) < 0) \
            abort();                                      \
        va_end(arguments);                                \
        formatted;                                        \
    })

static char *trimmed(const char *text)
{
    AUTO(free) char *copy = text_duplicate(text);

    return text_duplicate(text_trim(copy));
}

int client_init(Client *client, const char *url, const char *key, const char *authority_path, Error *err)
{
    *client = (Client){.url = trimmed(url), .key = trimmed(key)};
    if (origin_parse(client->url, &client->origin, err) < 0)
        return -1;
    for (const char *c = client->key; *c; c++) {
        if (*c < ' ' || *c > '~')
            return error_set(err, ERROR_INVALID, "the API key has a character that is not printable ASCII");
    }
    client->authority_path = client->origin.is_tls ? text_duplicate(authority_path) : NULL;
    return client->origin.is_tls && !(client->tls = tls_client_context(authority_path, err)) ? -1 : 0;
}

static void disconnect(Client *client)
{
    if (client->connection)
        http_client_free(TAKE(client->connection));
}

void client_free(Client *client)
{
    disconnect(client);
    SSL_CTX_free(client->tls);
    free(client->url);
    free(client->key);
    free(client->authority_path);
}

int error_from_json(const json_t *json, Error *err)
{
    const char *message = json_get_text(json, "message"), *code = json_get_text(json, "code");
    AUTO(free) char *shown = text_for_terminal(message ? message : "the server gave no reason");
    ErrorKind kind = json_is_true(json_object_get(json, "retryable")) ? ERROR_BUSY
                     : text_equal(code, "not_found")                  ? ERROR_NOT_FOUND
                                                                      : ERROR_INVALID;

    return error_set(err, kind, "%s", shown);
}

int client_lost(const Client *client, Error *err)
{
    bool may_heal = err->kind != ERROR_FORBIDDEN && err->kind != ERROR_PROTOCOL && err->kind != ERROR_TOO_LARGE;

    if (interrupt_check(err) < 0)
        return -1;
    error_prefix(err, "cannot talk to the server at %s", client->url);
    return may_heal ? error_as(err, ERROR_UNAVAILABLE) : -1;
}

static json_t *read_json(const Client *client, HttpClient *connection, Error *err)
{
    AUTO_BUFFER Buffer body = {0};
    json_t *json;

    if (http_read_whole_body(&connection->reader, RESPONSE_MAX, &body, interruptible(RESPONSE_TIMEOUT), err) < 0) {
        client_lost(client, err);
        return NULL;
    }
    if (!(json = json_parse(buffer_bytes(&body), err)))
        error_set(err, ERROR_PROTOCOL, "%s does not answer like a Berth server", client->url);
    return json;
}

int client_refused(const Client *client, HttpClient *connection, Error *err)
{
    int status = connection->reader.head.status;
    AUTO(json_decref) json_t *body = read_json(client, connection, err);
    const json_t *wrapped = json_object_get(body, "error"), *error = wrapped ? wrapped : body;

    if (json_get_text(error, "message"))
        return error_from_json(error, err);
    /* This is how a proxy says that the server behind it is restarting. */
    return error_set(err, status >= 502 && status <= 504 ? ERROR_UNAVAILABLE : ERROR_PROTOCOL,
                     "%s answered with status %d, and not like a Berth server", client->url, status);
}

bool client_retry(Client *client, Retry *retry, Error *err)
{
    bool is_absent = err->kind == ERROR_UNAVAILABLE;
    Error cancelled;

    disconnect(client);
    if (!is_absent && err->kind != ERROR_BUSY)
        return false;
    retry->since = retry->since ? retry->since : clock_monotonic();
    if (clock_monotonic() - retry->since >= (is_absent ? client->patience : REFUSAL_PATIENCE)) {
        client->patience = is_absent ? 0 : client->patience;
        return false;
    }
    if (interrupt_signal() && retry->pause < RETRY_PAUSE_MAX && 2 * retry->pause >= RETRY_PAUSE_MAX)
        log_info("waiting for the server in order to clean up; Ctrl-C gives up");
    retry->pause = MIN(MAX(2 * retry->pause, RETRY_PAUSE_MIN), RETRY_PAUSE_MAX);
    return wait_pause(retry->pause, interruptible(NO_DEADLINE), &cancelled) == 0;
}

HttpClient *client_connect(Client *client, Error *err)
{
    HttpClient *connection = http_client_connect(&client->origin, client->tls, interruptible(CONNECT_TIMEOUT), err);

    if (connection)
        client->patience = MAX(client->patience, STRANGER_PATIENCE);
    else
        client_lost(client, err);
    return connection;
}

/* Between two requests, anything to read means that the server has hung up. */
static bool is_reusable(const HttpClient *connection)
{
    Error silence;

    return connection->reader.done && connection->reader.head.keep_alive &&
           wait_fd(connection->stream.fd, POLLIN, wait_for(0), &silence) < 0;
}

int client_send(Client *client, HttpRequest request, Error *err)
{
    AUTO(free)
    char *headers = text_printf("Authorization: Bearer %s\r\n%s", client->key, request.headers ? request.headers : "");

    request.headers = headers;
    if (client->connection && !is_reusable(client->connection))
        disconnect(client);
    if (interrupt_check(err) < 0 || (!client->connection && !(client->connection = client_connect(client, err))))
        return -1;
    if (http_client_send(client->connection, &request, interruptible(RESPONSE_TIMEOUT), err) < 0)
        return client_lost(client, err);
    return 0;
}

int client_receive_head(Client *client, Error *err)
{
    HttpReader *reader = &client->connection->reader;

    if (http_read_head(reader, interruptible(RESPONSE_TIMEOUT), err) < 0)
        return client_lost(client, err);
    client->patience = ABSENCE_PATIENCE;
    return reader->head.status / 100 == 2 ? 0 : client_refused(client, client->connection, err);
}

json_t *client_receive_json(Client *client, Error *err)
{
    if (client_receive_head(client, err) < 0)
        return NULL;
    return client->connection->reader.head.status == 204 ? json_object() : read_json(client, client->connection, err);
}

json_t *client_call(Client *client, const char *method, const json_t *body, Error *err, const char *format, ...)
{
    AUTO(free) char *target = FORMAT_TARGET(format);
    AUTO(free)
    char *headers = text_printf("Content-Type: application/json\r\nIdempotency-Key: %s\r\n", id_generate("").text);
    AUTO_BUFFER Buffer text = {0};
    Retry retry = {0};
    json_t *answer = NULL;

    if (body)
        json_append(&text, body);
    do {
        if (client_send(client, (HttpRequest){method, target, headers, .body = buffer_bytes(&text)}, err) == 0)
            answer = client_receive_json(client, err);
    } while (!answer && client_retry(client, &retry, err));
    return answer;
}

json_t *client_list(Client *client, Error *err, const char *format, ...)
{
    AUTO(free) char *target = FORMAT_TARGET(format);
    AUTO(json_decref) json_t *items = json_array();
    AUTO_BUFFER Buffer cursor = {0};

    do {
        AUTO(json_decref) json_t *page = client_call(client, "GET", NULL, err, "%s%s", target, buffer_text(&cursor));
        const char *next = json_get_text(page, "next_cursor");

        if (!page)
            return NULL;
        json_array_extend(items, json_object_get(page, "data"));
        cursor.size = 0;
        if (next) {
            buffer_printf(&cursor, "%ccursor=", strchr(target, '?') ? '&' : '?');
            url_encode(&cursor, next);
        }
    } while (cursor.size > 0);
    return TAKE(items);
}

json_t *client_await(Client *client, const json_t *handle, Error *err)
{
    AUTO(json_decref) json_t *operation = json_incref(json_object_get(handle, "operation"));
    const char *id = json_get_text(handle, "operation_id");

    if (!id || !id_is_valid(id, "")) {
        error_set(err, ERROR_PROTOCOL, "the server named no operation");
        return NULL;
    }
    while (!json_get_text(operation, "completed_at")) {
        json_decref(operation);
        if (!(operation = client_call(client, "GET", NULL, err, "/v1/operations/%s?wait=%d", id, POLL_SECONDS)))
            return NULL;
    }

    json_t *result = json_object_get(operation, "result");

    if (json_is_object(result))
        return json_incref(result);
    error_from_json(json_object_get(operation, "terminal_error"), err);
    return NULL;
}

json_t *client_operate(Client *client, const char *method, const json_t *body, Error *err, const char *format, ...)
{
    AUTO(free) char *target = FORMAT_TARGET(format);
    AUTO(json_decref) json_t *handle = client_call(client, method, body, err, "%s", target);

    return handle ? client_await(client, handle, err) : NULL;
}
