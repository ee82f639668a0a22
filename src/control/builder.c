/* Works out which stages the template needs and what each starts from, and makes a release of the last. */
#include "control/builder.h"

#include <strings.h>
#include <unistd.h>

#include "base/arch.h"
#include "base/text.h"
#include "control/egress.h"
#include "control/images.h"
#include "control/stage.h"
#include "control/start.h"
#include "image/reference.h"

enum {
    PULLS_KEPT_FOR = 7 * 24 * 60 * 60 * 1000,
    TAGS_MAX = 64,
};

typedef struct {
    const Step *first, *end; /* from its FROM */
    bool is_needed;
    Stage stage;
} Part;

typedef struct {
    Workshop workshop;
    Part parts[RECIPE_STAGES_MAX];
    size_t count;          /* up to the one that is the template */
    ImageReference origin; /* that it descends from, if that reads as an image. The login is for its registry */
} Builder;

void build_order_free(BuildOrder *order)
{
    if (order->password)
        explicit_bzero(order->password, strlen(order->password));

    char *texts[] = {order->template, order->description, order->stage, order->username, order->password};
    json_t *values[] = {order->arguments, order->steps_policy, order->start, order->network_policy};

    FOR_EACH (text, texts)
        free(*text);
    FOR_EACH (value, values)
        json_decref(*value);
    for (size_t i = 0; i < order->context_count; i++)
        fd_close(&order->contexts[i]);
    free(order->contexts);
    strings_free(&order->tags);
    recipe_free(&order->recipe);
    free(order);
}

size_t build_order_add_context(BuildOrder *order, int fd)
{
    order->contexts = reallocate(order->contexts, order->context_count + 1, sizeof *order->contexts);
    order->contexts[order->context_count] = fd;
    return order->context_count++;
}

static bool is_named(const Step *step, const char *name)
{
    return step->kind == STEP_FROM && step->stage && name && strcasecmp(step->stage, name) == 0;
}

static int blame(const Step *step, Error *err)
{
    return step->line ? error_wrap(err, "line %d", step->line) : error_wrap(err, "%s", step->title);
}

/* What a FROM or a COPY --from names, or null for any other step. Only the ARGs before the first FROM apply to it. */
static int read_reference(const Builder *builder, const Step *step, char **reference, Error *err)
{
    const char *word = step->kind == STEP_FROM ? step->words.items[0] : step->from;

    if (word && !(*reference = scope_expand(&builder->workshop.global, word, err)))
        return -1;
    if (word && !**reference)
        return error_set(err, ERROR_INVALID, "%.80s is empty: only an ARG before the first FROM can be used here",
                         word);
    return 0;
}

static Part *find_earlier(Builder *builder, const Part *own, const Step *step, const char *reference)
{
    uint64_t number;

    if (step->from && text_to_number(reference, RECIPE_STAGES_MAX, &number))
        return builder->parts + number < own ? builder->parts + number : NULL;
    for (Part *part = builder->parts; part < own; part++) {
        if (is_named(part->first, reference))
            return part;
    }
    return NULL;
}

static int mark_needs(Builder *builder, const Part *part, const Step *step, Error *err)
{
    const Recipe *recipe = &builder->workshop.order->recipe;
    AUTO(free) char *reference = NULL;

    if (read_reference(builder, step, &reference, err) < 0)
        return -1;

    Part *earlier = reference ? find_earlier(builder, part, step, reference) : NULL;

    if (earlier)
        earlier->is_needed = true;
    for (const Step *later = part->first; !earlier && step->from && later < recipe->steps + recipe->count; later++) {
        if (is_named(later, reference) || text_consists_of(reference, TEXT_DIGITS))
            return error_set(err, ERROR_INVALID, "no stage before this one is \"%.80s\"", reference);
    }
    return 0;
}

static int divide(Builder *builder, Error *err)
{
    const BuildOrder *order = builder->workshop.order;

    for (const Step *step = order->recipe.steps; step < order->recipe.steps + order->recipe.count; step++) {
        if (step->kind == STEP_FROM && builder->count > 0 && order->stage &&
            is_named(builder->parts[builder->count - 1].first, order->stage))
            break;
        if (step->kind == STEP_FROM)
            builder->parts[builder->count++].first = step;
        if (builder->count > 0)
            builder->parts[builder->count - 1].end = step + 1;
        else if (build_check(builder->workshop.build, err) < 0 || scope_apply(&builder->workshop.global, step, err) < 0)
            return blame(step, err);
    }
    return builder->count > 0 ? 0 : error_set(err, ERROR_INVALID, "there is nothing to start from");
}

