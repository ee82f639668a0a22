#include "api/native/handlers.h"
#include "base/fields.h"
#include "base/text.h"
#include "control/builder.h"
#include "control/uploads.h"

static int read_texts(const json_t *body, BuildOrder *order, Error *err)
{
    const struct {
        const char *name;
        char **place;
    } fields[] = {{"template", &order->template},
                  {"description", &order->description},
                  {"target", &order->stage},
                  {"registry_auth.username", &order->username},
                  {"registry_auth.password", &order->password}};
    json_t *auth = NULL;

    if (field_require(body, "template", err) < 0 || field_object(body, "registry_auth", &auth, err) < 0)
        return -1;
    FOR_EACH (field, fields) {
        const char *text = NULL;

        if (field_text(strchr(field->name, '.') ? auth : body, field->name, &text, err) < 0)
            return -1;
        *field->place = text_duplicate(text);
    }
    return 0;
}

static int read_objects(const json_t *body, BuildOrder *order, Error *err)
{
    const struct {
        const char *name;
        json_t **place;
    } fields[] = {{"build_args", &order->arguments},
                  {"start", &order->start},
                  {"network_policy", &order->steps_policy},
                  {"template_network_policy", &order->network_policy}};

    FOR_EACH (field, fields) {
        json_t *object = NULL;

        if (field_object(body, field->name, &object, err) < 0)
            return -1;
        *field->place = json_deep_copy(object);
    }
    return 0;
}

static int read_recipe(const Request *request, BuildOrder *order, Error *err)
{
    const char *dockerfile, *upload = NULL;

    if (field_required_text(request->body, "dockerfile", &dockerfile, err) < 0 ||
        field_text(request->body, "context", &upload, err) < 0)
        return -1;
    if (dockerfile_parse(bytes_of_text(dockerfile), &order->recipe, err) < 0) {
        error_add_detail(err, "field", "dockerfile");
        return -1;
    }
    if (!upload)
        return 0;

    int fd = upload_take(&request->caller, upload, err);

    if (fd < 0)
        return err->kind == ERROR_NOT_FOUND ? error_as(err, ERROR_INVALID) : -1;
    build_order_add_context(order, fd);
    return 0;
}

int create_build(Request *request, Error *err)
{
    AUTO_RECORD(build_record) BuildRecord record = {0};
    AUTO(build_order_free) BuildOrder *order = allocate(sizeof *order);
    const json_t *body = request->body;
    int seen = build_replay(&request->caller, &request->key, &record, err);

    if (seen != 0)
        return seen < 0 ? -1 : reply_build(request, 202, &record, err);
    record.request = request->key;
    if (read_texts(body, order, err) < 0 || read_objects(body, order, err) < 0 ||
        read_size(body, &order->size, err) < 0 || field_flag(body, "no_cache", &order->ignores_cache, err) < 0 ||
        field_flag(body, "system", &order->is_system, err) < 0 || read_recipe(request, order, err) < 0 ||
        builder_submit(&request->caller, TAKE(order), &record, err) < 0)
        return -1;
    return reply_build(request, 202, &record, err);
}
