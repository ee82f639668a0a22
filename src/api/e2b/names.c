#include "api/e2b/names.h"

#include <ctype.h>

#include "base/text.h"
#include "control/snapshots.h"
#include "control/templates.h"

char *e2b_native_reference(const char *reference)
{
    const char *slash = strchr(reference, '/');
    char *native = text_duplicate(slash ? slash + 1 : reference), *colon = strchr(native, ':');

    for (char *c = native; *c && c != colon; c++)
        *c = (char)tolower((unsigned char)*c);
    if (text_equal(colon, ":" E2B_DEFAULT_TAG))
        *colon = '\0';
    return native;
}

json_t *e2b_template_id(const char *native)
{
    return json_stringn(native, strcspn(native, ":@"));
}

char *e2b_resolve_source(const Caller *caller, const char *reference, Error *err)
{
    AUTO(free) char *native = e2b_native_reference(reference);
    AUTO_RECORD(template_record) TemplateRecord template = {0};
    AUTO_RECORD(snapshot_record) SnapshotRecord snapshot = {0};
    Error also_missing;

    if (id_is_valid(native, SNAPSHOT_PREFIX))
        return snapshot_get(caller, native, &snapshot, err) < 0 ? NULL : TAKE(native);
    if (template_resolve(caller, native, &template, err) == 0)
        return TAKE(native);
    /* The native API's names can have capitals. */
    if (template_resolve(caller, reference, &template, &also_missing) == 0)
        return text_duplicate(reference);
    if (snapshot_find_named(caller, native, &snapshot, &also_missing) > 0)
        return text_duplicate(snapshot.id.text);
    if (text_equal(native, "mcp-gateway"))
        e2b_unsupported("the MCP gateway", err);
    if (text_equal(native, "code-interpreter-v1") && err->kind == ERROR_NOT_FOUND)
        error_set(err, ERROR_NOT_FOUND, "template \"%s\" not found (berth setup code-interpreter)", native);
    return NULL;
}

void e2b_add_variables(const SandboxRecord *record, json_t *env)
{
    json_set(env, "E2B_SANDBOX", json_text("true"));
    json_set(env, "E2B_SANDBOX_ID", json_text(e2b_id(&record->id)));
    json_set(env, "E2B_TEMPLATE_ID", e2b_template_id(record->template));
}
