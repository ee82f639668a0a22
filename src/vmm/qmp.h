/* QEMU's control protocol: lines of JSON. */
#pragma once

#include "base/json.h"
#include "vmm/vmm.h"

/* Runs a command and waits for its result. Takes `arguments`, which may be null. */
int qmp_execute(VmmControl *control, const char *command, json_t *arguments, Error *err);
/* Until the event that says that a migration has ended. */
int qmp_await_migration(VmmControl *control, Error *err);
