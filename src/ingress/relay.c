#include "ingress/relay.h"

#include <strings.h>

#include "base/socket.h"
#include "base/text.h"
#include "control/keys.h"
#include "control/tokens.h"
#include "http/proxy.h"
#include "http/tunnel.h"

#define PROTOCOL_HEADER "Sec-WebSocket-Protocol"

/* Without allow-same-origin, a page has an origin of its own that matches no other. */
#define SANDBOX_POLICY "sandbox allow-scripts allow-forms allow-modals allow-popups allow-downloads"

enum {
    HANDSHAKE_TIMEOUT = 30 * 1000,
};

static const char *const TOKEN_HEADERS[] = {TOKEN_HEADER, E2B_TOKEN_HEADER, NULL};
/* A service may have its own use for these. */
static const char *const SHARED_HEADERS[] = {"Authorization", "X-API-Key", "X-Access-Token", NULL};
/* A browser applies these to the whole origin, or to its host. */
static const char *const ORIGIN_HEADERS[] = {
    "Accept-CH",
    "Clear-Site-Data",
    "NEL",
    "Origin-Agent-Cluster",
    "Report-To",
    "Reporting-Endpoints",
    "Set-Cookie",
    "Set-Cookie2",
    "Set-Login",
    "Strict-Transport-Security",
    "Service-Worker-Allowed",
    "Use-As-Dictionary",
    "WWW-Authenticate",
    NULL,
};

typedef struct {
    Control *control;
    const RelayOptions *options;
    Buffer value;
} Relay;

static const char *without_scheme(const char *value)
{
    static const char scheme[] = "Bearer ";

    if (strncasecmp(value, scheme, strlen(scheme)) != 0)
        return value;
    return value + strlen(scheme) + strspn(value + strlen(scheme), " ");
}

/* A browser cannot set a header on a WebSocket, so it offers the token as, or at the end of, a subprotocol. */
static const char *token_in_protocol(const char *name)
{
    const char *token = strstr(name, TOKEN_PREFIX);

    return token && (token == name || !strchr(TEXT_ALNUM, token[-1])) ? token : NULL;
}

/* Gives the one that carries a token, which the caller frees, and lists the others. */
static char *split_protocols(const char *offer, Buffer *others)
{
    AUTO(free) char *list = text_duplicate(offer ? offer : "");
    const char *carrier = NULL;
    char *position;

    for (char *name = strtok_r(list, ", \t", &position); name; name = strtok_r(NULL, ", \t", &position)) {
        if (token_in_protocol(name))
            carrier = name;
        else
            buffer_printf(others, "%s%s", others->size ? ", " : "", name);
    }
    return text_duplicate(carrier);
}

char *ingress_token(const HttpHead *head)
{
    const char *authorization = http_header(head, "Authorization");
    AUTO_BUFFER Buffer others = {0};

    for (const char *const *name = TOKEN_HEADERS; *name; name++) {
        if (http_header(head, *name))
            return text_duplicate(http_header(head, *name));
    }
    if (authorization && text_after(without_scheme(authorization), TOKEN_PREFIX))
        return text_duplicate(without_scheme(authorization));

    AUTO(free) char *carrier = split_protocols(http_header(head, PROTOCOL_HEADER), &others);

    return carrier ? text_duplicate(token_in_protocol(carrier)) : NULL;
}

/* One that cannot be checked counts as ours. */
static bool is_our_credential(Control *control, const char *value)
{
    Caller caller;
    Id sandbox;
    Error err;

    return text_after(value, TOKEN_PREFIX) || sandbox_token_check(control, value, PURPOSE_ENVD, &sandbox, &err) == 0 ||
           key_authenticate(control, value, &caller, &err) == 0 || err.kind != ERROR_UNAUTHORIZED;
}

static const char *filter_request(void *context, const char *name, const char *value)
{
    Relay *relay = context;
    const RelayOptions *options = relay->options;

    if (http_name_is_in(name, TOKEN_HEADERS) || (options->withheld && http_name_is_in(name, options->withheld)) ||
        (options->prefix && strcasecmp(name, "Cookie") == 0) ||
        (http_name_is_in(name, SHARED_HEADERS) && is_our_credential(relay->control, without_scheme(value))))
        return NULL;
    if (strcasecmp(name, PROTOCOL_HEADER) != 0)
        return value;
    relay->value.size = 0;
    free(split_protocols(value, &relay->value));
    return relay->value.size ? buffer_text(&relay->value) : NULL;
}

static const char *filter_shared_origin(void *context, const char *name, const char *value)
{
    Relay *relay = context;
    const char *prefix = relay->options->prefix;

    if (http_name_is_in(name, ORIGIN_HEADERS))
        return NULL;
    if (strcasecmp(name, "Location") != 0 || value[0] != '/' || value[1] == '/' || text_after(value, prefix))
        return value;
    relay->value.size = 0;
    buffer_printf(&relay->value, "%s%s", prefix, value);
    return buffer_text(&relay->value);
}

