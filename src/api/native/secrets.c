/* Secrets, which this API calls credential references. No reply and no error holds a value. */
#include "control/secrets.h"

#include "api/native/handlers.h"
#include "base/fields.h"
#include "base/text.h"
#include "control/requests.h"

#define PROVIDER "inline"

static json_t *secret_json(const Request *request, const SecretRecord *record)
{
    json_t *json = json_object();

    json_set(json, "id", json_text(record->id.text));
    json_set(json, "credential_reference_id", json_text(record->id.text));
    json_set(json, "name", json_text(record->name));
    json_set(json, "provider", json_text(PROVIDER));
    json_set(json, "version", json_integer(record->version));
    json_set(json, "state", json_text(secret_is_usable(request->caller.control, record) ? "ready" : "key_missing"));
    json_set(json, "metadata", json_incref(record->metadata));
    json_set(json, "created_at", json_time(record->created_at));
    json_set(json, "updated_at", json_time(record->updated_at));
    return json;
}

static int read_content(const json_t *body, SecretContent *content, Error *err)
{
    const char *provider = PROVIDER;

    if (field_text(body, "provider", &provider, err) < 0)
        return -1;
    if (!text_equal(provider, PROVIDER))
        return error_field(err, ERROR_INVALID, "provider",
                           "the only provider is \"" PROVIDER "\": send the secret's \"name\" and \"value\"");
    if (field_required_text(body, "value", &content->value, err) < 0)
        return -1;
    return field_object(body, "metadata", &content->metadata, err);
}

/* SPACE's clients make this one request safe to repeat by a field, and not by a header. */
static int read_request_id(Request *request, Error *err)
{
    const char *id = NULL;
    int found = field_text(request->body, "request_id", &id, err);

    if (found <= 0)
        return found;

    AUTO(free) char *body = json_canonical(request->body);

    if (request_key_make(&request->caller, request->route->method, request->route->pattern, id, bytes_of_text(body),
                         &request->key, err) < 0)
        return error_wrap(err, "request_id");
    return 0;
}

int create_secret(Request *request, Error *err)
{
    AUTO_RECORD(secret_record) SecretRecord record = {0};
    SecretContent content = {0};
    const char *name = NULL;

    if (read_content(request->body, &content, err) < 0 || field_required_text(request->body, "name", &name, err) < 0 ||
        read_request_id(request, err) < 0 ||
        secret_create(&request->caller, name, &content, &request->key, &record, err) < 0)
        return -1;
    return reply_json(request, 201, secret_json(request, &record), err);
}

int rotate_secret(Request *request, Error *err)
{
    AUTO_RECORD(secret_record) SecretRecord record = {0};
    SecretContent content = {0};

    if (read_content(request->body, &content, err) < 0 ||
        secret_rotate(&request->caller, request_parameter(request, "secret"), &content, &request->key, &record, err) <
            0)
        return -1;
    return reply_json(request, 200, secret_json(request, &record), err);
}

int get_secret(Request *request, Error *err)
{
    AUTO_RECORD(secret_record) SecretRecord record = {0};

    if (secret_get(&request->caller, request_parameter(request, "secret"), &record, err) < 0)
        return -1;
    return reply_json(request, 200, secret_json(request, &record), err);
}

int list_secrets(Request *request, Error *err)
{
    AUTO_RECORDS Records records = {0};
    Page page;

    if (query_page(request, &page, err) < 0)
        return -1;

    PageReply reply = page_begin(&page);

    if (secret_list(&request->caller, &page, &records, err) < 0)
        return -1;
    for (size_t i = 0; i < records.count; i++) {
        const SecretRecord *record = (SecretRecord *)records.items + i;

        if (!page_add(&reply, secret_json(request, record), record->created_at, record->id.text))
            break;
    }
    return reply_page(request, &reply, err);
}

int delete_secret(Request *request, Error *err)
{
    if (secret_delete(&request->caller, request_parameter(request, "secret"), err) < 0)
        return -1;
    return http_respond(request->exchange, 204, NULL, (Bytes){0}, err);
}
