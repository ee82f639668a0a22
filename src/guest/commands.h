/* The requests about processes. */
#pragma once

#include "guest/server.h"

Handler handle_attach, handle_input, handle_resize, handle_signal, handle_process, handle_process_find, handle_detach,
    handle_process_list;
