/*
 * What one agent has made, which is all that it may name. The key reaches everything of the tenant's, so these lists
 * are what keeps an agent from a sandbox with a wider policy, and from the memory in another's snapshot. Any thread may
 * call.
 */
#pragma once

#include "base/thread.h"
#include "cli/client/client.h"

typedef struct {
    const char *noun, *plural;
    uint32_t max;
    Strings ids;
    size_t promised; /* to calls that are making them */
} Shelf;

typedef struct {
    json_t *creation; /* the operator's request for a sandbox, with the label; never changed */
    Id label;         /* in the metadata of every sandbox, so that those are found whose making was cut short */

    pthread_mutex_t lock; /* for the shelves */
    Shelf sandboxes, snapshots;

    pthread_mutex_t default_lock; /* held while it is made, and taken before the other */
    Id default_sandbox;
} Holdings;

#define AUTO_HOLDINGS __attribute__((cleanup(holdings_free)))

/* Takes the request. */
void holdings_init(Holdings *holdings, json_t *creation, uint32_t sandboxes_max, uint32_t snapshots_max);
void holdings_free(Holdings *holdings);

/* A null name is the default sandbox, which is made if there is none. */
int holdings_find_sandbox(Holdings *holdings, Client *client, const char *name, Id *id, Error *err);
int holdings_find_snapshot(Holdings *holdings, const char *name, Id *id, Error *err);

int holdings_create(Holdings *holdings, Client *client, Id *id, Error *err);
/* Appends a line for each copy: its id, or why it failed. */
int holdings_fork(Holdings *holdings, Client *client, const Id *parent, size_t count, Buffer *lines, Error *err);
int holdings_snapshot(Holdings *holdings, Client *client, const Id *sandbox, Id *id, Error *err);
/* A sandbox or a snapshot. */
int holdings_delete(Holdings *holdings, Client *client, const char *name, Error *err);

void holdings_describe(Holdings *holdings, Buffer *lines);
/* The server finishes the deletes by itself, so this does not wait for them. */
int holdings_delete_all(Holdings *holdings, Client *client, Error *err);
