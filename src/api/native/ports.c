/* Port sessions, and the ports that a sandbox exposes by name. */
#include "api/native/handlers.h"
#include "base/fields.h"
#include "base/text.h"
#include "control/operations.h"
#include "control/sandboxes.h"
#include "http/forward.h"
#include "ingress/host.h"
#include "ingress/relay.h"

enum {
    CHANGE_TIMEOUT = 60 * 1000,
};

int create_port_session(Request *request, Error *err)
{
    AUTO_RECORD(session_record) SessionRecord session = {0};
    const char *protocol = "http";
    int64_t port = 0;

    if (field_require(request->body, "port", err) < 0 ||
        field_number(request->body, "port", 1, UINT16_MAX, &port, err) < 0 ||
        field_text(request->body, "protocol", &protocol, err) < 0 ||
        session_for_port(&request->caller, request_sandbox(request), (uint16_t)port, protocol, &request->key, &session,
                         err) < 0)
        return -1;
    return reply_json(request, 201, session_json(request, &session), err);
}

static int admit(Request *request, PortGrant *grant, Error *err)
{
    AUTO_RECORD(session_record) SessionRecord session = {0};
    AUTO(free) char *token = ingress_token(request->exchange->head);
    Control *control = request->caller.control;

    if (!token)
        return error_set(err, ERROR_UNAUTHORIZED, "send the session's attach token as \"Authorization: Bearer TOKEN\"");
    if (session_authenticate(control, request_parameter(request, "session_id"), token, &session, err) < 0 ||
        http_trust_as(request->exchange, session.tenant.text, err) < 0)
        return -1;
    return port_admit_session(control, &session, grant, err);
}

/* What the guest's service does wrong is no fault of this server's, and has a gateway's status. */
static int relay_failed(Request *request, Error *err)
{
    if (err->kind != ERROR_PROTOCOL && err->kind != ERROR_CLOSED &&
        !text_equal(error_detail(err, "reason"), "port_not_open"))
        return -1;
    error_as(err, ERROR_PROTOCOL);
    reply_error(request, 502, err);
    return 0;
}

int proxy_session(Request *request, Error *err)
{
    const char *target = request->exchange->head->target;
    AUTO(free) char *prefix = text_printf("%.*s/proxy", (int)(strstr(target, "/proxy") - target), target);
    PortGrant grant;

    if (admit(request, &grant, err) < 0)
        return -1;
    return ingress_relay(request->exchange, &grant, &(RelayOptions){.prefix = prefix}, err) < 0
               ? relay_failed(request, err)
               : 0;
}

int tunnel_session(Request *request, Error *err)
{
    PortGrant grant;

    if (admit(request, &grant, err) < 0)
        return -1;
    return ingress_tunnel(request->exchange, &grant, err) < 0 ? relay_failed(request, err) : 0;
}

static json_t *exposure_json(const Request *request, const SandboxRecord *sandbox, const Exposure *exposure)
{
    const char *domain = forward_domain(request->exchange, control_config(request->caller.control)->domain);
    AUTO(free) char *host = port_host_text(&(PortHost){sandbox->id, exposure->port}, domain);
    json_t *json = json_object();

    json_set(json, "port", json_integer(exposure->port));
    json_set(json, "protocol", json_text("tcp"));
    json_set(json, "visibility", json_text(exposure->is_public ? "public" : "private"));
    json_set(json, "desired_state", json_text(exposure->is_open ? "open" : "closed"));
    json_set(json, "apply_state", json_text("applied"));
    json_set(json, "last_error", json_null());
    json_set(json, "host", json_text(host));
    json_set(json, "token", json_text_or_null(exposure->token.text));
    json_set(json, "created_at", json_time(exposure->created_at));
    json_set(json, "updated_at", json_time(exposure->updated_at));
    return json;
}

int list_ports(Request *request, Error *err)
{
    AUTO_RECORD(sandbox_record) SandboxRecord sandbox = {0};

    if (sandbox_get(&request->caller, request_sandbox(request), &sandbox, err) < 0)
        return -1;

    json_t *list = json_array();

    for (Exposure exposure = {0}; exposure_next(request->caller.control, &sandbox, &exposure);)
        json_array_append_new(list, exposure_json(request, &sandbox, &exposure));
    return reply_json(request, 200, json_pack("{so}", "exposures", list), err);
}

static int read_exposure(const Request *request, Exposure *exposure, Error *err)
{
    const char *protocol = "tcp", *visibility = "private";
    uint64_t port;

    if (!text_to_number(request_parameter(request, "port"), UINT16_MAX, &port) || port == 0)
        return error_field(err, ERROR_INVALID, "port", "port must be a whole number from 1 to %d", UINT16_MAX);
    if (field_text(request->body, "protocol", &protocol, err) < 0 ||
        field_text(request->body, "visibility", &visibility, err) < 0)
        return -1;
    if (!text_equal(protocol, "tcp"))
        return error_field(err, ERROR_INVALID, "protocol", "protocol must be tcp");
    if (!text_equal(visibility, "private") && !text_equal(visibility, "public"))
        return error_field(err, ERROR_INVALID, "visibility", "visibility must be private or public");
    *exposure = (Exposure){(uint16_t)port, request->route->variant, .is_public = text_equal(visibility, "public")};
    return 0;
}

static int change_exposure(const Request *request, const Exposure *wanted, Error *err)
{
    AUTO_RECORD(operation_record) OperationRecord operation = {0};
    const Caller *caller = &request->caller;
    const char *sandbox = request_sandbox(request);

    if ((wanted->is_open ? port_open(caller, sandbox, wanted->port, wanted->is_public, &request->key, &operation, err)
                         : port_close(caller, sandbox, wanted->port, &request->key, &operation, err)) < 0 ||
        operation_wait(caller, &operation, OPERATION_SUCCEEDED, CHANGE_TIMEOUT, err) < 0)
        return -1;
    if (!operation_has_ended(&operation))
        return error_set(err, ERROR_UNAVAILABLE, "the change is still waiting its turn as %s", operation.id.text);
    return operation.error ? error_set(err, operation.error_kind, "%s", operation.error) : 0;
}

int expose_port(Request *request, Error *err)
{
    AUTO_RECORD(sandbox_record) SandboxRecord sandbox = {0};
    Exposure exposure;

    if (read_exposure(request, &exposure, err) < 0 || change_exposure(request, &exposure, err) < 0 ||
        sandbox_get(&request->caller, request_sandbox(request), &sandbox, err) < 0)
        return -1;
    exposure.port--;
    exposure_next(request->caller.control, &sandbox, &exposure);
    return reply_json(request, 200, json_pack("{so}", "exposure", exposure_json(request, &sandbox, &exposure)), err);
}
