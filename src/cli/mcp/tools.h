/*
 * The tools that an agent sees. No argument reaches a request for a sandbox: the template, the size and the network
 * policy are the operator's alone. Calls may run side by side, each with a client of its own.
 */
#pragma once

#include "cli/mcp/holdings.h"

/* Fixed before the first call, but for the holdings. */
typedef struct {
    Holdings *holdings;
    const char *user; /* or null */
    int64_t timeout;  /* the longest that a command may take */
    uint32_t output_max;
} Toolbox;

typedef struct Tool Tool;

/* Null if there is none. */
const Tool *tool_find(const char *name);
/* Their definitions, as the protocol lists them. */
json_t *tools_json(void);
/* What a model should know before it uses them. */
json_t *tools_instructions(const Toolbox *toolbox);

/* Appends the answer, which is UTF-8. The arguments are an object. */
int tool_call(const Tool *tool, const Toolbox *toolbox, Client *client, json_t *arguments, int cancel_fd, Buffer *text,
              Error *err);
