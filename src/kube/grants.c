/* A granted Secret is copied into the records, so that no sandbox depends on the Kubernetes API. */
#include "base/digest.h"
#include "base/log.h"
#include "base/text.h"
#include "control/sealing.h"
#include "kube/internal.h"

#define SECRETS_PATH "/v1/credential-references"

/* In base64. */
static const char *find_value(const json_t *secrets, const Grant *grant)
{
    return json_get_text(json_object_get(json_object_get(secrets, grant->secret), "data"), grant->key);
}

static char *decode(const json_t *secrets, const Grant *grant, Error *err)
{
    const char *encoded = find_value(secrets, grant);
    AUTO_BUFFER Buffer bytes = {0};

    if (!encoded) {
        error_set(err, secrets ? ERROR_INVALID : ERROR_UNAVAILABLE, "there is no Secret %s/%s with the key \"%s\"%s",
                  grant->namespace, grant->secret, grant->key, secrets ? "" : " in sight yet");
        return NULL;
    }

    bool is_decoded = base64_decode(bytes_of_text(encoded), &bytes);
    AUTO(json_decref) json_t *text = json_string(buffer_text(&bytes));

    if (!is_decoded || !text || json_string_length(text) != bytes.size) {
        error_set(err, ERROR_INVALID, "the key \"%s\" of the Secret %s/%s is not text in UTF-8", grant->key,
                  grant->namespace, grant->secret);
        return NULL;
    }

    Bytes trimmed = bytes_trimmed(buffer_bytes(&bytes));

    return text_printf("%.*s", (int)trimmed.size, (const char *)trimmed.data);
}

bool grant_stands(Term *term, size_t index)
{
    AUTO(json_decref) json_t *secrets = mirror_read(term->secrets[index]);

    return !secrets || find_value(secrets, &term->config->grants[index]);
}

char *grant_reveal(const Scope *scope, const char *name, Error *err)
{
    const ControllerConfig *config = scope->term->config;

    for (size_t i = 0; i < config->grant_count; i++) {
        if (text_equal(config->grants[i].namespace, scope->namespace) && text_equal(config->grants[i].name, name)) {
            AUTO(json_decref) json_t *secrets = mirror_read(scope->term->secrets[i]);

            return decode(secrets, &config->grants[i], err);
        }
    }
    error_set(err, ERROR_INVALID, "the operator has granted this namespace no secret \"%.128s\"", name);
    return NULL;
}

/* A rotation also reaches the gateways, so it is the way to finish a create whose answer was lost. */
static json_t *write_secret(Term *term, const ManagedRecord *record, const char *value, Error *err)
{
    AUTO(free) char *target = text_printf(SECRETS_PATH "/%s", record->name);
    AUTO(json_decref)
    json_t *body =
        json_pack("{ss ss s{ss}}", "name", record->name, "value", value, "metadata", "managed_by", record->owner);
    int exists = ownership_has_thing(term->store, record, err);

    if (exists < 0)
        return NULL;
    return worker_call(
        term, &(WorkerCall){&record->tenant, exists ? "PUT" : "POST", exists ? target : SECRETS_PATH, .body = body},
        err);
}

/* Says which value it is, and is no help in guessing it. */
static Id version_of_value(const json_t *secrets, const Grant *grant)
{
    const json_t *secret = json_object_get(secrets, grant->secret);
    AUTO(json_decref)
    json_t *version = json_pack("[s? s? s]", kube_text(secret, "metadata.uid"),
                                kube_text(secret, "metadata.resourceVersion"), grant->key);

    return version_of(version);
}

static int copy_value(Term *term, const json_t *secrets, const Grant *grant, Error *err)
{
    AUTO(text_erase) char *value = decode(secrets, grant, err);
    AUTO_RECORD(managed_record)
    ManagedRecord record = {tenant_of(term->config, grant->namespace), MANAGED_SECRET, text_duplicate(grant->name),
                            .owner = text_printf("Secret %s/%s", grant->namespace, grant->secret)};

    if (!value || ownership_claim(term, &record, err) < 0)
        return -1;

    Id version = version_of_value(secrets, grant);

    if (!attempt_is_due(&record, &version))
        return error_set(err, ERROR_INVALID, "%s", record.failure);
    if (id_is_set(&record.result))
        return 0;

    AUTO(json_decref) json_t *reply = write_secret(term, &record, value, err);
    const char *id = json_get_text(reply, "id");

    if (!reply && !error_will_pass(err))
        attempt_fail(term, &record, err->message, &(Error){0});
    if (!reply)
        return -1;
    log_info("copied the %s to the secret %s", record.owner, record.name);
    record.result = id_of(id ? id : "");
    free(TAKE(record.failure));
    return table_put(term->store, &MANAGED, &record, err);
}

void grant_reconcile(Term *term, size_t index)
{
    AUTO(json_decref) json_t *secrets = mirror_read(term->secrets[index]);
    const Grant *grant = &term->config->grants[index];
    Error err;

    if (secrets && copy_value(term, secrets, grant, &err) < 0)
        term_complain(term, "cannot grant %s to %s: %s", grant->name, grant->namespace, err.message);
}
