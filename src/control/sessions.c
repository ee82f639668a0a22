#include "control/sessions.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/digest.h"
#include "base/log.h"
#include "base/text.h"
#include "control/internal.h"
#include "control/processes.h"
#include "control/sandboxes.h"

enum {
    TOKEN_LIFETIME = 5 * 60 * 1000,
    PENDING_MAX = 1024, /* in one sandbox */
};

static int session_ended(const SessionRecord *session, ErrorKind kind, Error *err)
{
    error_set(err, kind, "session %s was revoked", session->id.text);
    error_add_detail(err, "reason", "session_ended");
    return -1;
}

/* Gives 1 and the earlier session if this request was seen before. */
static int replay(Database *store, const RequestKey *key, SessionRecord *session, Error *err)
{
    int found = key && id_is_set(&key->key) ? store_find_session_by_key(store, key->key.text, session, err) : 0;

    if (found <= 0 || request_key_check(key, &session->request, err) < 0)
        return found ? -1 : 0;
    return session->state == SESSION_REVOKED ? session_ended(session, ERROR_CONFLICT, err) : 1;
}

/* Takes the spec. With a process, the session is open from the start. */
static int create(const Caller *caller, const char *sandbox_id, SessionKind kind, const char *process, json_t *spec,
                  const RequestKey *key, SessionRecord *session, Error *err)
{
    static const char *const prefixes[] = {[SESSION_PROCESS] = "proc_",
                                           [SESSION_TERMINAL] = "term_",
                                           [SESSION_FILE_WATCH] = "watch_",
                                           [SESSION_PORT] = "port_"};
    Database *store = caller->control->store;
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find(caller, sandbox_id, err);
    int64_t now = clock_wall(), pending = 0;
    bool is_command = kind == SESSION_PROCESS || kind == SESSION_TERMINAL;

    *session = (SessionRecord){.id = id_generate(prefixes[kind]),
                               .tenant = caller->tenant,
                               .sandbox = id_of(sandbox_id),
                               .kind = kind,
                               .state = process ? SESSION_OPEN : SESSION_PENDING,
                               .spec = spec,
                               .request = key ? *key : (RequestKey){},
                               .created_at = now,
                               .updated_at = now};
    if (is_command)
        session->process = process ? id_of(process) : kind == SESSION_PROCESS ? session->id : id_generate("proc_");
    if (!sandbox)
        return -1;

    AUTO_RECORD(sandbox_record) SandboxRecord current = {0};
    Error unusable;
    bool is_usable = sandbox_check_usable(sandbox, is_command ? FOR_COMMAND : FOR_ACCESS, &unusable) == 0;
    AUTO(sql_rollback) Database *transaction = sql_begin_for(store, caller->tenant.text, err);
    int seen = transaction ? replay(store, key, session, err) : -1;

    if (seen != 0)
        return MIN(seen, 0);
    if (!is_usable) {
        *err = unusable;
        return -1;
    }
    /* The sandbox may have gone since it was found. */
    if (sandbox_get(caller, sandbox_id, &current, err) < 0 ||
        store_count_pending_sessions(store, sandbox_id, &pending, err) < 0)
        return -1;
    if (pending >= PENDING_MAX)
        return error_set(err, ERROR_QUOTA, "sandbox %s has %d sessions that nobody has attached to", sandbox_id,
                         PENDING_MAX);
    return table_put(store, &SESSIONS, session, err) < 0 ? -1 : sql_commit(TAKE(transaction), err);
}

static int check_plain(const char *text, const char *field, Error *err)
{
    for (; text && *text; text++) {
        if (iscntrl((unsigned char)*text))
            return error_field(err, ERROR_INVALID, field, "%s has a control character", field);
    }
    return 0;
}

json_t *command_spec_json(const CommandSpec *spec)
{
    return json_pack("{sO* sO* ss* ss* sI sb sI sI}", "argv", spec->argv, "env", spec->env, "cwd", spec->cwd, "user",
                     spec->user, "timeout", (json_int_t)spec->timeout, "stdin", spec->has_stdin, "columns",
                     (json_int_t)spec->columns, "rows", (json_int_t)spec->rows);
}

int session_for_command(const Caller *caller, const char *sandbox, SessionKind kind, const CommandSpec *spec,
                        const RequestKey *key, SessionRecord *session, Error *err)
{
    if (check_argv(spec->argv, kind == SESSION_PROCESS, err) < 0 || check_env(spec->env, true, err) < 0 ||
        check_path(spec->cwd, "cwd", err) < 0 || check_plain(spec->cwd, "cwd", err) < 0 ||
        check_user(spec->user, err) < 0)
        return -1;
    return create(caller, sandbox, kind, NULL, command_spec_json(spec), key, session, err);
}

