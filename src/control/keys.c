#include "control/keys.h"

#include "base/digest.h"
#include "base/text.h"
#include "control/internal.h"
#include "control/tenants.h"

enum {
    KEY_RANDOM_SIZE = 20,
};

Id key_generate(void)
{
    uint8_t random[KEY_RANDOM_SIZE];
    Id key = id_of("e2b_");

    random_fill(random, sizeof random);
    text_hex(random, sizeof random, key.text + strlen(key.text));
    return key;
}

Id key_digest(const char *key)
{
    return id_of(digest_text(digest_of(bytes_of_text(key))).text);
}

int key_authenticate(Control *control, const char *key, Caller *caller, Error *err)
{
    AUTO_RECORD(key_record) KeyRecord record = {0};
    Id digest = key_digest(key);

    FOR_EACH (operators, control->config.operator_keys) {
        if (secrets_equal(operators->text, digest.text)) {
            *caller = (Caller){control, id_of(DEFAULT_TENANT), .is_operator = true};
            return 0;
        }
    }

    int found = store_find_key(control->store, digest.text, &record, err);

    if (found <= 0)
        return found < 0 ? -1 : error_set(err, ERROR_UNAUTHORIZED, "the API key is not valid");
    *caller = (Caller){.control = control, .tenant = record.tenant};
    return 0;
}

int key_create(Database *store, const char *tenant, const char *name, KeyRecord *record, Id *key, Error *err)
{
    TenantRecord owner = {0};

    if (tenant_ensure(store, tenant, &owner, err) < 0)
        return -1;
    *key = key_generate();
    *record = (KeyRecord){id_generate("key_"), owner.id, text_duplicate(name), key_digest(key->text), clock_wall()};
    return table_put(store, &KEYS, record, err) < 0 ? -1 : sql_make_durable(store, err);
}

int key_revoke(Database *store, const char *id, Error *err)
{
    int removed = store_delete_key(store, id, err);

    if (removed <= 0)
        return removed < 0 ? -1 : error_set(err, ERROR_NOT_FOUND, "key %s not found (berth key ls)", id);
    return sql_make_durable(store, err);
}
