#include "ingress/host.h"

#include "base/log.h"
#include "base/text.h"
#include "http/forward.h"
#include "http/observation.h"
#include "http/url.h"
#include "ingress/relay.h"

#define SANDBOX_PREFIX "sbx_"

static bool read_name(const char *authority, Endpoint *endpoint)
{
    if (!authority || endpoint_parse(authority, "0", endpoint, &(Error){0}) < 0)
        return false;
    endpoint_fold_name(endpoint);
    return true;
}

static const char *without_prefix(const char *id)
{
    return text_after(id, SANDBOX_PREFIX) ? id + strlen(SANDBOX_PREFIX) : id;
}

bool port_host_parse(const char *host, const char *domain, PortHost *parsed)
{
    Endpoint name, suffix;
    uint64_t port;

    if (!read_name(host, &name) || !read_name(domain, &suffix))
        return false;

    char *rest = name.host, *id = strsep(&rest, ".");
    const char *digits = strsep(&id, "-");

    if (!id || !text_equal(rest, suffix.host) || !text_to_number(digits, UINT16_MAX, &port) || port == 0 ||
        !text_consists_of(without_prefix(id), TEXT_LOWER TEXT_DIGITS))
        return false;
    parsed->port = (uint16_t)port;
    return TEXT_FORMAT(parsed->sandbox.text, SANDBOX_PREFIX "%s", without_prefix(id));
}

char *port_host_text(const PortHost *host, const char *domain)
{
    return text_printf("%u-%s.%s", host->port, without_prefix(host->sandbox.text), domain);
}

static int status_of(ErrorKind kind)
{
    if (kind == ERROR_UNAUTHORIZED || kind == ERROR_FORBIDDEN)
        return 403;
    if (kind == ERROR_BUSY || kind == ERROR_QUOTA)
        return 429;
    return kind == ERROR_INVALID ? 400 : kind == ERROR_CAPACITY || kind == ERROR_ELSEWHERE ? 503 : 502;
}

/* Whoever asks may be a stranger, and is not told why a sandbox failed or what went wrong on this machine. */
static json_t *message_of(const Error *why)
{
    if (why->kind == ERROR_NOT_FOUND)
        return json_text("The sandbox was not found");
    if (text_equal(error_detail(why, "reason"), "port_not_open"))
        return json_text("The sandbox is running but port is not open");
    if (error_detail(why, "state"))
        return json_sprintf("The sandbox was not found running: it is %s", error_detail(why, "state"));
    if (why->kind == ERROR_UNAUTHORIZED)
        return json_sprintf("%s (send it as " TOKEN_HEADER " or " E2B_TOKEN_HEADER ")", why->message);
    return json_text(why->kind == ERROR_INTERNAL ? "The sandbox cannot be reached" : why->message);
}

void ingress_refuse(HttpExchange *exchange, const Id *sandbox, uint16_t port, const Error *why)
{
    if (why->kind == ERROR_INTERNAL)
        log_error("port %u of %s: %s", port, sandbox->text, why->message);
    if (exchange->state != RESPONSE_NONE)
        return;

    int status = status_of(why->kind);
    AUTO(json_decref)
    json_t *body = json_pack("{si so ss si}", "code", status, "message", message_of(why), "sandboxId",
                             without_prefix(sandbox->text), "port", port);
    AUTO_BUFFER Buffer text = {0};

    json_append(&text, body);
    buffer_append_text(&text, "\n");
    forward_refuse(exchange, why);
    if (status == 503)
        http_add_header(exchange, "Retry-After", "1");
    http_add_header(exchange, "Cache-Control", "no-store");
    http_add_header(exchange, "X-Content-Type-Options", "nosniff");
    http_respond(exchange, status, "application/json", buffer_bytes(&text), &(Error){0});
}

void ingress_serve(Control *control, HttpExchange *exchange, const PortHost *host)
{
    Observation observation = observation_begin(exchange, GUEST_PORT_API);
    AUTO(free) char *token = ingress_token(exchange->head);
    PortGrant grant;
    Error err;

    log_note_sandbox(host->sandbox.text);

    int result = port_admit(control, host->sandbox.text, host->port, token, &grant, &err);

    grant.is_outsider = true;
    if (result == 0 && !grant.is_public)
        result = http_trust_as(exchange, grant.caller.tenant.text, &err);
    if (result < 0 || ingress_relay(exchange, &grant, &(RelayOptions){0}, &err) < 0)
        ingress_refuse(exchange, &host->sandbox, host->port, &err);
    observation_end(&observation, NULL, "*");
}
