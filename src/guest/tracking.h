/* A standing record of which files changed and when, for clients that ask now and then instead of holding a watch. */
#pragma once

#include "guest/server.h"

Handler handle_track, handle_changed;
