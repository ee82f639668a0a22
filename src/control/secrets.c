#include "control/secrets.h"

#include <ctype.h>

#include "base/log.h"
#include "base/text.h"
#include "control/internal.h"
#include "control/managed.h"
#include "policy/policy.h"

enum {
    NAME_LENGTH_MAX = 128,
    METADATA_ENTRIES_MAX = 32,
    METADATA_BYTES_MAX = 8192,
};

/* What is no name may be a value in the wrong place, so no error repeats it. */
static int check_name(const char *name, Error *err)
{
    if (!text_consists_of(name, TEXT_ALNUM "_-") || strlen(name) > NAME_LENGTH_MAX)
        return error_field(err, ERROR_INVALID, "name", "a secret's name has 1 to %d letters, digits, \"_\" and \"-\"",
                           NAME_LENGTH_MAX);
    if (text_after(name, SECRET_PREFIX) || text_after(name, "sec_"))
        return error_field(err, ERROR_INVALID, "name",
                           "a secret's name cannot start with \"" SECRET_PREFIX "\" or \"sec_\", as ids do");
    return 0;
}

static int check_secret_metadata(const json_t *metadata, Error *err)
{
    const char *key;
    const json_t *value;
    size_t size = 0;

    json_object_foreach ((json_t *)metadata, key, value) {
        if (!json_is_string(value))
            return error_field(err, ERROR_SCHEMA, "metadata", "a secret's metadata has only strings");
        size += strlen(key) + json_string_length(value);
    }
    if (json_object_size(metadata) > METADATA_ENTRIES_MAX || size > METADATA_BYTES_MAX)
        return error_field(err, ERROR_INVALID, "metadata", "a secret's metadata has at most %d entries and %d bytes",
                           METADATA_ENTRIES_MAX, METADATA_BYTES_MAX);
    return 0;
}

static char *context_of(const SecretRecord *record)
{
    return text_printf("%s/%s", record->tenant.text, record->id.text);
}

/* Makes the content the record's next version. */
static int fill(const Control *control, const SecretContent *content, SecretRecord *record, Error *err)
{
    const SealingKey *key = &control->config.secrets_key;
    Bytes trimmed = bytes_trimmed(bytes_of_text(content->value));
    AUTO(text_erase) char *value = memcpy(allocate(trimmed.size + 1), trimmed.data, trimmed.size);
    AUTO(free) char *context = context_of(record);

    if (policy_check_secret(value, err) < 0) {
        if (!error_detail(err, "field"))
            error_add_detail(err, "field", "value");
        return -1;
    }
    if (check_secret_metadata(content->metadata, err) < 0)
        return -1;
    if (content->metadata) {
        json_decref(record->metadata);
        record->metadata = json_deep_copy(content->metadata);
    }
    record->version++;
    record->updated_at = clock_wall();
    record->key_id = key->id;
    free(record->sealed);
    return (record->sealed = seal(key, context, value, err)) ? 0 : -1;
}

bool secret_is_usable(const Control *control, const SecretRecord *record)
{
    return text_equal(record->key_id.text, control->config.secrets_key.id.text);
}

char *secret_reveal(const Control *control, const SecretRecord *record, Error *err)
{
    AUTO(free) char *context = context_of(record);
    char *value = NULL;

    if (secret_is_usable(control, record))
        value = unseal(&control->config.secrets_key, context, record->sealed, err);
    else
        error_set(err, ERROR_PRECONDITION,
                  "it was stored under another key than this server has: bring that key back (berth serve "
                  "--secrets-key), or give the value again (berth secret rotate)");
    if (!value)
        error_prefix(err, "cannot use the secret \"%s\"", record->name);
    return value;
}

int secrets_check_key(Control *control, Error *err)
{
    int64_t count = 0;

    if (store_count_secrets_of_other_keys(control->store, control->config.secrets_key.id.text, &count, err) < 0)
        return -1;
    if (count > 0)
        log_error("this is not the key that %jd of the secrets were stored under, so they cannot be used: bring that "
                  "key back (--secrets-key), or give their values again (berth secret rotate)",
                  (intmax_t)count);
    return 0;
}

int secret_get(const Caller *caller, const char *reference, SecretRecord *record, Error *err)
{
    int found = store_find_secret(caller->control->store, caller->tenant.text, reference, record, err);

    return found == 0 ? error_set(err, ERROR_NOT_FOUND, "secret \"%.128s\" not found (berth secret ls)", reference)
                      : MIN(found, 0);
}

