#include "control/stage.h"

#include <sys/stat.h>

#include "base/text.h"
#include "control/export.h"
#include "control/images.h"
#include "control/script.h"
#include "control/step_cache.h"
#include "dockerfile/expand.h"

#define HOSTNAME "sandbox"
#define PROGRAM_PATH "/dev/berth-script" /* in memory, so in no image */

/* What a step is, and how it is done if it is not in the cache. */
typedef struct {
    json_t *identity;
    int (*run)(Build *build, Machine *machine, void *context, Error *err);
    void *context;
} Work;

typedef struct {
    ScriptSpec spec;
    const char *program;
} Run;

typedef struct {
    Parcel *parcel;
    Destination destination;
} Delivery;

static void end_machine(Workshop *workshop)
{
    if (workshop->machine)
        machine_destroy(TAKE(workshop->machine));
}

void workshop_close(Workshop *workshop)
{
    end_machine(workshop);
    if (workshop->context)
        context_free(TAKE(workshop->context));
    scope_free(&workshop->global);
}

void stage_free(Stage *stage)
{
    if (stage->snapshot)
        snapshot_unref(stage->snapshot);
    source_free(&stage->source);
    scope_free(&stage->scope);
    artifact_release(&stage->image);
}

int stage_open(Workshop *workshop, Stage *stage, Artifact *image, const json_t *config, Error *err)
{
    const Caller *caller = build_caller(workshop->build);
    AUTO(json_decref) json_t *bare = json_deep_copy(config);

    stage->image = *image;
    *image = (Artifact){0};
    stage->scope = scope_of_image(&workshop->global, config);
    stage->ignores_cache = workshop->order->ignores_cache;
    json_object_del(bare, "start");
    if (source_of_image(caller->control, &caller->tenant, &stage->image.id, bare, workshop->order->size, &stage->source,
                        err) < 0)
        return -1;
    stage->position = source_find_boot(caller->control, &stage->source).id;
    return 0;
}

int stage_continue(Workshop *workshop, Stage *stage, const Stage *earlier, Error *err)
{
    const Caller *caller = build_caller(workshop->build);

    stage->source = (Source){.shape = earlier->source.shape, .config = json_incref(earlier->source.config)};
    stage->position = earlier->position;
    stage->scope = scope_of_stage(&earlier->scope);
    stage->ignores_cache = earlier->ignores_cache;
    if (earlier->snapshot &&
        !(stage->snapshot = node_load_snapshot(caller->control->node, &stage->position, NULL, err)))
        return -1;
    return artifact_hold(caller, &earlier->image.id, &stage->image, err);
}

/* A VM that is where the stage is. It stays the workshop's. */
static Machine *machine_at(Workshop *workshop, const Stage *stage, Error *err)
{
    const Caller *caller = build_caller(workshop->build);
    const Shape *shape = &stage->source.shape;

    if (workshop->machine && text_equal(workshop->position.text, stage->position.text))
        return workshop->machine;
    end_machine(workshop);
    if (build_reserve(workshop->build, shape->size.memory_mib, err) < 0)
        return NULL;

    AUTO(snapshot_unref)
    Snapshot *booted = stage->snapshot ? NULL : source_boot(caller->control, &stage->source, NULL, err);
    Snapshot *snapshot = stage->snapshot ? stage->snapshot : booted;

    if (!snapshot || build_check(workshop->build, err) < 0 ||
        !(workshop->machine = machine_start_from(caller->control, shape, snapshot, NULL, HOSTNAME, err)) ||
        egress_apply(caller->control, workshop->machine, &caller->tenant, &build_record(workshop->build)->id,
                     workshop->order->steps_policy, err) < 0 ||
        (booted && export_mark(workshop->machine, err) < 0))
        return NULL;
    workshop->position = stage->position;
    return workshop->machine;
}

static Snapshot *do_work(Workshop *workshop, const Stage *stage, const Work *work, const Id *key, Id *id, Error *err)
{
    const Caller *caller = build_caller(workshop->build);
    Machine *machine = machine_at(workshop, stage, err);

    if (!machine || work->run(workshop->build, machine, work->context, err) < 0)
        return NULL;
    *id = workshop->position = id_generate(STEP_SNAPSHOT_PREFIX);

    AUTO(snapshot_unref)
    Snapshot *snapshot = machine_capture(machine, id, &(CaptureOptions){.resume_as = HOSTNAME}, err);

    if (!snapshot || step_cache_add(caller, key, id, node_snapshot_size(caller->control->node, id), err) < 0)
        return NULL;
    return TAKE(snapshot);
}

/* Takes the work's identity. */
static int advance(Workshop *workshop, Stage *stage, const Work *work, Error *err)
{
    AUTO(json_decref) json_t *identity = json_pack("[so]", stage->position.text, work->identity);

    if (!identity)
        return error_set(err, ERROR_INVALID, "the step has a text that is not UTF-8");

    AUTO(free) char *text = json_canonical(identity);
    Id key = id_of(digest_text(digest_of(bytes_of_text(text))).text), id;
    Snapshot *next = stage->ignores_cache ? NULL : step_cache_find(build_caller(workshop->build), &key, &id);

    if (next)
        build_log(workshop->build, BUILD_INFO, "CACHED");
    else if (!(next = do_work(workshop, stage, work, &key, &id, err)))
        return -1;
    if (stage->snapshot)
        snapshot_unref(stage->snapshot);
    stage->snapshot = next;
    stage->position = id;
    return 0;
}

