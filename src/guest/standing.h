/*
 * Standing watches: each has a name that the host gave it, and queues its changes until they are asked for. No
 * connection holds one, so it misses nothing while the host is away or the sandbox is being restored.
 */
#pragma once

#include "guest/server.h"

Handler handle_watch_open, handle_watch_read, handle_watch_close;
