/* The requests that stream a file's contents, of any size, with the rights of their user. */
#pragma once

#include "guest/server.h"

/* A file that replaces another has this in front of its name for an instant. Watches leave it out. */
#define DRAFT_PREFIX ".berth-draft-"

Handler handle_read, handle_write;
