/* A directory as a build's context. */
#pragma once

#include "base/error.h"
#include "dockerfile/paths.h"

/* Gives a descriptor of a nameless tar archive of all in it that is not ignored. Links stay links. */
int context_pack(const char *directory, const Ignore *ignore, Error *err);
