/* Who may reach a port. An exposure is stored under its port as {open, public, opening, created_at, updated_at}. */
#include "base/digest.h"
#include "base/text.h"
#include "control/internal.h"
#include "control/ports.h"
#include "control/tokens.h"

#define PORT_VARIABLE "${PORT}"

enum {
    EXPOSURES_MAX = 1024, /* of one sandbox */
    HTTPS_PORTS_MAX = 128,
};

static Id port_key(uint16_t port)
{
    Id key = {0};

    TEXT_FORMAT(key.text, "%u", port);
    return key;
}

static const json_t *find_exposure(const json_t *ingress, uint16_t port)
{
    return json_object_get(json_object_get(ingress, "ports"), port_key(port).text);
}

static bool is_closed(const json_t *ingress, uint16_t port)
{
    return json_is_false(json_object_get(find_exposure(ingress, port), "open"));
}

static bool is_public(const json_t *ingress, uint16_t port)
{
    const json_t *exposure = find_exposure(ingress, port);

    return json_is_true(json_object_get(exposure ? exposure : ingress, "public"));
}

/* The host name says whose it is, so it is only the signature, and the prefix that marks it as ours. */
static Token sign(const Control *control, const Id *sandbox, const char *opening)
{
    AUTO(free) char *purpose = text_printf("ports %s", opening);
    Id signed_id = sandbox_token(control, sandbox, purpose);
    Token token = {0};

    TEXT_FORMAT(token.text, TOKEN_PREFIX "%s", signed_id.text + strcspn(signed_id.text, ".") + 1);
    return token;
}

Token ports_token(const Control *control, const Id *sandbox)
{
    return sign(control, sandbox, "");
}

bool grant_holds_locked(const Sandbox *sandbox, const PortGrant *grant)
{
    const json_t *ingress = sandbox->record.ingress;
    const char *opening = json_get_text(find_exposure(ingress, grant->port), "opening");

    return !grant->is_by_name ||
           (!is_closed(ingress, grant->port) && (!grant->is_public || is_public(ingress, grant->port)) &&
            (!id_is_set(&grant->opening) || text_equal(grant->opening.text, opening)));
}

int port_admit_session(Control *control, const SessionRecord *session, PortGrant *grant, Error *err)
{
    if (session->kind != SESSION_PORT)
        return error_set(err, ERROR_INVALID, "session %s is not a port session", session->id.text);
    *grant = (PortGrant){.caller = {.control = control, .tenant = session->tenant},
                         .sandbox = session->sandbox,
                         .port = (uint16_t)json_get_number(session->spec, "port"),
                         .session = session->id};
    return 0;
}

/* Gives 1 if that took no session. */
static int admit_by_record(Sandbox *sandbox, const char *token, PortGrant *grant, Error *err)
{
    LOCK(&sandbox->lock);
    const json_t *ingress = sandbox->record.ingress;
    const char *opening = json_get_text(find_exposure(ingress, grant->port), "opening");

    if (is_closed(ingress, grant->port))
        return error_set(err, ERROR_FORBIDDEN, "the sandbox's owner has closed port %u", grant->port);
    if (token && secrets_equal(ports_token(sandbox->control, &sandbox->id).text, token))
        return 1;
    if (token && opening && secrets_equal(sign(sandbox->control, &sandbox->id, opening).text, token)) {
        grant->opening = id_of(opening);
        return 1;
    }
    grant->is_public = is_public(ingress, grant->port);
    return grant->is_public;
}

static int admit_by_session(const char *token, PortGrant *grant, Error *err)
{
    AUTO_RECORD(session_record) SessionRecord session = {0};
    const char *rest = token ? text_after(token, TOKEN_PREFIX) : NULL;
    Id id = {0};

    if (!token)
        return error_set(err, ERROR_UNAUTHORIZED, "port %u is private, and the request has no token", grant->port);
    if (!rest || !strchr(rest, '.'))
        return error_set(err, ERROR_UNAUTHORIZED, "the token is not valid for this port");
    TEXT_FORMAT(id.text, "%.*s", (int)strcspn(rest, "."), rest);
    if (session_authenticate(grant->caller.control, id.text, token, &session, err) < 0)
        return err->kind == ERROR_NOT_FOUND ? error_as(err, ERROR_UNAUTHORIZED) : -1;
    if (session.kind != SESSION_PORT || !text_equal(session.sandbox.text, grant->sandbox.text) ||
        json_get_number(session.spec, "port") != grant->port)
        return error_set(err, ERROR_UNAUTHORIZED, "the token is not valid for this port");
    grant->session = session.id;
    return 0;
}

int port_admit(Control *control, const char *sandbox_id, uint16_t port, const char *token, PortGrant *grant, Error *err)
{
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find_any(control, sandbox_id, err);

    if (!sandbox)
        return -1;
    *grant = (PortGrant){{control, .tenant = sandbox->tenant}, sandbox->id, port, .is_by_name = true};

    int admitted = admit_by_record(sandbox, token, grant, err);

    return admitted == 0 ? admit_by_session(token, grant, err) : MIN(admitted, 0);
}

