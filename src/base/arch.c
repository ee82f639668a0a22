#include "base/arch.h"

#include "base/wait.h"

#if defined(__x86_64__)

const Arch ARCH = {
    .name = "x86_64",
    .debian_name = "amd64",
    .kernel_package = "linux-image-cloud-amd64",
    .qemu_package = "qemu-system-x86",
    .qemu_program = "qemu-system-x86_64",
    .loader_directory = "lib64",
    .loader = "ld-linux-x86-64.so.2",
    .qemu_firmware = (const char *const[]){"seabios/bios-microvm.bin", "qemu/pvh.bin", "qemu/linuxboot_dma.bin",
                                           "qemu/kvmvapic.bin", NULL},
    /* Without the old interrupt controller and timer, an emulated guest can hang while it calibrates its clock. */
    .qemu_machine = "microvm,acpi=on,pic=on,pit=on,rtc=on,isa-serial=on",
    /*
     * x86-64-v2, which current binaries assume. Wider vectors are slower to emulate than to do without. OpenBLAS takes
     * this model for an Opteron, and uses 3DNow! without asking. Without a timer that always runs (ARAT), the kernel
     * ticks 250 times a second even while it is idle.
     */
    .emulated_cpu = "qemu64,-svm,+ssse3,+sse4.1,+sse4.2,+popcnt,+aes,+pclmulqdq,+rdrand,+3dnow,+arat",
    .kernel_arguments = "console=ttyS0 i8042.noaux i8042.nomux i8042.dumbkbd swiotlb=noforce",
    .firecracker_sha256 = "382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6",
    .cpu_identity = (const char *const[]){"vendor_id", "cpu family", "model", NULL},
    .cpu_features = "flags",
    .virtualization_features = (const char *const[]){"vmx", "svm", NULL},
};

static uint64_t read_timer(void)
{
    return __builtin_ia32_rdtsc();
}

#else
#error "Berth runs on x86-64 only"
#endif

enum {
    MEASURE_FOR = 50,
    SAMPLES = 16,
};

typedef struct {
    uint64_t ticks;
    int64_t nanoseconds;
} Sample;

/* Of several readings of both clocks, the one that was least disturbed. */
static Sample sample(void)
{
    uint64_t shortest = UINT64_MAX;
    Sample best = {0};

    for (int i = 0; i < SAMPLES; i++) {
        Sample now = {.ticks = read_timer()};

        now.nanoseconds = clock_monotonic_ns();

        uint64_t took = read_timer() - now.ticks;

        if (took < shortest) {
            shortest = took;
            best = now;
        }
    }
    return best;
}

uint64_t arch_measure_timer_khz(void)
{
    Sample first = sample();
    Error ignored;

    wait_pause(MEASURE_FOR, WAIT_FOREVER, &ignored);

    Sample last = sample();

    return (uint64_t)((double)(last.ticks - first.ticks) * 1e6 / (double)(last.nanoseconds - first.nanoseconds));
}
