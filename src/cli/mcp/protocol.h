/*
 * The Model Context Protocol on standard input and output: JSON-RPC, a message on each line. It speaks both the
 * revisions that open with `initialize` and the one in which each request names its own.
 *
 * One thread reads, and answers all that takes no time. Each call of a tool has a thread of its own, so that forks can
 * be used side by side, and a long command can be cancelled.
 */
#pragma once

#include "cli/mcp/tools.h"

typedef struct Conversation Conversation;

/* Borrows both. The client only tells where the server is. */
Conversation *conversation_new(const Toolbox *toolbox, const Client *client);
/* Until the input ends or an interrupt comes. Calls that are under way then are cancelled, and not waited for. */
int conversation_run(Conversation *conversation, Error *err);
/* Waits for those, and frees it. True if there were any. */
bool conversation_finish(Conversation *conversation);
