/*
 * A backup is a tar archive in zstd, of plain files and directories of the data directory. Its first member gives the
 * format's version. Its last has the SHA-256 of all between, so one that is damaged or cut short is never restored.
 * Owners are not stored, since they follow from the paths (base/layout.h).
 */
#pragma once

#include <archive.h>
#include <archive_entry.h>
#include <openssl/evp.h>

#include "base/digest.h"

#define MEMBER_VERSION "berth-backup"
#define MEMBER_CHECKSUM "berth-backup.sha256"
#define BACKUP_VERSION "1"

DEFINE_AUTO(struct archive, archive_free)
DEFINE_AUTO(struct archive_entry, archive_entry_free)

/* What a backup has of the data directory's top. The state is last, since it makes a directory look set up. */
extern const char *const BACKUP_ROOTS[];

typedef struct Checksum Checksum;

Checksum *checksum_new(void);
void checksum_free(Checksum *checksum);
DEFINE_AUTO(Checksum, checksum_free)

void checksum_add_member(Checksum *checksum, struct archive_entry *member);
/* Of the last member, in pieces of any size, and without its holes. */
void checksum_add_data(Checksum *checksum, uint64_t offset, Bytes data);
DigestText checksum_finish(Checksum *checksum);

/* Writes the working directory, but for the paths in `left_out`. */
int backup_write(int fd, const Strings *left_out, Error *err);
/* Into an empty directory, which is of no use if this fails. */
int backup_read(int fd, int directory, Error *err);
