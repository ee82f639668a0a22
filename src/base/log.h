/* One line per event, on standard error. Any thread may log; control characters in a message become spaces. */
#pragma once

#include "base/core.h"

/* A service's lines carry the time and a level. A command's lines start with its name. Set before threads start. */
void log_as_service(void);
void log_as_command(const char *name);

PRINTF(1) void log_info(const char *format, ...);
PRINTF(1) void log_warning(const char *format, ...);
PRINTF(1) void log_error(const char *format, ...);
