#include "gateway/passage.h"

#include <strings.h>

#include "base/text.h"
#include "gateway/audit.h"
#include "gateway/route.h"

/* By these a request could be routed to another site or path than the one that was judged. */
static const char *const ROUTING_HEADERS[] = {
    "fastly-host",      "fastly-orig-host",   "forwarded",      "host",
    "x-forwarded-host", "x-forwarded-server", "x-host",         "x-http-host-override",
    "x-original-host",  "x-original-uri",     "x-original-url", "x-rewrite-url",
};

static const char *const METHOD_HEADERS[] = {"x-http-method", "x-http-method-override", "x-method-override"};

/* Host and port, with no user, and no spelling of an address but the usual one. */
static bool read_authority(const char *text, uint16_t default_port, HostName *host, bool *is_name, uint16_t *port)
{
    size_t length = strcspn(text, ":");
    uint64_t number = default_port;
    Address address;

    *is_name = host_name_parse((Bytes){text, length}, host);
    if (!*is_name && (!TEXT_FORMAT(host->text, "%.*s", (int)length, text) || !address_parse(host->text, &address)))
        return false;
    if (text[length] && !text_to_number(text + length + 1, UINT16_MAX, &number))
        return false;
    *port = (uint16_t)number;
    return true;
}

static bool deny(Passage *passage, const char *rule, const char *reason)
{
    passage->verdict = verdict_of_platform(rule);
    error_set(&passage->failure, ERROR_FORBIDDEN, "%s", reason);
    return false;
}

/* Every place that names a host must name the one that the connection is for. The first request may choose that. */
static bool check_authority(Passage *passage, const char *authority)
{
    const Flow *flow = passage->flow;
    const Headers *headers = &passage->request.headers;
    const char *header = headers_get(headers, "host");
    AddressText aim = address_text(&flow->aim.address);
    const char *given = authority ? authority : header ? header : aim.text;
    HostName host;
    uint16_t port;
    bool is_name;

    if (headers_count(headers, "host") > 1 || (header && strcasecmp(header, given) != 0) ||
        !read_authority(given, flow->aim.port, &host, &is_name, &port))
        return deny(passage, "malformed_host", "the request must name one host, once");
    if (is_name)
        passage->name = host;
    TEXT_FORMAT(passage->authority, "%s%s", host.text, strchrnul(given, ':'));

    bool is_settled = flow->is_granted || flow->guest.tls;
    const char *expected = is_settled && flow->attempt.name ? flow->attempt.name : aim.text;

    if (port != flow->aim.port || ((is_settled || !is_name) && !text_equal(host.text, expected)))
        return deny(passage, "host_mismatch", "the request is for another host or port than its connection");
    return true;
}

/* Many frameworks let a header replace the method. */
static bool check_other_methods(Passage *passage, const Config *config)
{
    const Attempt *own = &passage->grant.attempt;

    FOR_EACH (name, METHOD_HEADERS) {
        Attempt other = *own;

        if (!(other.method = headers_get(&passage->request.headers, *name)))
            continue;

        Verdict verdict = policy_decide(config->policy, &config->perimeter, &other);
        Injection injections[INJECTIONS_MAX];

        if (!verdict.is_allowed) {
            passage->verdict = verdict;
            return false;
        }
        if (headers_count(&passage->request.headers, *name) > 1 ||
            policy_injections(config->policy, &other, injections) != policy_injections(config->policy, own, injections))
            return deny(passage, "method_override", "a header names another method, for which the rules differ");
    }
    return true;
}

/* The flow has TLS only once upstream has proved that it is the flow's name. */
static bool inject(Passage *passage)
{
    Injection injections[INJECTIONS_MAX];
    Headers *headers = &passage->request.headers;
    const Config *config = passage->config;

    if (!passage->flow->upstream.tls)
        return true;

    size_t count = policy_injections(config->policy, &passage->grant.attempt, injections);

    for (size_t i = 0; i < count; i++) {
        const char *name;
        AUTO(free) char *value = config_header_value(config, &injections[i], &name);

        if (!value) {
            strings_free(&passage->secrets);
            return deny(passage, "secret_missing", "the secret of a credential rule has been deleted");
        }
        headers_set(headers, injections[i].header, value);
        if (name && !strings_contain(&passage->secrets, name))
            strings_add(&passage->secrets, name);
    }
    return true;
}

