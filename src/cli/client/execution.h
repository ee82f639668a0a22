/*
 * Runs a command in a sandbox as if it ran here: our standard streams are its own, and its exit status is ours.
 *
 * The WebSocket is replaced whenever it is lost. Output goes on after the last frame that was written out. One piece of
 * input is under way at a time, and is sent again with its offset until it is acknowledged. So nothing is lost or
 * repeated in either direction, and a command that does not read holds its input back.
 */
#pragma once

#include "cli/client/client.h"

/*
 * `spec` is the API's request: for a terminal session if it has a "size", and otherwise for a process session. Gives
 * the exit status. An interrupt is passed on to the command, which is killed if it does not end, or if we give up.
 */
int execute(Client *client, const Id *sandbox, const json_t *spec, Error *err);
