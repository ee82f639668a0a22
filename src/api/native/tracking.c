#include "api/native/handlers.h"
#include "api/native/relay.h"
#include "base/fields.h"
#include "base/text.h"

static json_t *tracking_json(const Tracking *tracking)
{
    return json_pack("{sb so}", "monitoring_enabled", tracking->enabled, "observed_since",
                     json_time(tracking->observed_since));
}

int set_tracking(Request *request, Error *err)
{
    const json_t *body = request->body;
    json_t *roots = NULL, *includes = NULL, *excludes = NULL;
    bool enabled = true, default_excludes = true;
    FileTarget target;
    Tracking tracking;

    if (read_target(request, NULL, &target, err) < 0 || field_flag(body, "enabled", &enabled, err) < 0 ||
        field_flag(body, "use_default_excludes", &default_excludes, err) < 0 ||
        field_array(body, "roots", &roots, err) < 0 || field_array(body, "include_globs", &includes, err) < 0 ||
        field_array(body, "exclude_globs", &excludes, err) < 0)
        return -1;

    TrackingSpec spec = {enabled && request->route->variant, default_excludes, roots, includes, excludes};

    return tracking_set(&target, &spec, &tracking, err) < 0 ? -1
                                                            : reply_json(request, 200, tracking_json(&tracking), err);
}

static void collect_file(void *files, const TrackedFile *file)
{
    json_t *kinds = json_array();

    for (Change change = CHANGE_CREATED; change <= CHANGE_ATTRIBUTES; change++) {
        if (file->changes & 1U << change)
            json_array_append_new(kinds, json_text(change_name(change)));
    }
    json_array_append_new(files,
                          json_pack("{so so so so}", "path", json_text(file->path), "root", json_text(file->root),
                                    "last_modified_at", json_text(time_format(file->changed_at).text), "kinds", kinds));
}

static int read_start(const json_t *body, int64_t *since, uint64_t *after, Error *err)
{
    const char *time = NULL, *cursor = NULL;
    int64_t seconds = 0;

    if (field_number(body, "window_seconds", 1, UINT32_MAX, &seconds, err) < 0 ||
        field_text(body, "since", &time, err) < 0 || field_text(body, "cursor", &cursor, err) < 0)
        return -1;
    if ((seconds > 0) + (time != NULL) + (cursor != NULL) > 1)
        return error_set(err, ERROR_INVALID, "give at most one of window_seconds, since and cursor");
    *since = seconds ? clock_wall() - SECONDS(seconds) : 0;
    if (time && !time_parse(time, since))
        return error_field(err, ERROR_INVALID, "since", "since must be an RFC 3339 time");
    if (cursor && !text_to_number(cursor, INT64_MAX, after))
        return error_field(err, ERROR_INVALID, "cursor", "cursor must be the cursor of an earlier reply");
    return 0;
}

int list_modified(Request *request, Error *err)
{
    AUTO(json_decref) json_t *files = json_array();
    FileTarget target;
    Tracking tracking;
    int64_t since;
    uint64_t after = 0;

    if (read_target(request, NULL, &target, err) < 0 || read_start(request->body, &since, &after, err) < 0 ||
        tracking_list(&target, since, (int64_t)after, collect_file, files, &tracking, err) < 0)
        return -1;

    json_t *json = tracking_json(&tracking);

    json_set(json, "files", TAKE(files));
    json_set(json, "retained_since", json_time(tracking.retained_since));
    json_set(json, "cursor", json_sprintf("%jd", (intmax_t)tracking.sequence));
    json_set(json, "overflowed", json_boolean(tracking.overflowed));
    return reply_json(request, 200, json, err);
}