int secret_list(const Caller *caller, const Page *page, Records *records, Error *err)
{
    return store_list_secrets(caller->control->store, caller->tenant.text, page, records, err);
}

/* One of the two ways to come by the record that a write fills. */
typedef int Prepare(const Caller *caller, const char *reference, SecretRecord *record, Error *err);

static int prepare_new(const Caller *caller, const char *name, SecretRecord *record, Error *err)
{
    Database *store = caller->control->store;
    AUTO(free) char *lower = text_duplicate(name);
    int64_t count = 0;

    for (char *c = lower; *c; c++)
        *c = (char)tolower((unsigned char)*c);

    int found = check_name(lower, err) < 0 ? -1 : store_find_secret(store, caller->tenant.text, lower, record, err);

    if (found > 0)
        return error_set(err, ERROR_CONFLICT, "there is a secret named \"%s\" already (berth secret rotate)", lower);
    if (found < 0 || store_count_secrets(store, caller->tenant.text, &count, err) < 0)
        return -1;
    if (count >= SECRETS_PER_TENANT_MAX)
        return error_set(err, ERROR_QUOTA, "a tenant may have at most %d secrets", SECRETS_PER_TENANT_MAX);
    *record = (SecretRecord){.id = id_generate(SECRET_PREFIX),
                             .tenant = caller->tenant,
                             .name = TAKE(lower),
                             .metadata = json_object(),
                             .created_at = clock_wall()};
    return 0;
}

/* Gives 1 and the secret as it is now, if the request has been carried out before. */
static int replay(const Caller *caller, const RequestKey *key, SecretRecord *record, Error *err)
{
    SecretWriteRecord earlier = {0};
    int found = store_find_secret_write(caller->control->store, key->key.text, &earlier, err);

    if (found <= 0)
        return found;
    return request_key_check(key, &earlier.request, err) < 0 || secret_get(caller, earlier.secret.text, record, err) < 0
               ? -1
               : 1;
}

static int record_write(const Caller *caller, Prepare *prepare, const char *reference, const SecretContent *content,
                        const RequestKey *key, SecretRecord *record, Error *err)
{
    Control *control = caller->control;
    AUTO(sql_rollback) Database *transaction = sql_begin(control->store, err);
    int seen = !transaction ? -1 : id_is_set(&key->key) ? replay(caller, key, record, err) : 0;

    if (seen != 0)
        return MIN(seen, 0);
    if (prepare(caller, reference, record, err) < 0 || managed_check(caller, MANAGED_SECRET, record->name, err) < 0 ||
        fill(control, content, record, err) < 0 || table_put(control->store, &SECRETS, record, err) < 0 ||
        (id_is_set(&key->key) && table_put(control->store, &SECRET_WRITES,
                                           &(SecretWriteRecord){*key, record->id, record->updated_at}, err) < 0))
        return -1;
    return sql_commit(TAKE(transaction), err);
}

/* Gateways are told whatever the disk says, so that they never lag behind the records. */
static int take_effect(const Caller *caller, const SecretRecord *record, Error *err)
{
    return egress_spread_secret(caller->control, record, err) < 0 ? -1 : sql_make_durable(caller->control->store, err);
}

static int write_secret(const Caller *caller, Prepare *prepare, const char *reference, const SecretContent *content,
                        const RequestKey *key, SecretRecord *record, Error *err)
{
    RequestKey blinded = key ? *key : (RequestKey){0};

    /* The request's hash covers the value. Stored as it is, it would let whoever has the records test guesses. */
    blinded.hash = sealing_digest(&caller->control->config.secrets_key, blinded.hash.text);
    if (record_write(caller, prepare, reference, content, &blinded, record, err) < 0)
        return -1;
    return take_effect(caller, record, err);
}

int secret_create(const Caller *caller, const char *name, const SecretContent *content, const RequestKey *key,
                  SecretRecord *record, Error *err)
{
    return write_secret(caller, prepare_new, name, content, key, record, err);
}

int secret_rotate(const Caller *caller, const char *reference, const SecretContent *content, const RequestKey *key,
                  SecretRecord *record, Error *err)
{
    return write_secret(caller, secret_get, reference, content, key, record, err);
}

int secret_delete(const Caller *caller, const char *reference, Error *err)
{
    AUTO_RECORD(secret_record) SecretRecord record = {0};

    if (secret_get(caller, reference, &record, err) < 0 ||
        managed_check(caller, MANAGED_SECRET, record.name, err) < 0 ||
        store_delete_secret(caller->control->store, record.id.text, err) < 0)
        return -1;
    return take_effect(caller, &record, err);
}