static int write_program(Machine *machine, const char *text, Error *err)
{
    AUTO_FRAME Frame frame = {.type = REQUEST_WRITE};
    AUTO_CALL Call call = CALL_NONE;

    frame_put_text(&frame, FIELD_PATH, PROGRAM_PATH);
    frame_put_number(&frame, FIELD_MODE, 0755);
    if (call_open(&call, machine, &frame, err) < 0 || call_expect(&call, FRAME_OK, &frame, AGENT_TIMEOUT, err) < 0)
        return -1;
    for (size_t done = 0, size = strlen(text); done < size; done += WIRE_DATA_MAX) {
        frame_reset(&frame, FRAME_DATA);
        frame_put_bytes(&frame, FIELD_DATA, (Bytes){text + done, MIN(size - done, WIRE_DATA_MAX)});
        if (call_send(&call, &frame, AGENT_TIMEOUT, err) < 0)
            return -1;
    }
    if (call_send(&call, &(Frame){.type = FRAME_END}, AGENT_TIMEOUT, err) < 0)
        return -1;
    return call_expect(&call, FRAME_OK, &frame, AGENT_TIMEOUT, err);
}

static int run_command(Build *build, Machine *machine, void *context, Error *err)
{
    const Run *run = context;
    AUTO_SCRIPT Script script = SCRIPT_NONE;

    script.build = build;
    if ((run->program && write_program(machine, run->program, err) < 0) ||
        script_start(&script, machine, &run->spec, err) < 0 || script_follow(&script, build_wait(build), err) < 0)
        return -1;
    /* Only files carry over to the next step. */
    return script_has_succeeded(&script) ? script_kill(&script, err) : script_failed(&script, "the command", err);
}

static int take_run(Workshop *workshop, Stage *stage, const Step *step, Error *err)
{
    const Scope *scope = &stage->scope;
    const char *program = step->form == FORM_PROGRAM ? step->words.items[0] : NULL;
    AUTO(json_decref) json_t *env = scope_variables(scope);
    AUTO(json_decref) json_t *command = program ? json_pack("[s]", PROGRAM_PATH) : scope_command(scope, step);
    Run run = {{NULL, command, step->user ? step->user : json_get_text(scope->config, "user"),
                scope_directory(scope, step), env},
               program};
    json_t *identity = json_pack("[s O s? s? s O]", "run", command, program, run.spec.user, run.spec.workdir, env);

    return advance(workshop, stage, &(Work){identity, run_command, &run}, err);
}

static int deliver(Build *build, Machine *machine, void *context, Error *err)
{
    Delivery *delivery = context;

    (void)build;
    return parcel_deliver(delivery->parcel, machine, &delivery->destination, err);
}

static int take_delivery(Workshop *workshop, Stage *stage, Parcel *parcel, Destination destination, Error *err)
{
    json_t *identity = json_pack("[s s s s? i]", "copy", digest_text(parcel->digest).text, destination.path,
                                 destination.owner, destination.mode);

    return advance(workshop, stage, &(Work){identity, deliver, &(Delivery){parcel, destination}}, err);
}

static int open_parcel(Workshop *workshop, const Stage *stage, Parcel *parcel, Error *err)
{
    const Caller *caller = build_caller(workshop->build);
    uint64_t left;

    if (quota_storage_left(caller->control->store, caller->tenant.text, &left, err) < 0)
        return -1;
    return parcel_open(parcel, workshop->build, MIN(left, stage->source.shape.size.disk_mib * MIB), err);
}

static int take_workdir(Workshop *workshop, Stage *stage, Error *err)
{
    const json_t *config = stage->scope.config;
    AUTO_PARCEL Parcel parcel = PARCEL_NONE;

    if (open_parcel(workshop, stage, &parcel, err) < 0 ||
        parcel_add_made(&parcel, ".", S_IFDIR | 0755, (Bytes){0}, err) < 0)
        return -1;
    return take_delivery(workshop, stage, &parcel,
                         (Destination){json_get_text(config, "workdir"), json_get_text(config, "user"), -1}, err);
}

static int add_from_context(Workshop *workshop, const Step *step, const Strings *patterns, Parcel *parcel, Error *err)
{
    const BuildOrder *order = workshop->order;

    if (step->context >= order->context_count)
        return error_set(err, ERROR_INVALID, "the build has no context to copy from");
    if (workshop->context && workshop->context_place != step->context)
        context_free(TAKE(workshop->context));
    workshop->context_place = step->context;
    if (!workshop->context &&
        !(workshop->context = context_read(workshop->build, order->contexts[step->context], parcel->room, err)))
        return error_wrap(err, "cannot read the context");
    for (size_t i = 0; i < patterns->count; i++) {
        if (context_choose(workshop->context, patterns->items[i], step->kind == STEP_ADD, parcel, err) < 0)
            return -1;
    }
    return 0;
}