static void find_origin(Builder *builder)
{
    Error ignored;

    for (const Part *part = &builder->parts[builder->count - 1]; part;) {
        AUTO(free) char *reference = scope_expand(&builder->workshop.global, part->first->words.items[0], &ignored);

        part = reference ? find_earlier(builder, part, part->first, reference) : NULL;
        if (!part && (!reference || reference_parse(reference, &builder->origin, &ignored) < 0))
            builder->origin = (ImageReference){0};
    }
}

static int plan(Builder *builder, Error *err)
{
    if (divide(builder, err) < 0)
        return -1;
    find_origin(builder);
    builder->parts[builder->count - 1].is_needed = true;
    for (size_t i = builder->count; i-- > 0;) {
        const Part *part = &builder->parts[i];

        for (const Step *step = part->first; part->is_needed && step < part->end; step++) {
            if (mark_needs(builder, part, step, err) < 0)
                return blame(step, err);
        }
    }
    return 0;
}

static int pull(Builder *builder, const Step *step, const char *reference, Image *image, Error *err)
{
    Build *build = builder->workshop.build;
    const BuildOrder *order = builder->workshop.order;
    ImageReference parsed;
    bool logs_in =
        reference_parse(reference, &parsed, err) == 0 && text_equal(parsed.registry, builder->origin.registry);
    Pull wanted = {reference, logs_in ? order->username : NULL, logs_in ? order->password : NULL, PULLS_KEPT_FOR};
    Progress progress = build_as_progress(build);

    if (image_pull(build_caller(build), &wanted, &progress, image, err) == 0)
        return 0;
    if (!step->fallback || build_check(build, &(Error){0}) < 0)
        return -1;
    build_log(build, BUILD_WARNING, "Using the template \"%s\" instead: %s", step->fallback, err->message);
    return image_of_template(build_caller(build), step->fallback, image, err);
}

/* As in `-t nginx` with "FROM nginx". Were that the template, each build would pile on the one before. */
static bool is_own_target(const Builder *builder, const char *reference)
{
    const char *target = build_record(builder->workshop.build)->template;

    return text_equal(reference, target) || text_equal(text_after(target, reference), ":" DEFAULT_TAG);
}

static int find_image(Builder *builder, const Step *step, const char *reference, Image *image, Error *err)
{
    const Caller *caller = build_caller(builder->workshop.build);
    Progress progress = build_as_progress(builder->workshop.build);

    if (step->base != BASE_TEMPLATE_ONLY && text_equal(reference, "scratch")) {
        image->config = json_object();
        return image_stack(caller, NULL, NULL, 0, &progress, &image->root, err);
    }
    if (step->base == BASE_ANY && is_own_target(builder, reference) && !text_equal(reference, BASE_TEMPLATE))
        return pull(builder, step, reference, image, err);
    if (step->base != BASE_IMAGE && image_of_template(caller, reference, image, err) == 0) {
        build_log(builder->workshop.build, BUILD_INFO, "Using the template %s", reference);
        return 0;
    }
    if (step->base == BASE_TEMPLATE_ONLY ||
        (step->base == BASE_ANY && err->kind != ERROR_NOT_FOUND && err->kind != ERROR_INVALID))
        return -1;
    return pull(builder, step, reference, image, err);
}

static int open_image(Builder *builder, const Step *step, const char *reference, Stage *stage, Error *err)
{
    AUTO_IMAGE Image image = {0};

    if (find_image(builder, step, reference, &image, err) < 0)
        return -1;
    if (step->drops_workdir)
        json_object_del(image.config, "workdir");
    return stage_open(&builder->workshop, stage, &image.root, image.config, err);
}

static int check_platform(const Builder *builder, const Step *step, Error *err)
{
    AUTO(free) char *own = text_printf("linux/%s", ARCH.debian_name);
    AUTO(free) char *wanted = scope_expand(&builder->workshop.global, step->platform ? step->platform : own, err);
    const char *variant = wanted ? text_after(wanted, own) : NULL;

    if (!wanted || (variant && (!*variant || *variant == '/')))
        return wanted ? 0 : -1;
    return error_set(err, ERROR_INVALID, "this machine can run only %s, and not \"%.80s\"", own, wanted);
}

