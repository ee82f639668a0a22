/* Builds a file into the program, and defines a function that returns it. The build supplies the search path. */
#pragma once

#include "base/buffer.h"
#include "embedded.h"

#define EMBED(name, path)                                                                                \
    __asm__(".pushsection .rodata\n" #name "_start: .incbin \"" path "\"\n" #name "_end:\n.popsection"); \
    extern const char name##_start[] __attribute__((visibility("hidden")));                              \
    extern const char name##_end[] __attribute__((visibility("hidden")));                                \
    static Bytes name(void)                                                                              \
    {                                                                                                    \
        return (Bytes){name##_start, (uintptr_t)name##_end - (uintptr_t)name##_start};                   \
    }
