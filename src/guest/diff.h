/* How the root file system differs from the template. The agent says, because the host never looks inside a guest's
 * disk. */
#pragma once

#include "guest/server.h"

Handler handle_diff;