static int request_change(const Caller *caller, const char *sandbox, uint16_t port, bool opens, bool to_all,
                          const RequestKey *key, OperationRecord *operation, Error *err)
{
    return operation_request(caller, sandbox, ACTION_UPDATE,
                             json_pack("{s{si sb sb}}", "exposure", "port", port, "open", opens, "public", to_all), key,
                             operation, err);
}

int port_open(const Caller *caller, const char *sandbox, uint16_t port, bool to_all, const RequestKey *key,
              OperationRecord *operation, Error *err)
{
    return request_change(caller, sandbox, port, true, to_all, key, operation, err);
}

int port_close(const Caller *caller, const char *sandbox, uint16_t port, const RequestKey *key,
               OperationRecord *operation, Error *err)
{
    return request_change(caller, sandbox, port, false, false, key, operation, err);
}

static json_t *changed_exposure(const json_t *old, const json_t *change, const OperationRecord *operation)
{
    json_t *opens = json_object_get(change, "open");
    const char *opening = json_get_text(old, "opening");
    json_int_t now = operation->created_at;

    return json_pack("{sO sO ss* sI sI}", "open", opens, "public", json_object_get(change, "public"), "opening",
                     !json_is_true(opens) ? NULL
                     : opening            ? opening
                                          : operation->id.text,
                     "created_at", old ? (json_int_t)json_get_number(old, "created_at") : now, "updated_at", now);
}

int job_change_exposure(Job *job, Error *err)
{
    const json_t *change = json_object_get(job->operation->arguments, "exposure");
    uint16_t port = (uint16_t)json_get_number(change, "port");
    const json_t *old = find_exposure(job->next.ingress, port);

    if (!change)
        return 0;
    if (!old && json_object_size(json_object_get(job->next.ingress, "ports")) >= EXPOSURES_MAX)
        return error_set(err, ERROR_QUOTA, "it has %d ports that were opened or closed", EXPOSURES_MAX);

    json_t *ingress = job->next.ingress ? json_deep_copy(job->next.ingress) : json_object();

    if (!json_object_get(ingress, "ports"))
        json_set(ingress, "ports", json_object());
    json_set(json_object_get(ingress, "ports"), port_key(port).text, changed_exposure(old, change, job->operation));
    json_decref(job->next.ingress);
    job->next.ingress = ingress;
    return 0;
}

bool exposure_next(const Control *control, const SandboxRecord *record, Exposure *exposure)
{
    uint64_t lowest = UINT16_MAX + 1, port;
    const json_t *stored;
    const char *key;

    json_object_foreach (json_object_get(record->ingress, "ports"), key, stored) {
        if (text_to_number(key, UINT16_MAX, &port) && port > exposure->port)
            lowest = MIN(lowest, port);
    }
    if (lowest > UINT16_MAX)
        return false;
    stored = find_exposure(record->ingress, (uint16_t)lowest);
    *exposure = (Exposure){.port = (uint16_t)lowest,
                           .is_open = !is_closed(record->ingress, (uint16_t)lowest),
                           .is_public = is_public(record->ingress, (uint16_t)lowest),
                           .created_at = json_get_number(stored, "created_at"),
                           .updated_at = json_get_number(stored, "updated_at")};
    if (exposure->is_open && !exposure->is_public)
        exposure->token = sign(control, &record->id, json_get_text(stored, "opening"));
    return true;
}

/* True if the result is a host, with or without a port. */
static bool fill_mask(const char *mask, uint16_t port, char host[HOST_MASK_MAX + 1])
{
    AUTO_BUFFER Buffer text = {0};

    for (const char *variable; (variable = strstr(mask, PORT_VARIABLE)); mask = variable + strlen(PORT_VARIABLE))
        buffer_printf(&text, "%.*s%u", (int)(variable - mask), mask, port);
    buffer_append_text(&text, mask);
    return text_format(host, HOST_MASK_MAX + 1, "%s", buffer_text(&text)) &&
           text_consists_of(host, TEXT_ALNUM ".-_:[]");
}

void ingress_describe(const json_t *ingress, uint16_t port, PortConnection *connection)
{
    const char *mask = json_get_text(ingress, "host_mask");
    const json_t *listed;
    size_t i;

    if (mask)
        fill_mask(mask, port, connection->host);
    json_array_foreach (json_object_get(ingress, "https_ports"), i, listed)
        connection->speaks_tls |= json_integer_value(listed) == port;
}

int check_ingress(const json_t *ingress, Error *err)
{
    const json_t *mask = json_object_get(ingress, "host_mask"), *ports = json_object_get(ingress, "https_ports"), *port;
    char host[HOST_MASK_MAX + 1];
    size_t i;

    if (mask && (!json_is_string(mask) || !fill_mask(json_string_value(mask), UINT16_MAX, host)))
        return error_set(err, ERROR_INVALID,
                         "the mask for the Host header must be like \"localhost:" PORT_VARIABLE "\"");
    if (ports && (!json_is_array(ports) || json_array_size(ports) > HTTPS_PORTS_MAX))
        return error_set(err, ERROR_INVALID, "the HTTPS ports must be a list of at most %d", HTTPS_PORTS_MAX);
    json_array_foreach (ports, i, port) {
        if (json_integer_value(port) < 1 || json_integer_value(port) > UINT16_MAX)
            return error_set(err, ERROR_INVALID, "each HTTPS port must be a number from 1 to %d", UINT16_MAX);
    }
    return 0;
}