/* What a proxy in front of us has said is nearer the truth. */
static void add_unless_given(Buffer *lines, const HttpHead *head, const char *name, const char *value)
{
    if (value && !http_header(head, name))
        buffer_printf(lines, "%s: %s\r\n", name, value);
}

/* A browser that offers subprotocols needs one confirmed, and the service cannot confirm what it does not see. */
static void confirm_lone_carrier(HttpExchange *exchange)
{
    AUTO_BUFFER Buffer others = {0};
    AUTO(free) char *carrier = split_protocols(http_header(exchange->head, PROTOCOL_HEADER), &others);

    if (carrier && others.size == 0)
        http_add_header(exchange, PROTOCOL_HEADER, "%s", carrier);
}

static HttpClient *open_upstream(const PortConnection *connection, uint16_t port, const char *asked, Error *err)
{
    AUTO(free) char *local = text_printf("localhost:%u", port);
    AUTO(http_client_free)
    HttpClient *upstream = http_client_borrow(connection->fd, *connection->host ? connection->host
                                                              : asked           ? asked
                                                                                : local);
    Wait wait = wait_or_cancel(wait_for(HANDSHAKE_TIMEOUT), connection->lifeline);

    if (connection->speaks_tls && stream_connect_tls_unverified(&upstream->stream, wait, err) < 0) {
        error_as(err, ERROR_PROTOCOL);
        return NULL;
    }
    return TAKE(upstream);
}

/* Closing is a reset, which would drop what the guest has not taken yet. */
static void wait_delivered(const PortConnection *connection)
{
    socket_wait_delivered(connection->fd, wait_or_cancel(wait_for(HTTP_WRITE_TIMEOUT), connection->lifeline));
}

/* A client that takes this server for its HTTP proxy needs no wildcard DNS, and sends whole URLs. */
static char *target_for_service(const char *target, const char *prefix)
{
    const char *authority = text_after(target, "http://");
    const char *rest = prefix ? target + strlen(prefix) : authority ? authority + strcspn(authority, "/?") : target;

    return text_printf("%s%s", rest != target && rest[0] != '/' ? "/" : "", rest);
}

static int relay_to(HttpExchange *exchange, HttpClient *upstream, int lifeline, Relay *relay, Error *err)
{
    const HttpHead *head = exchange->head;
    const char *prefix = relay->options->prefix;
    AUTO(free) char *target = target_for_service(head->target, prefix);
    AUTO_BUFFER Buffer lines = {0};

    add_unless_given(&lines, head, "X-Forwarded-Host", http_header(head, "Host"));
    add_unless_given(&lines, head, "X-Forwarded-Proto", exchange->is_tls ? "https" : "http");
    add_unless_given(&lines, head, "X-Forwarded-Prefix", prefix);
    if (relay->options->headers)
        buffer_append_text(&lines, relay->options->headers);
    confirm_lone_carrier(exchange);
    if (prefix)
        http_add_header(exchange, "Content-Security-Policy", SANDBOX_POLICY);
    return proxy_exchange(exchange,
                          &(Proxy){upstream, lifeline, target, buffer_text(&lines), filter_request,
                                   prefix ? filter_shared_origin : NULL, relay},
                          err);
}

int ingress_relay(HttpExchange *exchange, const PortGrant *grant, const RelayOptions *options, Error *err)
{
    AUTO_PORT_CONNECTION PortConnection connection = {0};

    if (port_connect(grant, &connection, err) < 0)
        return -1;

    AUTO(http_client_free)
    HttpClient *upstream =
        open_upstream(&connection, grant->port, grant->is_by_name ? http_header(exchange->head, "Host") : NULL, err);
    Relay relay = {grant->caller.control, options, {0}};
    int result = upstream ? relay_to(exchange, upstream, connection.lifeline, &relay, err) : -1;

    buffer_free(&relay.value);
    if (exchange->state == RESPONSE_UPGRADED)
        wait_delivered(&connection);
    else if (result == 0)
        stream_end_output(&upstream->stream);
    if (result == 0 || err->kind == ERROR_INVALID)
        return result;
    /* A socket that was cut fails in more ways than one. */
    if (err->errnum == ENOTCONN)
        error_set(err, ERROR_CLOSED, "the connection was cut");
    return error_wrap(err, "the service on port %u", grant->port);
}

int ingress_tunnel(HttpExchange *exchange, const PortGrant *grant, Error *err)
{
    AUTO_PORT_CONNECTION PortConnection connection = {0};
    AUTO_WEBSOCKET WebSocket socket = {0};
    AUTO_BUFFER Buffer others = {0};
    AUTO(free) char *carrier = split_protocols(http_header(exchange->head, PROTOCOL_HEADER), &others);

    if (websocket_check(exchange, err) < 0 || port_connect(grant, &connection, err) < 0 ||
        websocket_accept(&socket, exchange, carrier, err) < 0)
        return -1;

    AUTO(http_client_free) HttpClient *service = http_client_borrow(connection.fd, "");

    /* From here on, it is for the two ends to make sense of a failure. */
    tunnel_run((TunnelEnd){exchange->reader, &socket}, (TunnelEnd){&service->reader, NULL}, connection.lifeline, err);
    wait_delivered(&connection);
    return 0;
}
