/* The tenant's secrets, which are the native API's credential references under another prefix. */
#include "control/secrets.h"

#include "api/e2b/handlers.h"
#include "base/fields.h"
#include "base/text.h"

#define E2B_SECRET_PREFIX "sec_"

static json_t *secret_json(const SecretRecord *record)
{
    json_t *json = json_object();

    json_set(json, "secretID", json_sprintf(E2B_SECRET_PREFIX "%s", record->id.text + strlen(SECRET_PREFIX)));
    json_set(json, "name", json_text(record->name));
    json_set(json, "currentVersion", json_integer(record->version));
    json_set(json, "metadata", json_incref(record->metadata));
    json_set(json, "placeholder", json_sprintf(SECRET_PLACEHOLDER "%s}", record->name));
    json_set(json, "randomizedPlaceholder", json_false());
    json_set(json, "createdAt", json_time(record->created_at));
    json_set(json, "updatedAt", json_time(record->updated_at));
    return json;
}

/* The caller frees it. */
static char *reference_of(const E2bRequest *request)
{
    const char *given = e2b_parameter(request, "secret"), *id = text_after(given, E2B_SECRET_PREFIX);

    return id ? text_printf(SECRET_PREFIX "%s", id) : text_duplicate(given);
}

static int read_content(const json_t *body, SecretContent *content, Error *err)
{
    if (field_required_text(body, "value", &content->value, err) < 0)
        return -1;
    return field_object(body, "metadata", &content->metadata, err);
}

int e2b_create_secret(E2bRequest *request, Error *err)
{
    AUTO_RECORD(secret_record) SecretRecord record = {0};
    SecretContent content = {0};
    const char *name = NULL;

    if (e2b_check_fields(request->body, E2B_FIELDS("name", "value", "metadata"), err) < 0 ||
        field_required_text(request->body, "name", &name, err) < 0 || read_content(request->body, &content, err) < 0 ||
        secret_create(&request->caller, name, &content, &request->key, &record, err) < 0)
        return -1;
    return e2b_reply(request, 201, secret_json(&record), err);
}

int e2b_update_secret(E2bRequest *request, Error *err)
{
    AUTO_RECORD(secret_record) SecretRecord record = {0};
    AUTO(free) char *reference = reference_of(request);
    SecretContent content = {0};

    if (e2b_check_fields(request->body, E2B_FIELDS("value", "metadata"), err) < 0 ||
        read_content(request->body, &content, err) < 0 ||
        secret_rotate(&request->caller, reference, &content, &request->key, &record, err) < 0)
        return -1;
    return e2b_reply(request, 200, secret_json(&record), err);
}

int e2b_get_secret(E2bRequest *request, Error *err)
{
    AUTO_RECORD(secret_record) SecretRecord record = {0};
    AUTO(free) char *reference = reference_of(request);

    if (secret_get(&request->caller, reference, &record, err) < 0)
        return -1;

    json_t *json = secret_json(&record);

    if (text_equal(e2b_query(request, "includePlaceholder"), "false"))
        json_object_del(json, "placeholder");
    return e2b_reply(request, 200, json, err);
}

int e2b_delete_secret(E2bRequest *request, Error *err)
{
    AUTO(free) char *reference = reference_of(request);

    return secret_delete(&request->caller, reference, err) < 0 ? -1 : e2b_reply_empty(request, err);
}

static json_t *list_item(const Caller *caller, const void *item, Page *place)
{
    const SecretRecord *record = item;

    (void)caller;
    *place = (Page){.created_at = record->created_at, .id = record->id};
    return secret_json(record);
}

int e2b_list_secrets(E2bRequest *request, Error *err)
{
    AUTO_RECORDS Records records = {0};
    Page page;

    if (e2b_read_page(request, &page, err) < 0 || secret_list(&request->caller, &page, &records, err) < 0)
        return -1;
    return e2b_reply_page(request, &page, &records, list_item, err);
}
