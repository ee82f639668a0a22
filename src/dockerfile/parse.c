/* Each instruction's own grammar. All that can be found wrong without building is, before anything runs. */
#include <ctype.h>
#include <strings.h>

#include "base/json.h"
#include "base/text.h"
#include "dockerfile/expand.h"
#include "dockerfile/lines.h"

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

typedef struct {
    Lines lines;
    Recipe *recipe;
    Step *step;
    const char *name;
    const char *rest; /* of the instruction */
    Strings stages;
} Parser;

static char *next_word(Parser *parser)
{
    return word_take(&parser->rest, parser->lines.escape);
}

static void take_words(Parser *parser, Strings *words)
{
    for (char *word; (word = next_word(parser)); free(word))
        strings_add(words, word);
}

/* Gives 1 if the rest is a list in JSON. What only looks like one is for the shell. */
static int take_list(Parser *parser, Error *err)
{
    AUTO(json_decref) json_t *list = *parser->rest == '[' ? json_parse_request(bytes_of_text(parser->rest), err) : NULL;
    const json_t *item;
    size_t i;

    json_array_foreach (list, i, item) {
        if (!json_is_string(item))
            return error_set(err, ERROR_INVALID, "the list of %s may hold only strings", parser->name);
        strings_add(&parser->step->words, json_string_value(item));
    }
    return list != NULL;
}

static int check_words(const Parser *parser, Error *err)
{
    const Strings *words = &parser->step->words;

    for (size_t i = 0; i < words->count; i++) {
        if (expand_check(words->items[i], parser->lines.escape, err) < 0)
            return -1;
    }
    return 0;
}

