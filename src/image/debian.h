/* Directory trees from Debian's packages, by mmdebstrap, which checks their signatures. It needs root. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* The files of a package and of all that it depends on. No script of theirs runs. `mirror` may be null. */
int debian_extract(const char *package, const char *mirror, const char *tree, Error *err);

/*
 * A small system with apt and these comma-separated packages. The tar archive at `files`, unless that is null, is
 * unpacked in it, and then the script at that path runs there.
 */
int debian_install(const char *packages, const char *files, const char *script, const char *mirror, const char *tree,
                   Error *err);

/* Appends "NAME VERSION" for each package that debian_install, or else debian_extract, would take today. */
int debian_survey(const char *packages, bool installs, const char *mirror, Strings *versions, Error *err);
