/* Facts about the machine that Berth runs on. */
#pragma once

#include "base/error.h"
#include "base/id.h"

/* In MiB; 0 if the kernel does not say. */
uint64_t host_memory_total(void);
uint64_t host_memory_available(void);
/* Has both heed the limit of a cgroup, such as a container's. Takes its directory, before there are threads. */
void host_bound_memory(int cgroup);

/* The processor's maker and model, then its features: what a guest on KVM comes to depend on. The caller frees it. */
char *host_describe_processor(void);
/* A digest of that. */
Id host_processor(void);
/* Fails unless this processor is the same model as the one described, and has all its features. */
int host_check_processor(const char *description, Error *err);
