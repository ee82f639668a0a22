/* What a build has changed in the image, as a layer. */
#pragma once

#include "guest/server.h"

Handler handle_mark, handle_export;

/* True for what is there only because the agent made it. */
bool export_would_lack(const char *path);
