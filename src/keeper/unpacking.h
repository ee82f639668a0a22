/*
 * The unpacker's jail.
 *
 * It is a fresh run of this program, so that nothing of the monitor's memory or environment can end up in an image. It
 * is alone in its PID, mount, network, IPC and UTS namespaces, with an empty root, a user of its own, no capabilities,
 * and limits on memory, processor time and the size of files. It may make only the system calls that work on memory and
 * on the descriptors that it is sent.
 *
 * A warden outside kills it when the server hangs up, and keeps the socket open until it is dead.
 */
#pragma once

#include "keeper/cgroup.h"

#define UNPACKER_NAME "berth-unpacker"

/* Becomes the warden, in a child of the monitor. */
_Noreturn void unpacking_run(const Cgroups *cgroups, int server, uint64_t file_size_max);

/* For main, when the program is run under UNPACKER_NAME. */
_Noreturn void unpacking_main(void);
