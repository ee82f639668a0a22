/* Runs a command with no input, and tells what it wrote and how it ended. A lost connection loses no output. */
#pragma once

#include "cli/client/client.h"

/* `spec` is the API's request for a process session. The command is killed once `cancel_fd` is readable. */
int transcribe(Client *client, const Id *sandbox, const json_t *spec, size_t output_max, int cancel_fd, Buffer *text,
               Error *err);
