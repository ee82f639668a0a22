/*
 * What a template is built from: a list of steps. A Dockerfile is parsed into one, and a front with a format of its own
 * fills one in. Nothing in this folder does I/O.
 *
 * Texts are as they were written, since what their variables stand for is known only while building (expand.h).
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    RECIPE_STEPS_MAX = 1024,
    STEP_WORDS_MAX = 1024,
    RECIPE_STAGES_MAX = 64,
    DOCKERFILE_SIZE_MAX = 1024 * 1024,
};

/* With what its words are. */
typedef enum {
    STEP_FROM,       /* what to start from */
    STEP_RUN,        /* as its form says */
    STEP_COPY,       /* the sources, then the destination */
    STEP_ADD,        /* the same */
    STEP_ENV,        /* names and values in turn */
    STEP_ARG,        /* each NAME or NAME=DEFAULT */
    STEP_WORKDIR,    /* the path */
    STEP_USER,       /* USER[:GROUP] */
    STEP_SHELL,      /* the arguments */
    STEP_CMD,        /* as its form says */
    STEP_ENTRYPOINT, /* the same */
    STEP_NOTHING,    /* none: it has only a note */
} StepKind;

typedef enum {
    FORM_SHELL,     /* one word, for the stage's shell */
    FORM_ARGUMENTS, /* a program and its arguments */
    FORM_PROGRAM,   /* one word: a script that begins with "#!" */
} CommandForm;

/* What a FROM may mean. */
typedef enum {
    BASE_ANY, /* the first there is of an earlier stage, "scratch", a template and an image */
    BASE_IMAGE,
    BASE_TEMPLATE_ONLY,
} BaseKind;

typedef struct {
    char *name, *text;
    bool expands;
} Document;

typedef struct {
    StepKind kind;
    int line;         /* or 0, if it is from no file */
    int number;       /* by which the log and a failure name it */
    char *title;      /* one line */
    const char *note; /* static: what of it is skipped, or null */
    Strings words;
    bool is_forced;  /* from here on, nothing is taken from the cache */
    char *directory; /* instead of "/", while there is no WORKDIR */

    BaseKind base;
    char *stage, *platform; /* FROM's AS, in lower case, and --platform */
    const char *fallback;   /* static: a template to use if the image cannot be pulled */
    bool drops_workdir;     /* the image's */

    CommandForm form;
    char *user; /* RUN as this one, and not the stage's */

    char *from, *owner, *mode; /* COPY's --from, --chown and --chmod */
    Document *documents;       /* sources too */
    size_t document_count;
    size_t context; /* which of the build's archives has the sources */
} Step;

/* Starts zeroed. */
typedef struct {
    Step *steps;
    size_t count;
    char escape; /* 0 is the backslash */
} Recipe;

#define AUTO_RECIPE __attribute__((cleanup(recipe_free)))

void recipe_free(Recipe *recipe);
/* The step is valid until the next is added. */
PRINTF(4) Step *recipe_add(Recipe *recipe, StepKind kind, int number, const char *title, ...);

/* Every error begins with "line N: ", but for those about the whole file. */
int dockerfile_parse(Bytes text, Recipe *recipe, Error *err);