static int take_step(Builder *builder, Part *part, const Step *step, Error *err)
{
    Workshop *workshop = &builder->workshop;
    AUTO(free) char *reference = NULL;
    AUTO_STAGE Stage outside = {0};

    if (build_check(workshop->build, err) < 0 || read_reference(builder, step, &reference, err) < 0 ||
        check_platform(builder, step, err) < 0)
        return -1;
    if (!reference)
        return stage_take_step(workshop, &part->stage, step, NULL, err);

    const Part *earlier = find_earlier(builder, part, step, reference);

    if (step->kind == STEP_FROM)
        return earlier ? stage_continue(workshop, &part->stage, &earlier->stage, err)
                       : open_image(builder, step, reference, &part->stage, err);
    if (!earlier && open_image(builder, step, reference, &outside, err) < 0)
        return -1;
    return stage_take_step(workshop, &part->stage, step, earlier ? &earlier->stage : &outside, err);
}

static int build_part(Builder *builder, Part *part, Error *err)
{
    Build *build = builder->workshop.build;
    int last = builder->parts[builder->count - 1].end[-1].number;

    for (const Step *step = part->first; part->is_needed && step < part->end; step++) {
        build_set_step(build, step->number);
        if (step->number > 0)
            build_log(build, BUILD_INFO, "[%d/%d] %s", step->number, last, step->title);
        else
            build_log(build, BUILD_INFO, "%s", step->title);
        if (step->note)
            build_log(build, BUILD_WARNING, "line %d: %s", step->line, step->note);
        if (take_step(builder, part, step, err) < 0)
            return blame(step, err);
    }
    return 0;
}

/* A new command does not inherit the old one's check. */
static void choose_start(json_t *config, const Scope *scope, json_t *given)
{
    json_t *command = json_object_get(given, "command"), *inherited = json_object_get(config, "start");
    AUTO(json_decref)
    json_t *start = inherited && !command && !scope->sets_command ? json_deep_copy(inherited) : json_object();
    AUTO(json_decref) json_t *own = scope_start_command(scope);

    if (own)
        json_object_set(start, "command", own);
    json_object_update(start, given);
    if (text_equal(json_string_value(command), ""))
        json_object_del(start, "command");
    json_object_set(config, "start", start);
    if (!start_is_wanted(config))
        json_object_del(config, "start");
}

static json_t *config_of(const BuildOrder *order, const Scope *scope)
{
    const struct {
        const char *name;
        uint32_t value;
    } sizes[] = {
        {"vcpu", order->size.vcpus}, {"memory_mib", order->size.memory_mib}, {"disk_mib", order->size.disk_mib}};
    json_t *config = json_deep_copy(scope->config);

    FOR_EACH (size, sizes) {
        if (size->value && !json_object_get(config, "resources"))
            json_set(config, "resources", json_object());
        if (size->value)
            json_set(json_object_get(config, "resources"), size->name, json_integer(size->value));
    }
    if (order->network_policy)
        json_object_set(config, CONFIG_NETWORK_POLICY, order->network_policy);
    choose_start(config, scope, order->start);
    return config;
}

int build_finish(Build *build, const Publication *publication, const Artifact *image, const json_t *config, Error *err)
{
    const Caller *caller = build_caller(build);
    AUTO_RECORD(template_record) TemplateRecord record = {0};
    AUTO_SOURCE Source source = {0};

    if (template_check_config(caller->control, config, err) < 0 ||
        source_of_image(caller->control, publication->is_system ? &(Id){0} : &caller->tenant, &image->id, config,
                        (MachineSize){0}, &source, err) < 0 ||
        build_reserve(build, source.shape.size.memory_mib, err) < 0 || build_check(build, err) < 0)
        return -1;
    build_log(build, BUILD_INFO, "Taking the template's snapshot");

    AUTO(snapshot_unref) Snapshot *snapshot = source_boot(caller->control, &source, build, err);

    if (!snapshot || build_check(build, err) < 0 ||
        template_publish(caller, publication, image, config, &record, err) < 0)
        return -1;
    build_set_release(build, &record.digest);
    build_log(build, BUILD_INFO, "%s:%s is sha256:%s", record.name, record.tag, record.digest.text);
    return 0;
}

static Publication publication_of(const BuildOrder *order, const char *target)
{
    return (Publication){.target = target, .is_system = order->is_system, .description = order->description};
}

static char *other_target(const BuildOrder *order, size_t i)
{
    return text_printf("%.*s:%s", (int)strcspn(order->template, ":"), order->template, order->tags.items[i]);
}

static int publish(Build *build, const BuildOrder *order, const Artifact *image, const json_t *config, Error *err)
{
    Publication publication = publication_of(order, order->template);

    if (build_finish(build, &publication, image, config, err) < 0)
        return -1;
    for (size_t i = 0; i < order->tags.count; i++) {
        AUTO_RECORD(template_record) TemplateRecord record = {0};
        AUTO(free) char *target = other_target(order, i);

        publication.target = target;
        if (template_publish(build_caller(build), &publication, image, config, &record, err) < 0)
            return -1;
    }
    return 0;
}

