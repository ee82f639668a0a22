/*
 * The drivers. Nothing outside this folder knows which VMM runs.
 *
 * The keeper asks a driver for a command line, and starts that in the jail. The server then steers the VMM through its
 * control socket. Once a guest has run the VMM may be compromised, so its replies are bounded like any other input.
 */
#pragma once

#include "base/layout.h"
#include "base/wait.h"

/* What a VMM finds in its jail. */
#define JAIL_PROGRAMS "/" DIR_VMM
#define JAIL_FILES "/vm"
#define JAIL_FILE(name) JAIL_FILES "/" name
#define JAIL_RUN "/run"
#define JAIL_SOCKET_NAME "control"

typedef struct {
    uint32_t vcpus, memory_mib, disk_mib;
} MachineSize;

/* In one second, reads and writes together. 0 is no limit. */
typedef struct {
    int64_t bytes, requests;
} DiskRate;

typedef struct Vmm Vmm;

typedef struct {
    const Vmm *vmm;
    MachineSize size;
    bool restores; /* from FILE_MEMORY and FILE_STATE; otherwise it boots */
} VmmPlan;

/* The VMM's files in /proc, which only root could open. */
typedef struct {
    int maps, pagemap, memory;
} VmmMemory;

/* A connection to the control socket, for one thread. */
typedef struct {
    int fd;
    Wait wait;
    bool is_introduced;
    Buffer unread;
} VmmControl;

#define AUTO_VMM_CONTROL __attribute__((cleanup(vmm_control_close)))

void vmm_control_close(VmmControl *control);

struct Vmm {
    const char *name;      /* as --vmm says it */
    const char *full_name; /* with the accelerator; a runtime's id starts with this */
    bool uses_kvm;
    uint32_t overhead_mib; /* the memory that it needs beside the guest's */
    bool exposes_memory;   /* its capture reads VmmMemory */

    void (*command)(const VmmPlan *plan, Strings *argv);
    /* The guest runs once this succeeds, and not before it is called. */
    int (*start)(VmmControl *control, const VmmPlan *plan, Error *err);
    /* After the start, for the private disk. It replaces a limit that came with a snapshot. */
    int (*limit_disk)(VmmControl *control, DiskRate rate, Error *err);
    /* Both succeed if the guest is in that state already. */
    int (*pause)(VmmControl *control, Error *err);
    int (*resume)(VmmControl *control, Error *err);
    /*
     * With the guest paused: writes FILE_NEW_STATE, and brings FILE_NEW_MEMORY, which is open as `new_memory`, up to
     * date with every page that has changed since the start.
     */
    int (*capture)(VmmControl *control, const VmmPlan *plan, const VmmMemory *memory, int new_memory, Error *err);
    /* With the guest paused: the VMM's own snapshot of all memory, as fast as it can. The benchmark compares with it.
     */
    int (*save_whole)(VmmControl *control, Error *err);
};

extern const Vmm VMM_FIRECRACKER, VMM_QEMU_KVM, VMM_QEMU_TCG;

#define EMULATION_WARNING "guests are emulated, which is slow and is not a security boundary: run no hostile code here"

/* Null if the id names none. */
const Vmm *vmm_of_runtime(const char *runtime_id);

/* What both drivers tell the kernel. A panic or a reboot ends the VMM. */
#define KERNEL_ARGUMENTS "quiet panic=-1 oops=panic"