static int add_documents(const Stage *stage, const Step *step, Parcel *parcel, Error *err)
{
    AUTO(json_decref) json_t *variables = scope_variables(&stage->scope);

    for (const Document *document = step->documents; document < step->documents + step->document_count; document++) {
        AUTO(free)
        char *text =
            document->expands ? expand_document(document->text, variables, err) : text_duplicate(document->text);

        if (!text || parcel_add_made(parcel, document->name, S_IFREG | 0644, bytes_of_text(text), err) < 0)
            return -1;
    }
    return 0;
}

static int add_files(Workshop *workshop, const Stage *stage, const Step *step, const Stage *from, Parcel *parcel,
                     Error *err)
{
    AUTO_STRINGS Strings patterns = {0};

    for (size_t i = 0; i + 1 < step->words.count; i++) {
        AUTO(free) char *pattern = scope_expand(&stage->scope, step->words.items[i], err);

        if (!pattern || (*pattern && check_path(pattern, "a source", err) < 0))
            return -1;
        strings_add(&patterns, pattern);
    }
    if (patterns.count == 0 || !from)
        return patterns.count == 0 ? 0 : add_from_context(workshop, step, &patterns, parcel, err);

    Machine *machine = machine_at(workshop, from, err);

    return machine ? parcel_add_from(parcel, machine, &patterns, err) : -1;
}

static int read_mode(const Scope *scope, const char *word, int *mode, Error *err)
{
    AUTO(free) char *text = scope_expand(scope, word, err);
    unsigned long number = text ? strtoul(text, NULL, 8) : 0;

    if (!text)
        return -1;
    if (!text_consists_of(text, "01234567") || number > ALLPERMS)
        return error_set(err, ERROR_INVALID, "--chmod takes a mode in octal, such as 755, and not \"%.40s\"", text);
    *mode = (int)number;
    return 0;
}

static int take_copy(Workshop *workshop, Stage *stage, const Step *step, const Stage *from, Error *err)
{
    const Scope *scope = &stage->scope;
    AUTO(free) char *named = scope_expand(scope, step->words.items[step->words.count - 1], err);
    AUTO(free) char *owner = NULL;
    AUTO_PARCEL Parcel parcel = PARCEL_NONE;
    int mode = -1;

    if (!named || (step->owner && !(owner = scope_expand(scope, step->owner, err))) ||
        (step->mode && read_mode(scope, step->mode, &mode, err) < 0) ||
        open_parcel(workshop, stage, &parcel, err) < 0 || add_files(workshop, stage, step, from, &parcel, err) < 0 ||
        add_documents(stage, step, &parcel, err) < 0)
        return -1;
    if (parcel.sources == 0) {
        build_log(workshop->build, BUILD_WARNING, "No file matches, so nothing is copied");
        return 0;
    }

    /* Several sources can only go into a directory. */
    AUTO(free) char *meant = text_printf("%s%s", named, parcel.sources > 1 && *named ? "/" : "");
    AUTO(free) char *path = scope_path(scope, step, meant);

    return take_delivery(workshop, stage, &parcel, (Destination){path, owner && *owner ? owner : NULL, mode}, err);
}

int stage_take_step(Workshop *workshop, Stage *stage, const Step *step, const Stage *from, Error *err)
{
    stage->ignores_cache |= step->is_forced;
    if (scope_apply(&stage->scope, step, err) < 0)
        return -1;
    if (step->kind == STEP_RUN)
        return take_run(workshop, stage, step, err);
    if (step->kind == STEP_COPY || step->kind == STEP_ADD)
        return take_copy(workshop, stage, step, from, err);
    return step->kind == STEP_WORKDIR ? take_workdir(workshop, stage, err) : 0;
}

static int make_image(Workshop *workshop, const Stage *stage, Artifact *image, Error *err)
{
    const Caller *caller = build_caller(workshop->build);
    Progress progress = build_as_progress(workshop->build);
    Machine *machine = machine_at(workshop, stage, err);
    AUTO_DRAFT Draft layer = {0};

    if (!machine || draft_open(caller, &layer, err) < 0 || export_layer(workshop->build, machine, &layer, err) < 0)
        return -1;
    end_machine(workshop);
    return image_stack(caller, &stage->image, &layer.fd, 1, &progress, image, err);
}

int stage_save(Workshop *workshop, const Stage *stage, Artifact *image, Error *err)
{
    const Caller *caller = build_caller(workshop->build);
    AUTO(free) char *key = text_printf("build %s", stage->position.text);

    if (!stage->snapshot)
        return artifact_hold(caller, &stage->image.id, image, err);

    int found = artifact_recall(caller, key, image, NULL, err);

    if (found != 0)
        return MIN(found, 0);
    build_log(workshop->build, BUILD_INFO, "Making the image");
    return make_image(workshop, stage, image, err) < 0 ? -1 : artifact_remember(image, key, NULL, 0, err);
}
