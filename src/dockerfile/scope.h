/* What the instructions of a stage have set so far: its variables, and the config that its template would have. */
#pragma once

#include "base/json.h"
#include "dockerfile/recipe.h"

typedef struct Scope Scope;

struct Scope {
    const Scope *global; /* the ARGs before the first FROM; null in that scope itself */
    const json_t *given; /* values for ARGs, which it borrows */
    char escape;
    json_t *config; /* user, workdir, env, shell, cmd and entrypoint; any other members pass through */
    json_t *arguments;
    bool sets_cmd;     /* in this stage */
    bool sets_command; /* a CMD or an ENTRYPOINT, in this stage or one that it continues */
};

#define AUTO_SCOPE __attribute__((cleanup(scope_free)))

/* The global scope, which knows the platform: `architecture` is Docker's name for it. */
Scope scope_global(const Recipe *recipe, const json_t *given, const char *architecture);
/* These copy what they start from. */
Scope scope_of_image(const Scope *global, const json_t *config);
Scope scope_of_stage(const Scope *earlier);
void scope_free(Scope *scope);

/* For every kind of step. Those that set nothing, such as RUN, do nothing. */
int scope_apply(Scope *scope, const Step *step, Error *err);

const char *scope_directory(const Scope *scope, const Step *step);

/* The caller owns what these give. */
char *scope_expand(const Scope *scope, const char *word, Error *err);
/* ARGs and ENV, as a RUN sees them. */
json_t *scope_variables(const Scope *scope);
/* From the working directory. A slash at the end stays, and "." gets one. */
char *scope_path(const Scope *scope, const Step *step, const char *path);
/* The arguments of a RUN, a CMD or an ENTRYPOINT. */
json_t *scope_command(const Scope *scope, const Step *step);
/* ENTRYPOINT and CMD together, if the recipe has set either and they are not empty. Else null. */
json_t *scope_start_command(const Scope *scope);