static void prepare_scrubbing(Passage *passage)
{
    Headers *headers = &passage->request.headers;

    passage->is_scrubbed = policy_gives_secrets_to(passage->config->policy, passage->grant.attempt.name);
    if (!passage->is_scrubbed)
        return;
    headers_remove(headers, "sec-websocket-extensions");
    headers_remove(headers, "connect-accept-encoding");
    if (headers_get(headers, "accept-encoding"))
        headers_set(headers, "accept-encoding", "identity");
    if (headers_get(headers, "grpc-accept-encoding"))
        headers_set(headers, "grpc-accept-encoding", "identity");
}

static bool reach_upstream(Passage *passage)
{
    Flow *flow = passage->flow;

    if (flow->is_granted || (!flow->guest.tls && route_by_name(flow, passage->grant.attempt.name, CONTENT_HTTP))) {
        flow_announce(flow);
        return true;
    }
    passage->verdict = flow->verdict;
    passage->failure = flow->failure;
    return false;
}

/* A request that is sure to be denied is not worth a connection. */
static bool may_pass(Passage *passage)
{
    AUTO(config_unref) Config *config = flows_config();
    Attempt by_name = passage->grant.attempt;

    by_name.address = NULL;
    passage->verdict = policy_decide(config->policy, &config->perimeter, &by_name);
    if (!passage->verdict.is_allowed)
        passage->verdict = policy_decide(config->policy, &config->perimeter, &passage->grant.attempt);
    return passage->verdict.is_allowed;
}

static bool judge(Passage *passage, const char *authority)
{
    Flow *flow = passage->flow;
    Attempt *attempt = &passage->grant.attempt;
    bool is_named_well = check_authority(passage, authority);

    attempt->name = *passage->name.text ? passage->name.text : NULL;
    if (!is_named_well)
        return false;
    if (text_equal(passage->method, "CONNECT"))
        return deny(passage, "connect", "a tunnel would hide where its traffic goes");
    /* Anything else could be read as a URL, whose host would count instead. */
    if (passage->path[0] != '/' && !(text_equal(passage->path, "*") && text_equal(passage->method, "OPTIONS")))
        return deny(passage, "malformed_request", "its path must start with a slash");
    if ((!flow->is_granted && !may_pass(passage)) || !reach_upstream(passage))
        return false;
    attempt->is_own = flow->attempt.is_own;
    attempt->is_claimed = flow->attempt.is_claimed;
    if (!(passage->config = flow_grant_request(flow, &passage->grant, &passage->verdict)) ||
        !check_other_methods(passage, passage->config))
        return false;
    passage_screen(&passage->request.headers);
    prepare_scrubbing(passage);
    return inject(passage);
}

static void write_entry(const Passage *passage, const char *phase)
{
    audit_write(&(Entry){
        .type = "request",
        .protocol = passage->flow->guest.tls ? "https" : "http",
        .attempt = &passage->grant.attempt,
        .verdict = &passage->verdict,
        .bytes_sent = passage->request.size,
        .bytes_received = passage->response.size,
        .reason = *passage->failure.message ? passage->failure.message : NULL,
        .phase = phase,
        .secrets = &passage->secrets,
        .connection = passage->flow->number,
        .status = passage->status,
    });
}

bool passage_open(Passage *passage, Flow *flow, const char *method, const char *authority, const char *path)
{
    passage->flow = flow;
    passage->method = text_duplicate(method);
    passage->path = text_duplicate(path);
    passage->grant.attempt = (Attempt){.address = &flow->address,
                                       .is_own = flow->attempt.is_own,
                                       .port = flow->aim.port,
                                       .content = CONTENT_HTTP,
                                       .method = passage->method,
                                       .path = passage->path};
    if (judge(passage, authority)) {
        /* The use of a secret is on record before it happens, whatever becomes of this process. */
        if (passage->secrets.count > 0)
            write_entry(passage, "open");
        return true;
    }
    flow->is_explained = true;
    passage_refuse(passage, passage->verdict.is_allowed ? 502 : 403);
    return false;
}

