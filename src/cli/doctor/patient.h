/* The sandboxes that the proofs are made on. The doctor's server deletes them when the doctor goes, however it goes. */
#pragma once

#include "cli/client/client.h"

/* It may reach nothing. */
int patient_create(Client *client, Id *sandbox, Error *err);
int patient_fork(Client *client, const Id *parent, Id children[2], Error *err);
/* Such as "suspend". */
int patient_act(Client *client, const Id *sandbox, const char *verb, Error *err);
/* Takes the policy. */
int patient_set_policy(Client *client, const Id *sandbox, json_t *policy, Error *err);

/* Gives what a script for bash wrote to either stream, trimmed, however it ended. The caller frees it. */
char *patient_run(Client *client, const Id *sandbox, const char *script, Error *err);

/* Captures it, and looks for each text in its memory and on its disk. The server is in the working directory. */
int patient_search(Client *client, const Id *sandbox, const char *const *texts, bool *found, Error *err);
