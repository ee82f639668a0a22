#pragma once

#include "base/error.h"

/* Landlock, where the kernel has it, and a list of the system calls that remain. Before the first thread starts. */
int confine(Error *err);
