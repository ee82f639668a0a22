/* Prints JSON as a table for people, or as it is for programs. No text that it prints can drive a terminal. */
#pragma once

#include "base/json.h"
#include "cli/command.h"

extern const Option JSON_OPTION, QUIET_OPTION;

#define LISTING_OPTIONS &JSON_OPTION, &QUIET_OPTION

/* A zeroed column ends a list of them. The first is the one that names an item. */
typedef struct {
    const char *title;
    const char *field;                               /* dots lead into objects */
    void (*show)(Buffer *cell, const json_t *value); /* or null, to show it as it is */
} ListingColumn;

void show_bytes(Buffer *cell, const json_t *value);
void show_mib(Buffer *cell, const json_t *value);
void show_pairs(Buffer *cell, const json_t *value);
void show_time(Buffer *cell, const json_t *value);

/* These take the JSON. A null one stands for the failure that `err` holds already. */
int listing_print(const Invocation *invocation, const ListingColumn *columns, json_t *items, Error *err);
int listing_print_one(const Invocation *invocation, const ListingColumn *fields, json_t *item, Error *err);

/* With control characters, and bytes that are not UTF-8, written as \xNN. The caller frees it. */
char *text_for_terminal(const char *text);
