/* Single files into and out of archives, by libarchive. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Decompresses one stream, in whichever format it is. */
int archive_decompress(Bytes compressed, size_t limit, Buffer *plain, Error *err);

/* The file with that base name in a tar archive, which may be compressed. */
int archive_extract(Bytes archive, const char *name, size_t limit, Buffer *contents, Error *err);

typedef struct {
    const char *path;
    mode_t mode; /* with the type */
    Bytes contents;
} ArchiveMember;

/* Writes the kind of cpio archive that a kernel unpacks. Equal members give equal bytes. */
int archive_write_initramfs(const char *path, const ArchiveMember *members, size_t count, Error *err);

/* Writes a plain tar of a directory's files, with links followed. */
int archive_write_tar(const char *directory, int fd, Error *err);
