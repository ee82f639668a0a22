/* What lets a client of any front repeat a request, or go on with a list. */
#pragma once

#include "control/control.h"

/* A key belongs to one tenant and one route. `content` is all that the request says, in a canonical form. */
int request_key_make(const Caller *caller, const char *method, const char *route, const char *key, Bytes content,
                     RequestKey *result, Error *err);

/* A cursor names the last item seen. It only ever narrows the caller's own list, so it is not signed. */
char *page_cursor(int64_t created_at, const Id *id);
bool page_read_cursor(const char *cursor, Page *page);