int session_for_watch(const Caller *caller, const char *sandbox, const WatchSpec *spec, const RequestKey *key,
                      SessionRecord *session, Error *err)
{
    if (check_path(spec->path, "path", err) < 0 || check_user(spec->user, err) < 0)
        return -1;
    return create(caller, sandbox, SESSION_FILE_WATCH, NULL,
                  json_pack("{ss ss* sb}", "path", spec->path, "user", spec->user, "recursive", spec->recursive), key,
                  session, err);
}

int session_for_port(const Caller *caller, const char *sandbox, uint16_t port, const char *protocol,
                     const RequestKey *key, SessionRecord *session, Error *err)
{
    if (!text_equal(protocol, "http") && !text_equal(protocol, "tcp"))
        return error_field(err, ERROR_INVALID, "protocol", "protocol must be http or tcp");
    return create(caller, sandbox, SESSION_PORT, NULL, json_pack("{si ss}", "port", port, "protocol", protocol), key,
                  session, err);
}

int session_for_process(const Caller *caller, const char *sandbox, const char *process, const RequestKey *key,
                        SessionRecord *session, Error *err)
{
    AUTO_PROCESS_INFO ProcessInfo info = {0};

    if (process_get(caller, sandbox, process, &info, err) < 0)
        return -1;
    return create(caller, sandbox, SESSION_PROCESS, process, NULL, key, session, err);
}

int session_get(const Caller *caller, const char *sandbox, const char *id, SessionRecord *session, Error *err)
{
    int found = store_find_session(caller->control->store, id, session, err);

    if (found < 0)
        return -1;
    if (!found || !text_equal(session->tenant.text, caller->tenant.text) || !text_equal(session->sandbox.text, sandbox))
        return error_set(err, ERROR_NOT_FOUND, "session %s not found", id);
    return 0;
}

int session_list(const Caller *caller, const char *sandbox_id, const char *kind, const Page *page, Records *records,
                 Error *err)
{
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find(caller, sandbox_id, err);

    return sandbox ? store_list_sessions(caller->control->store, sandbox_id, kind, page, records, err) : -1;
}

int session_revoke(const Caller *caller, const char *sandbox_id, const char *id, SessionRecord *session, Error *err)
{
    Database *store = caller->control->store;
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find(caller, sandbox_id, err);

    if (!sandbox || session_get(caller, sandbox_id, id, session, err) < 0 ||
        store_advance_session(store, id, SESSION_REVOKED, err) < 0 ||
        session_get(caller, sandbox_id, id, session, err) < 0)
        return -1;

    LOCK(&sandbox->lock);

    sandbox->revocations++;
    ports_review_locked(sandbox, id);
    notifier_notify(&sandbox->changed);
    return 0;
}

/* A token is "bat_<session>.<expiry>.<HMAC of what comes before>", so none is stored. */
static Token sign(const Control *control, const char *session, int64_t expires_at)
{
    Token token = {.expires_at = expires_at};

    TEXT_FORMAT(token.text, TOKEN_PREFIX "%s.%" PRId64 ".", session, expires_at);

    size_t length = strlen(token.text);
    Digest mac = digest_keyed(bytes_of_text(control->token_secret.text), (Bytes){token.text, length});

    text_format(token.text + length, sizeof token.text - length, "%s", digest_text(mac).text);
    return token;
}

Token session_token(const Control *control, const SessionRecord *session)
{
    return sign(control, session->id.text, clock_wall() + TOKEN_LIFETIME);
}

int session_authenticate(Control *control, const char *id, const char *token, SessionRecord *session, Error *err)
{
    AUTO(free) char *copy = text_duplicate(text_after(token, TOKEN_PREFIX));
    char *rest = copy;
    const char *named = strsep(&rest, "."), *expiry = strsep(&rest, ".");
    uint64_t expires_at;

    if (!expiry || !id_is_valid(named, "") || !text_to_number(expiry, INT64_MAX, &expires_at) ||
        !secrets_equal(sign(control, named, (int64_t)expires_at).text, token))
        return error_set(err, ERROR_UNAUTHORIZED,
                         "the token is not valid: this route takes the session's attach token");
    if ((int64_t)expires_at <= clock_wall())
        return error_set(err, ERROR_UNAUTHORIZED, "the token has expired: fetch the session for a new one");
    if (!text_equal(named, id))
        return error_set(err, ERROR_FORBIDDEN, "the token is for another session");
    return session_reopen(control, id, session, err);
}

int session_reopen(Control *control, const char *id, SessionRecord *session, Error *err)
{
    int found = store_find_session(control->store, id, session, err);

    if (found <= 0)
        return found < 0 ? -1 : error_set(err, ERROR_NOT_FOUND, "session %s not found", id);
    log_note_sandbox(session->sandbox.text);
    return session->state == SESSION_REVOKED ? session_ended(session, ERROR_UNAUTHORIZED, err) : 0;
}
