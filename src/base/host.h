/* Facts about the machine that Berth runs on. */
#pragma once

#include "base/id.h"

/* In MiB; 0 if the kernel does not say. */
uint64_t host_memory_total(void);
uint64_t host_memory_available(void);

/* The processor's maker, model and a digest of its features: all that a guest on KVM has come to depend on. */
Id host_processor(void);
