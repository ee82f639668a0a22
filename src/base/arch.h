/* All that depends on the processor's architecture. */
#pragma once

#include "base/core.h"

typedef struct {
    const char *name; /* as uname and Firecracker's releases say it */
    const char *debian_name;
    const char *kernel_package, *qemu_package, *qemu_program;
    const char *loader_directory, *loader;
    const char *const *qemu_firmware;
    const char *qemu_machine, *emulated_cpu;
    const char *kernel_arguments;
    const char *firecracker_sha256;
    const char *const *cpu_identity, *cpu_features; /* keys in /proc/cpuinfo */
    const char *const *virtualization_features;     /* any of them lets KVM use the processor */
} Arch;

extern const Arch ARCH;

/* The rate of the counter that an emulated guest keeps time by. It takes a moment to measure. */
uint64_t arch_measure_timer_khz(void);
