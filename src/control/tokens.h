/*
 * A sandbox's token opens that sandbox alone, to a client that has no API key. It is derived from the sandbox's id and
 * names it: so none is stored, it lasts as long as the sandbox, a fork has its own, and checking one takes no search.
 */
#pragma once

#include "control/control.h"

#define PURPOSE_ENVD "envd" /* E2B's access token */

/* A token for one purpose is no use for another. */
Id sandbox_token(const Control *control, const Id *sandbox, const char *purpose);
/* Gives the sandbox that the token is for, which may be gone. */
int sandbox_token_check(const Control *control, const char *token, const char *purpose, Id *sandbox, Error *err);

/* For a request that has proved its right to the sandbox in some other way than by a key. */
int sandbox_find_owner(Control *control, const Id *sandbox, Caller *owner, Error *err);

/*
 * Tries every sandbox's token, for a proof that does not say whose it is. Anybody can ask for that, so each asker gets
 * a small share of one processor, and all together a larger one; past it they fail with ERROR_BUSY. Gives 1, or 0 if no
 * token fits.
 */
int sandbox_token_search(Control *control, uint64_t asker, const char *purpose,
                         bool (*fits)(void *context, const Id *token), void *context, Id *sandbox, Error *err);
