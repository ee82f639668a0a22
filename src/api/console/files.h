/* The table that console/embed.py generates. An entry with no path ends it, and is all of it in a build with no
 * console. */
#pragma once

#include "base/buffer.h"

typedef struct {
    const char *path, *content_type;
    const char *etag; /* with its quotes */
    Bytes (*content)(void);
} ConsoleFile;

extern const ConsoleFile CONSOLE_FILES[];
