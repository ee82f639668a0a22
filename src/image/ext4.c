#include "image/ext4.h"

#include <fts.h>
#include <sys/stat.h>

#include "base/process.h"
#include "base/text.h"

/* Spelled out, so that the result does not depend on the host's mke2fs.conf. */
#define FEATURES \
    "none,sparse_super,large_file,huge_file,filetype,dir_index,dir_nlink,ext_attr,extent,flex_bg,extra_isize"

enum {
    BLOCK_SIZE = 4096,
    INODE_SIZE = 256,
    SPARE_INODES = 1024,
    SPARE_BYTES = 16 * 1024 * 1024,
};

DEFINE_AUTO(FTS, fts_close)

static int measure_tree(const char *tree, uint64_t *bytes, uint64_t *inodes, Error *err)
{
    AUTO(fts_close) FTS *walk = fts_open((char *[]){(char *)tree, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);

    if (!walk)
        return error_system(err, "measure %s", tree);
    for (const FTSENT *entry; (entry = fts_read(walk));) {
        if (entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS || entry->fts_info == FTS_DNR)
            return error_errnum(err, entry->fts_errno, "measure %s", entry->fts_path);
        *bytes += roundup((uint64_t)entry->fts_statp->st_size, BLOCK_SIZE) + 2 * (uint64_t)INODE_SIZE;
        *inodes += 1;
    }
    return 0;
}

static int make(const char *label, const char *path, uint64_t bytes, const char *const *options, Error *err)
{
    AUTO_STRINGS Strings argv = {0};
    AUTO_BUFFER Buffer output = {0};

    STRINGS_ADD(&argv, "mke2fs", "-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-L", label);
    strings_add_all(&argv, options);
    strings_add(&argv, path);
    strings_printf(&argv, "%juk", (uintmax_t)(bytes / KIB));
    return program_run(&(Program){.argv = (const char *const *)argv.items, .output = &output}, err);
}

int ext4_from_tree(const char *tree, const char *label, const char *path, Error *err)
{
    uint64_t bytes = SPARE_BYTES, inodes = SPARE_INODES;

    if (measure_tree(tree, &bytes, &inodes, err) < 0)
        return -1;

    AUTO(free) char *inode_count = text_printf("%ju", (uintmax_t)inodes);

    return make(label, path, bytes + bytes / 16, ARGV("-O", FEATURES, "-m", "0", "-N", inode_count, "-d", tree), err);
}

/* With meta_bg it can grow without bound, and with checksums the new groups need not be written until they are used. */
int ext4_blank(const char *label, const char *path, Error *err)
{
    static const char features[] = FEATURES ",has_journal,meta_bg,metadata_csum";

    return make(
        label, path, BLANK_DISK_MIB * MIB,
        ARGV("-O", features, "-m", "2", "-i", "8192", "-J", "size=16", "-E", "lazy_journal_init=1,lazy_itable_init=1"),
        err);
}
