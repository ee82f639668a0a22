#include "dockerfile/recipe.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

enum {
    TITLE_MAX = 200,
};

static void step_free(Step *step)
{
    char *texts[] = {step->title, step->directory, step->stage, step->platform,
                     step->user,  step->from,      step->owner, step->mode};

    FOR_EACH (text, texts)
        free(*text);
    for (size_t i = 0; i < step->document_count; i++) {
        free(step->documents[i].name);
        free(step->documents[i].text);
    }
    free(step->documents);
    strings_free(&step->words);
}

void recipe_free(Recipe *recipe)
{
    for (size_t i = 0; i < recipe->count; i++)
        step_free(&recipe->steps[i]);
    free(recipe->steps);
    *recipe = (Recipe){0};
}

/* Continued lines are indented, which on one line is only noise. */
static void squeeze(char *text)
{
    char *out = text;

    text_flatten(text);
    for (const char *c = text; *c; c++) {
        if (*c != ' ' || c[1] != ' ')
            *out++ = *c;
    }
    *out = '\0';
}

Step *recipe_add(Recipe *recipe, StepKind kind, int number, const char *title, ...)
{
    char text[4 * TITLE_MAX];
    va_list arguments;
    int length = TITLE_MAX;

    va_start(arguments, title);
    (void)vsnprintf(text, sizeof text, title, arguments);
    va_end(arguments);
    squeeze(text);

    bool is_cut = strlen(text) > TITLE_MAX;

    while (is_cut && length > 0 && (text[length] & 0xc0) == 0x80)
        length--;
    recipe->steps = reallocate(recipe->steps, recipe->count + 1, sizeof *recipe->steps);
    recipe->steps[recipe->count] =
        (Step){.kind = kind, .number = number, .title = text_printf("%.*s%s", length, text, is_cut ? "..." : "")};
    return &recipe->steps[recipe->count++];
}