static void warn_of_unused_arguments(Build *build, const BuildOrder *order)
{
    AUTO(json_decref) json_t *unused = json_copy(order->arguments);
    const json_t *value;
    const char *name;

    for (const Step *step = order->recipe.steps; step < order->recipe.steps + order->recipe.count; step++) {
        for (size_t i = 0; step->kind == STEP_ARG && i < step->words.count; i++)
            json_object_deln(unused, step->words.items[i], strcspn(step->words.items[i], "="));
    }
    json_object_foreach (unused, name, value) {
        if (!text_after(name, "TARGET") && !text_after(name, "BUILD"))
            build_log(build, BUILD_WARNING, "No ARG is named %s, so its value is not used", name);
    }
}

/* Gives the config. */
static json_t *make_image(Builder *builder, Artifact *image, Error *err)
{
    if (plan(builder, err) < 0)
        return NULL;
    for (size_t i = 0; i < builder->count; i++) {
        if (build_part(builder, &builder->parts[i], err) < 0)
            return NULL;
    }

    const Stage *last = &builder->parts[builder->count - 1].stage;

    build_set_step(builder->workshop.build, BUILD_STEP_FINISH);
    return stage_save(&builder->workshop, last, image, err) < 0 ? NULL
                                                                : config_of(builder->workshop.order, &last->scope);
}

static int run(Build *build, void *context, Error *err)
{
    const BuildOrder *order = context;
    AUTO(free) Builder *builder = allocate(sizeof *builder);
    AUTO_ARTIFACT Artifact image = {0};

    builder->workshop =
        (Workshop){build, order, .global = scope_global(&order->recipe, order->arguments, ARCH.debian_name)};
    warn_of_unused_arguments(build, order);

    AUTO(json_decref) json_t *config = make_image(builder, &image, err);

    workshop_close(&builder->workshop);
    for (size_t i = 0; i < builder->count; i++)
        stage_free(&builder->parts[i].stage);
    return config ? publish(build, order, &image, config, err) : -1;
}

static int check_targets(const Caller *caller, const BuildOrder *order, Error *err)
{
    Publication publication = publication_of(order, order->template);

    if (order->tags.count > TAGS_MAX)
        return error_set(err, ERROR_INVALID, "a build can move at most %d tags", TAGS_MAX);
    for (size_t i = 0; i < order->tags.count; i++) {
        AUTO(free) char *target = other_target(order, i);
        Publication other = publication_of(order, target);

        if (template_check_publication(caller, &other, err) < 0)
            return -1;
    }
    return template_check_publication(caller, &publication, err);
}

static int check_stage(const BuildOrder *order, Error *err)
{
    for (size_t i = 0; order->stage && i < order->recipe.count; i++) {
        if (is_named(&order->recipe.steps[i], order->stage))
            return 0;
    }
    return order->stage
               ? error_field(err, ERROR_INVALID, "target", "the Dockerfile has no stage \"%.80s\"", order->stage)
               : 0;
}

static int normalize_policy(const Caller *caller, json_t **policy, Error *err)
{
    AUTO(json_decref) json_t *given = TAKE(*policy);

    return given && !(*policy = egress_check_policy(caller, given, err)) ? -1 : 0;
}

static int check_order(const Caller *caller, BuildOrder *order, Error *err)
{
    AUTO(json_decref) json_t *start = json_copy(order->start);
    MachineSize size = order->size;

    if (text_equal(json_get_text(start, "command"), ""))
        json_object_del(start, "command");
    if (check_targets(caller, order, err) < 0 || check_stage(order, err) < 0 || start_check(start, err) < 0 ||
        check_size(caller->control, &size, err) < 0 || normalize_policy(caller, &order->steps_policy, err) < 0 ||
        normalize_policy(caller, &order->network_policy, err) < 0)
        return -1;
    return check_env(order->arguments, false, err) < 0 ? error_wrap(err, "the build's arguments") : 0;
}

static void free_order(void *order)
{
    build_order_free(order);
}

int builder_submit(const Caller *caller, BuildOrder *order, BuildRecord *record, Error *err)
{
    BuildWork work = {run, free_order, order};

    if (check_order(caller, order, err) < 0) {
        build_order_free(order);
        return -1;
    }
    if (id_is_set(&record->id))
        return build_start(caller, record, &work, err);
    record->kind = BUILD_DOCKERFILE;
    record->template = text_printf("%s%s", order->template, strchr(order->template, ':') ? "" : ":" DEFAULT_TAG);
    return build_submit(caller, record, &work, err);
}
