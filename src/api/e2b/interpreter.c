/* The code interpreter is a server in the guest. It checks nobody, so only these routes lead to it, and only from here.
 */
#include "api/e2b/handlers.h"
#include "api/e2b/names.h"
#include "base/digest.h"
#include "base/text.h"
#include "ingress/host.h"
#include "ingress/relay.h"

#define ENV_HEADER "Berth-Sandbox-Env"

/* The server was started before the sandbox was made, so each execution brings the sandbox's variables. */
static int write_env_header(const E2bRequest *request, Buffer *header, Error *err)
{
    AUTO_RECORD(sandbox_record) SandboxRecord record = {0};
    AUTO(json_decref) json_t *env = json_object();
    AUTO_BUFFER Buffer text = {0};

    if (sandbox_get(&request->caller, request->sandbox.text, &record, err) < 0)
        return -1;
    json_object_update(env, json_object_get(record.config, "env"));
    e2b_add_variables(&record, env);
    json_append(&text, env);
    buffer_append_text(header, ENV_HEADER ": ");
    base64_encode(buffer_bytes(&text), header);
    buffer_append_text(header, "\r\n");
    return 0;
}

/* With no access token, the request is admitted as one to any other port would be. */
static int admit(const E2bRequest *request, PortGrant *grant, Error *err)
{
    const HttpHead *head = request->exchange->head;

    if (request->has_token) {
        *grant = (PortGrant){.caller = request->caller, .sandbox = request->sandbox, .port = INTERPRETER_PORT};
        return 0;
    }
    return port_admit(request->caller.control, request->sandbox.text, INTERPRETER_PORT,
                      http_header(head, E2B_TOKEN_HEADER), grant, err);
}

int e2b_relay_to_interpreter(E2bRequest *request, Error *err)
{
    const char *context = e2b_parameter(request, "context");
    AUTO_BUFFER Buffer header = {0};
    PortGrant grant;

    /* Whatever the server makes of a path, this one cannot become another route's. */
    if (context && !text_consists_of(context, TEXT_ALNUM "_-"))
        return error_set(err, ERROR_NOT_FOUND, "context \"%.80s\" not found", context);
    if (request->route->access == E2B_TOKEN && write_env_header(request, &header, err) < 0)
        return -1;

    RelayOptions options = {.headers = buffer_text(&header), .withheld = E2B_FIELDS(ENV_HEADER, "X-Access-Token")};

    if (admit(request, &grant, err) < 0 || ingress_relay(request->exchange, &grant, &options, err) < 0)
        ingress_refuse(request->exchange, &request->sandbox, INTERPRETER_PORT, err);
    return 0;
}
