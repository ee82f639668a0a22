/*
 * Keeps each gateway in step with its sandbox's policy and with the secrets that the policy names.
 *
 * No change of either waits in a sandbox's queue: whoever shuts a sandbox in cannot wait for a fork to end. A change
 * goes to the records first. Then, under the sandbox's `egress.lock`, its policy and secrets are read afresh and sent
 * to each of its machines. A job enters a new machine and sends to it under the same lock, before the workload thaws.
 * So whichever of the two comes second sees what the first did, and no machine is left with less than the latest.
 */
#include "control/egress.h"

#include <strings.h>

#include "base/log.h"
#include "base/text.h"
#include "control/membership.h"
#include "control/secrets.h"
#include "node/egress.h"
#include "policy/policy.h"

static void list_references(const json_t *policy, Strings *references)
{
    Error checked_before;
    AUTO(policy_free) Policy *parsed = policy ? policy_parse(policy, &checked_before) : NULL;

    if (parsed)
        policy_secret_references(parsed, references);
}

/* Adds the secret in the form that a gateway takes. */
static int reveal(const Caller *caller, const char *reference, json_t *secrets, Error *err)
{
    AUTO_RECORD(secret_record) SecretRecord record = {0};
    AUTO(text_erase)
    char *value = secret_get(caller, reference, &record, err) < 0 ? NULL : secret_reveal(caller->control, &record, err);

    if (!value)
        return -1;
    json_set(secrets, reference, json_pack("{ss ss}", "name", record.name, "value", value));
    return 0;
}

json_t *egress_check_policy(const Caller *caller, const json_t *policy, Error *err)
{
    AUTO(policy_free) Policy *parsed = policy_parse(policy, err);
    AUTO(json_decref) json_t *secrets = json_object();
    AUTO_STRINGS Strings references = {0};

    if (!parsed)
        return NULL;
    policy_secret_references(parsed, &references);
    for (size_t i = 0; i < references.count; i++) {
        if (reveal(caller, references.items[i], secrets, err) < 0) {
            /* The request is what is wrong, and not its URL. */
            error_as(err, err->kind == ERROR_NOT_FOUND ? ERROR_INVALID : err->kind);
            error_add_detail(err, "field", "network_policy.network_credential_rules");
            return NULL;
        }
    }
    return json_deep_copy(policy_json(parsed));
}

int egress_choose_policy(const Caller *caller, const json_t *given, const json_t *config, json_t **policy, Error *err)
{
    const json_t *chosen = given ? given : json_object_get(config, CONFIG_NETWORK_POLICY);

    if (!chosen || json_is_null(chosen) || (*policy = egress_check_policy(caller, chosen, err)))
        return 0;
    return given ? -1 : error_wrap(err, "the template's network policy");
}

static json_t *default_policy(const Control *control)
{
    return json_pack("{ss s{ss}}", "version", "v1", "egress", "default_action",
                     control->config.denies_egress ? "deny" : "allow");
}

/*
 * A secret that cannot be had is left out, for whatever reason: its rules then refuse, and all else still holds. If the
 * reason is an outage, the caller is told, to try again.
 */
int egress_apply(Control *control, Machine *machine, const Id *tenant, const Id *sandbox, const json_t *policy,
                 Error *err)
{
    AUTO(json_decref) json_t *fallback = policy ? NULL : default_policy(control), *secrets = json_object();
    AUTO_STRINGS Strings references = {0};
    Caller caller = {.control = control, .tenant = *tenant};
    Error why, outage = {0};

    list_references(policy, &references);
    for (size_t i = 0; i < references.count; i++) {
        if (reveal(&caller, references.items[i], secrets, &why) == 0 || why.kind == ERROR_NOT_FOUND)
            continue;
        log_warning("sandbox %s: %s", sandbox->text, why.message);
        if (why.kind == ERROR_UNAVAILABLE)
            outage = why;
    }
    if (machine_set_egress(machine, &(Egress){*tenant, *sandbox, policy ? policy : fallback, secrets}, err) < 0)
        return -1;
    return outage.kind == ERROR_UNAVAILABLE ? error_set(err, outage.kind, "%s", outage.message) : 0;
}

json_t *sandbox_policy(Sandbox *sandbox)
{
    LOCK(&sandbox->lock);

    return json_deep_copy(sandbox->egress.policy);
}

Machine *sandbox_gated_machine(Sandbox *sandbox, size_t index)
{
    LOCK(&sandbox->lock);
    Machine *machine = sandbox->egress.machines[index];

    return machine && machine_is_alive(machine) ? machine_ref(machine) : NULL;
}

static int send_locked(Sandbox *sandbox, Machine *machine, Error *err)
{
    AUTO(json_decref) json_t *policy = sandbox_policy(sandbox);

    return egress_apply(sandbox->control, machine, &sandbox->tenant, &sandbox->id, policy, err);
}

static int refresh_locked(Sandbox *sandbox, Error *err)
{
    int result = 0;

    for (size_t i = 0; i < GATED_MACHINES_MAX; i++) {
        AUTO(machine_unref) Machine *machine = sandbox_gated_machine(sandbox, i);
        Error why;

        if (machine && send_locked(sandbox, machine, &why) < 0 && machine_is_alive(machine))
            result =
                error_set(err, why.kind, "the change is stored, but the gateway of sandbox %s has not taken it: %s",
                          sandbox->id.text, why.message);
    }
    return result;
}

/* Puts the machine, which may be null, in a free place, and gives the one that had ended there. */
static Machine *swap_ended(Sandbox *sandbox, size_t index, Machine **machine)
{
    LOCK(&sandbox->lock);
    Machine *old = sandbox->egress.machines[index];

    if (old && machine_is_alive(old))
        return NULL;
    sandbox->egress.machines[index] = TAKE(*machine);
    return old;
}