static void message_free(Message *message)
{
    headers_free(&message->headers);
    headers_free(&message->trailers);
    body_free(&message->body);
}

void passage_refuse(Passage *passage, int status)
{
    Message *response = &passage->response;
    Buffer *text = &response->body.received;
    const char *reason = passage->failure.message;
    char length[24];

    message_free(response);
    passage->status = status;
    if (status == 403) {
        headers_set(&response->headers, "x-berth-denied", passage->verdict.rule);
        buffer_printf(text, "Berth denied this request by the rule %s%s%s.\n", passage->verdict.rule,
                      *reason ? ": " : "", reason);
    } else {
        buffer_printf(text, "Berth could not pass this request on: %s.\n", reason);
    }
    TEXT_FORMAT(length, "%zu", text->size);
    headers_set(&response->headers, "content-type", "text/plain; charset=utf-8");
    headers_set(&response->headers, "content-length", length);
    if (text_equal(passage->method, "HEAD"))
        text->size = 0;
    response->body.has_ended = true;
}

void passage_screen(Headers *headers)
{
    FOR_EACH (name, ROUTING_HEADERS)
        headers_remove(headers, *name);
}

void passage_redact_text(const Passage *passage, char *text)
{
    if (passage->is_scrubbed)
        redact_text(&passage->config->spellings, text);
}

void passage_redact(const Passage *passage, Headers *headers)
{
    EACH_HEADER (header, headers) {
        if (header->name[0] != ':') {
            passage_redact_text(passage, header->name);
            passage_redact_text(passage, header->value);
        }
    }
}

static bool is_grpc(const char *type)
{
    const char *rest = type ? text_after(type, "application/grpc") : NULL;

    return rest && strchr("+;", *rest);
}

static bool is_encoded(const Headers *headers, const char *name)
{
    const char *encoding = headers_get(headers, name);

    return encoding && *encoding && strcasecmp(encoding, "identity") != 0;
}

/* False if its encoding would hide a secret. gRPC marks each compressed message, and is refused only at the first. */
static bool choose_scrubbing(Passage *passage)
{
    const Headers *headers = &passage->response.headers;
    Body *body = &passage->response.body;
    bool has_grpc = is_grpc(headers_get(headers, "content-type"));

    body->redactor.spellings = &passage->config->spellings;
    body->redact = passage->status == 101 ? redact_websocket : has_grpc ? redact_grpc : redact_plain;
    if (headers_count(headers, "content-encoding") > 1 || is_encoded(headers, "connect-content-encoding") ||
        (!has_grpc && is_encoded(headers, "grpc-encoding")))
        return false;
    return !is_encoded(headers, "content-encoding") ||
           (body->decoder = decoder_open(headers_get(headers, "content-encoding")));
}

static bool refuse_response(Passage *passage, const char *reason)
{
    error_set(&passage->failure, ERROR_PROTOCOL, "%s", reason);
    passage_refuse(passage, 502);
    return false;
}

bool passage_begin_response(Passage *passage, bool has_body)
{
    Headers *headers = &passage->response.headers;

    if (passage->status < 100)
        return refuse_response(passage, "the response's status is below 100");
    if (passage->is_scrubbed && has_body && !choose_scrubbing(passage))
        return refuse_response(passage, "the response has an encoding in which secrets cannot be found");
    if (passage->response.body.decoder) {
        headers_remove(headers, "content-encoding");
        headers_remove(headers, "content-length");
    }
    passage_redact(passage, headers);
    return true;
}

void passage_close(Passage *passage)
{
    if (passage->config) {
        flow_end_request(&passage->grant);
        config_unref(passage->config);
    }
    if (passage->flow)
        write_entry(passage, passage->secrets.count > 0 ? "close" : NULL);
    message_free(&passage->request);
    message_free(&passage->response);
    free(passage->method);
    free(passage->path);
    strings_free(&passage->secrets);
    *passage = (Passage){0};
}
