/* A Dockerfile, with its variables expanded as a build would. The same text is also read as a .dockerignore. */
#include "base/text.h"
#include "dockerfile/expand.h"
#include "dockerfile/paths.h"
#include "dockerfile/scope.h"
#include "fuzz.h"

static void expand_step(const Scope *scope, const Step *step)
{
    Error err;

    if (step->kind == STEP_RUN)
        json_decref(scope_command(scope, step));
    for (size_t i = 0; (step->kind == STEP_COPY || step->kind == STEP_ADD) && i < step->words.count; i++) {
        AUTO(free) char *word = scope_expand(scope, step->words.items[i], &err);
        AUTO(free) char *path = word ? scope_path(scope, step, word) : NULL;

        REQUIRE(!path || (path[0] == '/' && !strstr(path, "/../")));
    }
    for (size_t i = 0; i < step->document_count; i++) {
        AUTO(json_decref) json_t *variables = scope_variables(scope);

        free(expand_document(step->documents[i].text, variables, &err));
    }
}

static void follow(const Recipe *recipe)
{
    AUTO(json_decref) json_t *given = json_pack("{ss}", "GIVEN", "a b/c"), *config = json_object();
    AUTO_SCOPE Scope global = scope_global(recipe, given, "amd64"), stage = {0};
    Scope *scope = &global;
    Error err;

    for (const Step *step = recipe->steps; step < recipe->steps + recipe->count; step++) {
        REQUIRE(step->line > 0 && !strchr(step->title, '\n'));
        if (step->kind == STEP_FROM) {
            scope_free(&stage);
            stage = scope_of_image(&global, config);
            scope = &stage;
        }
        if (scope_apply(scope, step, &err) < 0)
            return;
        expand_step(scope, step);
    }
    json_decref(scope_start_command(scope));
}

static void check_as_plain_text(const char *text)
{
    AUTO(json_decref) json_t *variables = json_object();
    AUTO(free) char *quoted = expand_quote(text, false), *tidy = tidy_path(text), *twice = tidy_path(tidy);
    AUTO(free) char *expanded = expand_word(quoted, variables, 0, &(Error){0});
    AUTO_IGNORE Ignore ignore = {0};

    REQUIRE(text_equal(expanded, text));
    REQUIRE(text_equal(tidy, twice) && !text_after(tidy, "../") && tidy[0] != '/');
    ignore_parse(&ignore, text);
    ignore_matches(&ignore, "src/a/b.c");
    ignore_may_keep_below(&ignore, "src");
}

void fuzz(Bytes input)
{
    AUTO(free) char *text = text_of(input);
    AUTO_RECIPE Recipe recipe = {0};
    Error err;

    if (dockerfile_parse(input, &recipe, &err) == 0)
        follow(&recipe);
    else
        REQUIRE(err.kind != ERROR_INTERNAL);
    check_as_plain_text(text);
}