/* Takes the reference, and lets go of the machines that have ended. False if there was no place. */
static bool enter(Sandbox *sandbox, Machine *machine)
{
    AUTO(machine_unref) Machine *unplaced = machine;

    for (size_t i = 0; i < GATED_MACHINES_MAX; i++) {
        Machine *ended = swap_ended(sandbox, i, &unplaced);

        if (ended)
            machine_unref(ended);
    }
    return !unplaced;
}

void egress_forget_ended(Sandbox *sandbox)
{
    enter(sandbox, NULL);
}

static bool has_gone_elsewhere(Sandbox *sandbox)
{
    LOCK(&sandbox->lock);

    return sandbox->custody == CUSTODY_GONE;
}

int egress_attach(Sandbox *sandbox, Machine *machine, Error *err)
{
    TIMED(PHASE_GATEWAY);
    LOCK(&sandbox->egress.lock);

    if (!enter(sandbox, machine_ref(machine)))
        return error_set(err, ERROR_INTERNAL, "its earlier VMs have not ended");
    /* An eviction halts only the machines that were entered before it. This one would thaw as a second copy. */
    if (has_gone_elsewhere(sandbox))
        return sandbox_elsewhere(sandbox->id.text, err);
    return send_locked(sandbox, machine, err) < 0 ? error_wrap(err, "set up the network") : 0;
}

typedef struct {
    const Id *tenant;           /* or null for all */
    const SecretRecord *secret; /* or null for any */
    int result;
    Error *err;
} Spreading;

static bool names_secret(Sandbox *sandbox, const SecretRecord *secret)
{
    AUTO(json_decref) json_t *policy = sandbox_policy(sandbox);
    AUTO_STRINGS Strings references = {0};

    list_references(policy, &references);
    for (size_t i = 0; i < references.count; i++) {
        if (!secret || text_equal(references.items[i], secret->id.text) ||
            strcasecmp(references.items[i], secret->name) == 0)
            return true;
    }
    return false;
}

static void spread(Sandbox *sandbox, void *context)
{
    Spreading *spreading = context;
    Error why;

    if (spreading->tenant && !text_equal(sandbox->tenant.text, spreading->tenant->text))
        return;

    LOCK(&sandbox->egress.lock);

    if (!names_secret(sandbox, spreading->secret) || refresh_locked(sandbox, &why) == 0)
        return;
    /* A gateway that refuses its configuration lets nothing out. With nobody to tell, it must not hold up the rest. */
    if (spreading->secret || why.kind == ERROR_UNAVAILABLE)
        spreading->result = error_set(spreading->err, ERROR_UNAVAILABLE, "%s", why.message);
    else
        log_warning("%s", why.message);
}

int egress_spread_secret(Control *control, const SecretRecord *secret, Error *err)
{
    Spreading spreading = {&secret->tenant, secret, 0, err};

    registry_each(control, spread, &spreading);
    if (fleet_announce(control, NOTICE_SECRET_CHANGED, &secret->tenant, &secret->id, err) < 0)
        return -1;
    return spreading.result;
}

int egress_refresh_secrets(Control *control, const Id *tenant, Error *err)
{
    Spreading spreading = {tenant, NULL, 0, err};

    registry_each(control, spread, &spreading);
    return spreading.result;
}

static json_t *sandbox_config(Sandbox *sandbox)
{
    LOCK(&sandbox->lock);

    return json_incref(sandbox->record.config);
}

/* Under the sandbox's lock, so that a job's commit cannot write the old policy over the new one. */
static int store_policy(Sandbox *sandbox, json_t *policy, Error *err)
{
    LOCK(&sandbox->lock);
    Database *store = sandbox->control->store;

    if (sandbox->custody == CUSTODY_STRANDED || sandbox->record.state == SANDBOX_DELETED)
        return sandbox_not_running(&sandbox->record, err);

    AUTO(sql_rollback) Database *transaction = sql_begin_for(store, sandbox->tenant.text, err);

    if (!transaction || handover_fence_locked(sandbox, err) < 0 ||
        store_set_network_policy(store, sandbox->id.text, policy, err) < 0 || sql_commit(TAKE(transaction), err) < 0)
        return -1;
    json_decref(sandbox->egress.policy);
    sandbox->egress.policy = json_incref(policy);
    return 0;
}

static int replace_policy(Sandbox *sandbox, json_t *policy, Error *err)
{
    LOCK(&sandbox->egress.lock);

    if (store_policy(sandbox, policy, err) < 0)
        return -1;
    return refresh_locked(sandbox, err) < 0 ? error_as(err, ERROR_UNAVAILABLE) : 0;
}

int sandbox_set_policy(const Caller *caller, const char *id, const json_t *policy, Error *err)
{
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find(caller, id, err);
    AUTO(json_decref) json_t *config = sandbox ? sandbox_config(sandbox) : NULL, *checked = NULL;

    if (!sandbox || egress_choose_policy(caller, policy, config, &checked, err) < 0 ||
        replace_policy(sandbox, checked, err) < 0)
        return -1;
    return sql_make_durable(caller->control->store, err);
}

bool sandbox_network_is_ready(const Caller *caller, const char *id)
{
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find_here(caller->control, id);

    for (size_t i = 0; sandbox && i < GATED_MACHINES_MAX; i++) {
        AUTO(machine_unref) Machine *machine = sandbox_gated_machine(sandbox, i);

        if (machine && machine_egress_counters(machine).is_ready)
            return true;
    }
    return false;
}
