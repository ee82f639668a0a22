/* The user's terminal, while a command in a sandbox has it. Where there is none, all of this does nothing. */
#pragma once

#include <termios.h>

#include "base/json.h"

typedef struct {
    bool is_raw;
    struct termios saved;
    int resizes; /* readable after the window has changed, or -1 */
} Terminal;

#define TERMINAL_NONE ((Terminal){.resizes = -1})
#define AUTO_TERMINAL __attribute__((cleanup(terminal_give_back)))

/* Every key, Ctrl-C too, becomes input. */
int terminal_take(Terminal *terminal, Error *err);
void terminal_give_back(Terminal *terminal);

void terminal_clear_resizes(const Terminal *terminal);
/* Its "cols" and "rows". */
json_t *terminal_size(void);
