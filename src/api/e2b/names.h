/* E2B's names for templates and snapshots. A template's id is its name, and the tag "default" is the native "latest".
 */
#pragma once

#include "api/e2b/request.h"

#define E2B_DEFAULT_TAG "default"

/* Takes [TEAM/]NAME[:TAG], and gives NAME for the default tag, else NAME:TAG. The caller frees it. */
char *e2b_native_reference(const char *reference);

/* The name in a native reference. */
json_t *e2b_template_id(const char *native);

/* What to create a sandbox from: a template if there is one of that name, else a snapshot. The caller frees it. */
char *e2b_resolve_source(const Caller *caller, const char *reference, Error *err);

/* The environment variables by which a program knows that it is in an E2B sandbox, and in which. */
void e2b_add_variables(const SandboxRecord *record, json_t *env);
