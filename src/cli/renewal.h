/*
 * How a server that is running comes to use what setup has fetched. Setup connects to its monitor, and lends it the
 * lock on the scratch directory by waiting. The monitor answers with its runtime. If that is a new one it restarts the
 * server, behind a port that stays open, and hangs up when the old server has gone.
 */
#pragma once

#include "cli/choice.h"

#define FILE_RENEWAL_SOCKET "renewal"

/* Gives a socket that only root can connect to. The caller holds the server's lock. */
int renewal_listen(Error *err);
/* Brings the runtime up to date, with the same VMM, and tells the connection. True if it has changed. */
bool renewal_answer(int connection, const Choice *choice, Id *runtime);

/* Gives 1 and the server's runtime, or 0 if there is no server. Fails if there is one that cannot be asked. */
int renewal_ask(Id *runtime, Error *err);