static int name_stage(Parser *parser, char *name, Error *err)
{
    for (char *c = name; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    if (!strchr(TEXT_LOWER, *name) || !text_consists_of(name, TEXT_LOWER TEXT_DIGITS "._-"))
        return error_set(err, ERROR_INVALID, "\"%.80s\" cannot name a stage", name);
    if (strings_contain(&parser->stages, name))
        return error_set(err, ERROR_INVALID, "there is already a stage \"%.80s\"", name);
    parser->step->stage = text_duplicate(name);
    return 0;
}

static int parse_from(Parser *parser, Error *err)
{
    AUTO_STRINGS Strings words = {0};

    take_words(parser, &words);
    if (words.count != 1 && (words.count != 3 || strcasecmp(words.items[1], "as") != 0))
        return error_set(err, ERROR_INVALID, "FROM takes IMAGE, or IMAGE AS NAME");
    if (words.count == 3 && name_stage(parser, words.items[2], err) < 0)
        return -1;
    if (parser->stages.count == RECIPE_STAGES_MAX)
        return error_set(err, ERROR_INVALID, "there can be at most %d stages", RECIPE_STAGES_MAX);
    strings_add(&parser->stages, parser->step->stage ? parser->step->stage : "");
    strings_add(&parser->step->words, words.items[0]);
    return check_words(parser, err);
}

static int parse_command(Parser *parser, Error *err)
{
    int is_list = take_list(parser, err);

    parser->step->form = is_list ? FORM_ARGUMENTS : FORM_SHELL;
    if (is_list == 0)
        strings_add(&parser->step->words, parser->rest);
    return MIN(is_list, 0);
}

static void set_script(Step *step, const char *script)
{
    strings_free(&step->words);
    strings_add(&step->words, script);
    step->form = text_after(script, "#!") ? FORM_PROGRAM : FORM_SHELL;
}

/* A here-document by itself is the script. Otherwise the shell gets the line with its documents, and reads them. */
static int take_script(Parser *parser, Error *err)
{
    AUTO_BUFFER Buffer script = {0};
    bool has_documents = false;

    buffer_printf(&script, "%s\n", parser->rest);
    for (bool is_first = true; *parser->rest; is_first = false) {
        AUTO(free) char *word = word_take(&parser->rest, '\\');
        HereDocument here;
        int found = lines_take_document(&parser->lines, word ? word : "", &parser->rest, &here, err);

        if (found < 0)
            return -1;
        if (found == 0)
            continue;
        has_documents = true;
        if (is_first && !*parser->rest) {
            script.size = 0;
            here.raw = bytes_of_text(here.document.text);
        }
        buffer_append(&script, here.raw.data, here.raw.size);
        free(here.document.name);
        free(here.document.text);
    }
    if (has_documents)
        set_script(parser->step, buffer_text(&script));
    return 0;
}

static int parse_run(Parser *parser, Error *err)
{
    if (parse_command(parser, err) < 0)
        return -1;
    if (parser->step->form == FORM_SHELL)
        return take_script(parser, err);
    return parser->step->words.count > 0 ? 0 : error_set(err, ERROR_INVALID, "RUN needs a command");
}

static int take_sources(Parser *parser, Error *err)
{
    Step *step = parser->step;

    for (;;) {
        AUTO(free) char *word = next_word(parser);
        HereDocument here;
        int found = word ? lines_take_document(&parser->lines, word, &parser->rest, &here, err) : 0;

        if (!word || found < 0)
            return found;
        if (found == 0) {
            strings_add(&step->words, word);
            continue;
        }
        step->documents = reallocate(step->documents, step->document_count + 1, sizeof *step->documents);
        step->documents[step->document_count++] = here.document;
        if (!*parser->rest)
            return error_set(err, ERROR_INVALID, "a here-document cannot be the destination");
    }
}

static int parse_copy(Parser *parser, Error *err)
{
    const Step *step = parser->step;
    int is_list = take_list(parser, err);

    if (is_list < 0 || (!is_list && take_sources(parser, err) < 0))
        return -1;
    if (step->words.count + step->document_count < 2)
        return error_set(err, ERROR_INVALID, "%s needs a source and a destination", parser->name);
    for (size_t i = 0; i + 1 < step->words.count; i++) {
        if (strstr(step->words.items[i], "://") || text_after(step->words.items[i], "git@"))
            return error_set(err, ERROR_INVALID, "%s of a URL is not supported: fetch it with RUN", parser->name);
    }
    return is_list ? 0 : check_words(parser, err);
}

static int parse_env(Parser *parser, Error *err)
{
    Strings *pairs = &parser->step->words;
    const char *whole = parser->rest;
    AUTO(free) char *first = next_word(parser);
    AUTO_STRINGS Strings words = {0};

    if (!strchr(first, '=')) {
        if (!*parser->rest)
            return error_set(err, ERROR_INVALID, "ENV takes NAME=VALUE, or a name and its value");
        STRINGS_ADD(pairs, first, parser->rest + strspn(parser->rest, BLANKS));
        return check_words(parser, err);
    }
    parser->rest = whole;
    take_words(parser, &words);
    for (size_t i = 0; i < words.count; i++) {
        char *equals = strchr(words.items[i], '=');

        if (!equals || equals == words.items[i])
            return error_set(err, ERROR_INVALID, "\"%.80s\" is not of the form NAME=VALUE", words.items[i]);
        *equals = '\0';
        STRINGS_ADD(pairs, words.items[i], equals + 1);
    }
    return check_words(parser, err);
}

static int parse_arg(Parser *parser, Error *err)
{
    Strings *words = &parser->step->words;

    take_words(parser, words);
    for (size_t i = 0; i < words->count; i++) {
        if (*words->items[i] == '=')
            return error_set(err, ERROR_INVALID, "ARG takes NAME or NAME=DEFAULT");
    }
    return check_words(parser, err);
}

static int parse_text(Parser *parser, Error *err)
{
    strings_add(&parser->step->words, parser->rest);
    return check_words(parser, err);
}

static int parse_shell(Parser *parser, Error *err)
{
    if (take_list(parser, err) > 0 && parser->step->words.count > 0)
        return 0;
    return error_set(err, ERROR_INVALID, "SHELL takes a list in JSON, such as [\"/bin/bash\", \"-c\"]");
}

typedef struct {
    const char *name;
    StepKind kind;
    int (*parse)(Parser *parser, Error *err);
    const char *note;
} Instruction;

static const Instruction INSTRUCTIONS[] = {
    {"FROM", STEP_FROM, parse_from, NULL},
    {"RUN", STEP_RUN, parse_run, NULL},
    {"COPY", STEP_COPY, parse_copy, NULL},
    {"ADD", STEP_ADD, parse_copy, NULL},
    {"ENV", STEP_ENV, parse_env, NULL},
    {"ARG", STEP_ARG, parse_arg, NULL},
    {"WORKDIR", STEP_WORKDIR, parse_text, NULL},
    {"USER", STEP_USER, parse_text, NULL},
    {"SHELL", STEP_SHELL, parse_shell, NULL},
    {"CMD", STEP_CMD, parse_command, NULL},
    {"ENTRYPOINT", STEP_ENTRYPOINT, parse_command, NULL},
    {"EXPOSE", STEP_NOTHING, NULL, "EXPOSE is skipped: any port of a sandbox can be reached through the API"},
    {"HEALTHCHECK", STEP_NOTHING, NULL, "HEALTHCHECK is skipped: give the build a ready check (--ready)"},
    {"LABEL", STEP_NOTHING, NULL, "LABEL is skipped: templates have no labels"},
    {"MAINTAINER", STEP_NOTHING, NULL, "MAINTAINER is skipped: templates have no labels"},
    {"STOPSIGNAL", STEP_NOTHING, NULL, "STOPSIGNAL is skipped: a sandbox stops as a whole machine"},
    {"VOLUME", STEP_NOTHING, NULL, "VOLUME is skipped: all of a sandbox's disk is its own"},
};

/* Where the flag's value goes, if it is one that has a place. */
static char **place_of(Step *step, const char *name)
{
    bool copies = step->kind == STEP_COPY || step->kind == STEP_ADD;

    if (step->kind == STEP_FROM && text_equal(name, "platform"))
        return &step->platform;
    if (step->kind == STEP_COPY && text_equal(name, "from"))
        return &step->from;
    if (copies && text_equal(name, "chown"))
        return &step->owner;
    return copies && text_equal(name, "chmod") ? &step->mode : NULL;
}

static int take_flag(Parser *parser, char *flag, Error *err)
{
    Step *step = parser->step;
    char *value = flag;
    const char *name = strsep(&value, "=");
    char **place = place_of(step, name);
    bool runs = step->kind == STEP_RUN;

    if (place && (*place || !value || !*value))
        return error_set(err, ERROR_INVALID, "give --%s once, as --%s=VALUE", name, name);
    if (place)
        return expand_check(*place = text_duplicate(value), parser->lines.escape, err);
    if (runs && text_equal(name, "mount") && value && strstr(value, "type=cache")) {
        step->note = "--mount=type=cache is skipped: what the command keeps there stays in the image";
        return 0;
    }
    if (runs && text_equal(name, "mount") && value && (strstr(value, "type=secret") || strstr(value, "type=ssh")))
        return error_set(err, ERROR_INVALID,
                         "RUN --mount of a secret is not supported: the build's network policy "
                         "can add one to requests instead");
    /* These ask for what happens anyway. */
    if ((runs && text_equal(name, "network") && text_equal(value, "default")) ||
        ((step->kind == STEP_COPY || step->kind == STEP_ADD) && text_equal(name, "link")))
        return 0;
    return error_set(err, ERROR_INVALID, "%s --%.40s%s%.80s is not supported", parser->name, name, value ? "=" : "",
                     value ? value : "");
}

static int take_flags(Parser *parser, Error *err)
{
    while (text_after(parser->rest += strspn(parser->rest, BLANKS), "--")) {
        AUTO(free) char *word = next_word(parser);

        if (text_equal(word, "--"))
            break;
        if (take_flag(parser, word + 2, err) < 0)
            return -1;
    }
    parser->rest += strspn(parser->rest, BLANKS);
    return *parser->rest ? 0 : error_set(err, ERROR_INVALID, "%s needs an argument", parser->name);
}

static const Instruction *find_instruction(const char *name, int length, Error *err)
{
    FOR_EACH (instruction, INSTRUCTIONS) {
        if (strncasecmp(instruction->name, name, (size_t)length) == 0 && !instruction->name[length])
            return instruction;
    }
    if (length == strlen("ONBUILD") && strncasecmp(name, "ONBUILD", (size_t)length) == 0)
        error_set(err, ERROR_INVALID, "ONBUILD is not supported");
    else
        error_set(err, ERROR_INVALID, "\"%.*s\" is not an instruction", MIN(length, 80), name);
    return NULL;
}

static int parse_instruction(Parser *parser, const char *text, int line, Error *err)
{
    Recipe *recipe = parser->recipe;
    int length = (int)strcspn(text, BLANKS);
    const Instruction *instruction = find_instruction(text, length, err);

    if (!instruction)
        return -1;
    if (strstr(text, REPLACEMENT_CHARACTER))
        return error_set(err, ERROR_INVALID, "this is not UTF-8");
    if (recipe->count == RECIPE_STEPS_MAX)
        return error_set(err, ERROR_INVALID, "there can be at most %d instructions", RECIPE_STEPS_MAX);
    if (parser->stages.count == 0 && instruction->kind != STEP_FROM && instruction->kind != STEP_ARG)
        return error_set(err, ERROR_INVALID, "only ARG can come before the first FROM");
    parser->name = instruction->name;
    parser->rest = text + length;
    parser->step = recipe_add(recipe, instruction->kind, (int)recipe->count + 1, "%s%s", parser->name, parser->rest);
    parser->step->line = line;
    parser->step->note = instruction->note;
    if (!instruction->parse)
        return 0;
    if (take_flags(parser, err) < 0 || instruction->parse(parser, err) < 0)
        return -1;
    if (parser->step->words.count + parser->step->document_count > STEP_WORDS_MAX)
        return error_set(err, ERROR_INVALID, "an instruction can have at most %d words", STEP_WORDS_MAX);
    return 0;
}

static int parse_all(Parser *parser, Error *err)
{
    for (;;) {
        AUTO_BUFFER Buffer text = {0};
        int line = lines_next_instruction(&parser->lines, &text);
        const char *instruction = text_trim(buffer_text(&text));

        if (line == 0)
            return parser->stages.count > 0 ? 0 : error_set(err, ERROR_INVALID, "the Dockerfile has no FROM");
        if (*instruction && parse_instruction(parser, instruction, line, err) < 0)
            return error_wrap(err, "line %d", line);
    }
}

int dockerfile_parse(Bytes text, Recipe *recipe, Error *err)
{
    Parser parser = {.recipe = recipe};
    int result = lines_open(&parser.lines, text, err) < 0 ? -1 : parse_all(&parser, err);

    recipe->escape = parser.lines.escape;
    lines_free(&parser.lines);
    strings_free(&parser.stages);
    return result;
}
