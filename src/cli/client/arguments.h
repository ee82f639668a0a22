/* From what the user typed to parts of requests. Options that are absent leave the request alone. */
#pragma once

#include "base/id.h"
#include "base/json.h"
#include "cli/command.h"

extern const Option CPUS_OPTION, MEMORY_OPTION, DISK_OPTION, ENV_OPTION, METADATA_OPTION, FROM_DISK_OPTION;

#define SIZE_OPTIONS &CPUS_OPTION, &MEMORY_OPTION, &DISK_OPTION

/* With or without "sbx_". */
int argument_sandbox(const char *text, Id *id, Error *err);
/* Escaped for a URL. The caller frees it. */
char *argument_for_url(const char *text);
/* Null if it is not UTF-8, which is all that JSON can carry. */
json_t *argument_json(const char *text, Error *err);

int put_argument(json_t *request, const char *field, const char *text, Error *err);
int put_text(json_t *request, const char *field, const Invocation *invocation, const Option *option, Error *err);
int put_flag(json_t *request, const char *field, const Invocation *invocation, const Option *option, Error *err);
int put_duration(json_t *request, const char *field, const Invocation *invocation, const Option *option, Error *err);
int put_resources(json_t *request, const Invocation *invocation, Error *err);
int put_env(json_t *request, const Invocation *invocation, Error *err);
int put_metadata(json_t *request, const Invocation *invocation, Error *err);

/* Adds a parameter, named as the option is, for each of its values. */
void put_query(Buffer *query, const Invocation *invocation, const Option *option);

/* An id that the server gave, checked so that it can go into a URL or onto a terminal. */
int answer_id(const json_t *answer, const char *field, Id *id, Error *err);
int print_answer_id(const json_t *answer, const char *field, Error *err);
