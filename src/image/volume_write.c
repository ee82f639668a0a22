/* The whole tree is known in advance, so it is numbered and measured first, and then written once, from front to back.
 */
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "image/volume.h"

/* An overlay cannot index its lower file system unless that has a UUID. Any will do. */
#define UUID "berth-root-image"
#define TIME_MAX (INT32_MAX + ((int64_t)EXT4_EPOCH_MASK << 32))

enum {
    INODE_SIZE = 256,
    GROUP_BLOCKS = 8 * CONTENT_BLOCK,
    GROUP_TABLE_BLOCKS_MAX = GROUP_BLOCKS * INODE_SIZE / CONTENT_BLOCK,
    SPARE_BLOCKS = 256,
    RUNS_PER_INDEX_BLOCK = 128, /* one holds 340, but is split when it is full */
    RUNS_IN_INODE = 3,
    COPY_BLOCKS = 256,
    NANOSECONDS_MAX = 999999999,
};

typedef struct {
    ext2_filsys fs;
    int fd;
    const Progress *progress;
    Inode **inodes; /* in the order of their numbers */
    size_t count;
    uint64_t data_blocks, other_blocks, copied_blocks;
    blk64_t next_block;
    char *piece;
} Writer;

/* The inode that is being written. */
typedef struct {
    struct ext2_inode_large stored;
    ext2_extent_handle_t extents;
} Slot;

static void slot_free(Slot *slot)
{
    ext2fs_extent_free(slot->extents);
}

static uint8_t type_of(mode_t mode)
{
    static const uint8_t types[] = {
        [S_IFREG >> 12] = EXT2_FT_REG_FILE, [S_IFDIR >> 12] = EXT2_FT_DIR,    [S_IFLNK >> 12] = EXT2_FT_SYMLINK,
        [S_IFCHR >> 12] = EXT2_FT_CHRDEV,   [S_IFBLK >> 12] = EXT2_FT_BLKDEV, [S_IFIFO >> 12] = EXT2_FT_FIFO,
        [S_IFSOCK >> 12] = EXT2_FT_SOCK,    [S_IFMT >> 12] = EXT2_FT_UNKNOWN,
    };

    return types[(mode & S_IFMT) >> 12];
}

/* The last record of a block reaches to its end. */
static void end_block(Buffer *blocks, size_t last)
{
    size_t rest = roundup(blocks->size, CONTENT_BLOCK) - blocks->size;

    memset(buffer_reserve(blocks, rest + 1), 0, rest);
    blocks->size += rest;
    ((struct ext2_dir_entry_2 *)(blocks->data + last))->rec_len = (uint16_t)(blocks->size - last);
}

static void add_record(Buffer *blocks, size_t *last, const char *name, const Inode *inode)
{
    size_t length = strlen(name), size = (length + EXT2_DIR_ENTRY_HEADER_LEN + 3) / 4 * 4;

    if (blocks->size % CONTENT_BLOCK + size > CONTENT_BLOCK)
        end_block(blocks, *last);

    struct ext2_dir_entry_2 *record = memset(buffer_reserve(blocks, sizeof *record), 0, sizeof *record);

    *record = (struct ext2_dir_entry_2){inode->number, (uint16_t)size, (uint8_t)length, type_of(inode->mode), ""};
    memcpy(record->name, name, length);
    *last = blocks->size;
    blocks->size += size;
}

static void list_directory(const Inode *directory, Buffer *blocks)
{
    size_t last = 0;

    add_record(blocks, &last, ".", directory);
    add_record(blocks, &last, "..", directory->parent);
    for (size_t i = 0; i < directory->entry_count; i++)
        add_record(blocks, &last, directory->entries[i]->name, directory->entries[i]->inode);
    end_block(blocks, last);
}

static bool fits_in_inode(const char *target)
{
    return strlen(target) < sizeof(((struct ext2_inode *)NULL)->i_block);
}

static void enlist(Writer *writer, Inode *inode)
{
    size_t runs = inode->content.run_count + content_blocks(&inode->content) / (GROUP_BLOCKS / 2);

    inode->number = writer->count ? (uint32_t)(EXT2_GOOD_OLD_FIRST_INO + writer->count - 1) : EXT2_ROOT_INO;
    writer->inodes[writer->count++] = inode;
    writer->data_blocks += content_blocks(&inode->content);
    writer->other_blocks += (runs > RUNS_IN_INODE ? runs / RUNS_PER_INDEX_BLOCK + 1 : 0) + (inode->attributes != NULL) +
                            (inode->target && !fits_in_inode(inode->target));
}

static int plan(Writer *writer, Tree *tree, Error *err)
{
    enlist(writer, tree->root);
    tree->root->links = 1;
    for (size_t next = 0; next < writer->count; next++) {
        Inode *directory = writer->inodes[next];
        AUTO_BUFFER Buffer blocks = {0};

        if (!S_ISDIR(directory->mode))
            continue;
        directory->links++;
        for (size_t i = 0; i < directory->entry_count; i++) {
            Inode *inode = directory->entries[i]->inode;

            directory->links += S_ISDIR(inode->mode);
            if (inode->links++ == 0)
                enlist(writer, inode);
            if (inode->links > EXT2_LINK_MAX)
                return error_set(err, ERROR_TOO_LARGE, "a file has more than %d hard links", EXT2_LINK_MAX);
        }
        list_directory(directory, &blocks);
        writer->other_blocks += blocks.size / CONTENT_BLOCK;
    }
    return 0;
}

/* What is spare stays a hole. It covers each group's own blocks, and a last group that is dropped for being too small.
 */
static uint64_t count_blocks(const Writer *writer)
{
    uint64_t tables = howmany(writer->count * INODE_SIZE, CONTENT_BLOCK);
    uint64_t blocks = writer->data_blocks + writer->other_blocks + tables;

    return blocks + blocks / 256 + tables / 16 + MIN(tables, GROUP_TABLE_BLOCKS_MAX) + SPARE_BLOCKS;
}

static int format(Writer *writer, const VolumeFile *file, ext2_filsys *made, Error *err)
{
    uint64_t blocks = count_blocks(writer);
    struct ext2_super_block wanted = {
        .s_rev_level = EXT2_DYNAMIC_REV,
        .s_log_block_size = 2,
        .s_blocks_count = (uint32_t)blocks,
        /* libext2fs rounds each group's share down to a multiple of eight. */
        .s_inodes_count =
            (uint32_t)(writer->count + 2 * (size_t)EXT2_GOOD_OLD_FIRST_INO + 8 * (blocks / SPARE_BLOCKS / 8)),
        .s_inode_size = INODE_SIZE,
        .s_log_groups_per_flex = 4,
        .s_feature_compat = EXT2_FEATURE_COMPAT_EXT_ATTR | EXT4_FEATURE_COMPAT_SPARSE_SUPER2,
        .s_feature_incompat =
            EXT2_FEATURE_INCOMPAT_FILETYPE | EXT3_FEATURE_INCOMPAT_EXTENTS | EXT4_FEATURE_INCOMPAT_FLEX_BG,
        .s_feature_ro_compat = EXT2_FEATURE_RO_COMPAT_SPARSE_SUPER | EXT2_FEATURE_RO_COMPAT_LARGE_FILE |
                               EXT4_FEATURE_RO_COMPAT_HUGE_FILE | EXT4_FEATURE_RO_COMPAT_DIR_NLINK |
                               EXT4_FEATURE_RO_COMPAT_EXTRA_ISIZE,
    };

    if (blocks > MIN(file->size_max / CONTENT_BLOCK, UINT32_MAX))
        return error_set(err, ERROR_TOO_LARGE, "the image would be larger than %s", size_text(file->size_max).text);
    if (ftruncate(file->fd, (off_t)(blocks * CONTENT_BLOCK)) < 0)
        return error_system(err, "size the image");
    if (volume_check(ext2fs_initialize(volume_name(file->fd).text, EXT2_FLAG_64BITS, &wanted, unixfd_io_manager, made),
                     err) < 0)
        return -1;

    ext2_filsys fs = writer->fs = *made;

    fs->now = fs->super->s_mkfs_time = fs->super->s_lastcheck = 1;
    fs->super->s_max_mnt_count = -1;
    memcpy(fs->super->s_uuid, UUID, sizeof fs->super->s_uuid);
    memcpy(fs->super->s_volume_name, file->label, MIN(strlen(file->label), sizeof fs->super->s_volume_name));
    for (ext2_ino_t reserved = 1; reserved < EXT2_GOOD_OLD_FIRST_INO; reserved++) {
        if (reserved != EXT2_ROOT_INO)
            ext2fs_inode_alloc_stats2(fs, reserved, 1, false);
    }
    return volume_check(ext2fs_allocate_tables(fs), err);
}

/* Takes whole blocks. */
static int write_blocks(Writer *writer, Slot *slot, uint64_t block, Bytes bytes, Error *err)
{
    for (size_t done = 0, count = bytes.size / CONTENT_BLOCK; done < count;) {
        blk64_t first, length;

        if (volume_check(ext2fs_new_range(writer->fs, 0, writer->next_block, count - done, NULL, &first, &length),
                         err) < 0 ||
            file_write_at(writer->fd, (Bytes){(const char *)bytes.data + done * CONTENT_BLOCK, length * CONTENT_BLOCK},
                          first * CONTENT_BLOCK, err) < 0)
            return -1;
        ext2fs_block_alloc_stats_range(writer->fs, first, (blk_t)length, 1);
        ext2fs_iblk_add_blocks(writer->fs, EXT2_INODE(&slot->stored), length);
        writer->next_block = first + length;
        for (blk64_t i = 0; i < length; i++) {
            if (volume_check(ext2fs_extent_set_bmap(slot->extents, block + done++, first + i, 0), err) < 0)
                return -1;
        }
    }
    return 0;
}

static int write_content(Writer *writer, Slot *slot, const Content *content, Error *err)
{
    for (size_t i = 0; i < content->run_count; i++) {
        const Run *run = &content->runs[i];

        for (uint64_t block = run->block, end = block + run->count; block < end; block += COPY_BLOCKS) {
            size_t count = MIN(end - block, COPY_BLOCKS), size = count * CONTENT_BLOCK;

            if (content_read(content, writer->piece, size, block * CONTENT_BLOCK, err) < 0 ||
                write_blocks(writer, slot, block, (Bytes){writer->piece, size}, err) < 0)
                return -1;
            writer->copied_blocks += count;
            writer->progress->count(writer->progress->context, "writing the image",
                                    writer->copied_blocks * CONTENT_BLOCK, writer->data_blocks * CONTENT_BLOCK);
        }
    }
    return 0;
}

/* Gives the inode's size. */
static int64_t write_body(Writer *writer, Slot *slot, const Inode *inode, Error *err)
{
    uint32_t major = major(inode->device) & 0xfff, minor = minor(inode->device) & 0xfffff;
    AUTO_BUFFER Buffer blocks = {0};

    if (inode->target && fits_in_inode(inode->target)) {
        memcpy(slot->stored.i_block, inode->target, strlen(inode->target));
        return (int64_t)strlen(inode->target);
    }
    if (!S_ISREG(inode->mode) && !S_ISDIR(inode->mode) && !inode->target) {
        slot->stored.i_block[major > 0xff || minor > 0xff] = (minor & 0xff) | major << 8 | (minor & ~0xffU) << 12;
        return 0;
    }
    if (volume_check(ext2fs_extent_open2(writer->fs, inode->number, EXT2_INODE(&slot->stored), &slot->extents), err) <
        0)
        return -1;
    if (S_ISREG(inode->mode))
        return write_content(writer, slot, &inode->content, err) < 0 ? -1 : (int64_t)inode->content.size;
    if (inode->target) {
        strncpy(buffer_reserve(&blocks, CONTENT_BLOCK + 1), inode->target, CONTENT_BLOCK);
        blocks.size = CONTENT_BLOCK;
    } else {
        list_directory(inode, &blocks);
    }
    if (write_blocks(writer, slot, 0, buffer_bytes(&blocks), err) < 0)
        return -1;
    return (int64_t)(inode->target ? strlen(inode->target) : blocks.size);
}

static int write_attributes(const Writer *writer, const Inode *inode, Error *err)
{
    AUTO(attributes_close) Attributes *attributes = NULL;

    if (volume_check(ext2fs_xattrs_open(writer->fs, inode->number, &attributes), err) < 0 ||
        volume_check(ext2fs_xattrs_read(attributes), err) < 0)
        return -1;
    for (const Attribute *attribute = inode->attributes; attribute; attribute = attribute->next) {
        if (volume_check(ext2fs_xattr_set(attributes, attribute->name, attribute->value, attribute->size), err) < 0) {
            error_wrap(err, "the attribute %.200s is malformed, or a file's attributes pass 4 KiB", attribute->name);
            return error_as(err, ERROR_INVALID);
        }
    }
    return 0;
}

static struct ext2_inode_large describe(const Inode *inode)
{
    int64_t seconds = MAX(MIN(inode->modified.tv_sec, TIME_MAX), INT32_MIN);
    uint32_t nanoseconds = (uint32_t)MAX(MIN(inode->modified.tv_nsec, NANOSECONDS_MAX), 0);
    struct ext2_inode_large stored = {
        .i_mode = (uint16_t)inode->mode,
        .i_uid = (uint16_t)inode->uid,
        .i_gid = (uint16_t)inode->gid,
        /* A directory with more subdirectories than can be counted says 1. */
        .i_links_count = (uint16_t)(inode->links > EXT2_LINK_MAX ? 1 : inode->links),
        .i_extra_isize = sizeof stored - EXT2_GOOD_OLD_INODE_SIZE,
    };

    ext2fs_set_i_uid_high(stored, (uint16_t)(inode->uid >> 16));
    ext2fs_set_i_gid_high(stored, (uint16_t)(inode->gid >> 16));
    stored.i_mtime = stored.i_atime = stored.i_ctime = stored.i_crtime = (uint32_t)seconds;
    stored.i_mtime_extra = stored.i_atime_extra = stored.i_ctime_extra = stored.i_crtime_extra =
        (uint32_t)((seconds - (int32_t)seconds) >> 32) | nanoseconds << EXT4_EPOCH_BITS;
    return stored;
}

static int write_inode(Writer *writer, const Inode *inode, Error *err)
{
    __attribute__((cleanup(slot_free))) Slot slot = {describe(inode), NULL};
    struct ext2_inode *stored = EXT2_INODE(&slot.stored);

    ext2fs_inode_alloc_stats2(writer->fs, inode->number, 1, S_ISDIR(inode->mode));

    int64_t size = write_body(writer, &slot, inode, err);

    if (size < 0 || volume_check(ext2fs_inode_size_set(writer->fs, stored, size), err) < 0 ||
        volume_check(ext2fs_write_inode_full(writer->fs, inode->number, stored, sizeof slot.stored), err) < 0)
        return -1;
    return inode->attributes ? write_attributes(writer, inode, err) : 0;
}

int volume_write(Tree *tree, const VolumeFile *file, const Progress *progress, Error *err)
{
    AUTO(free) Inode **inodes = allocate((tree->entries_made + 1) * sizeof(Inode *));
    AUTO(free) char *piece = allocate((size_t)COPY_BLOCKS * CONTENT_BLOCK);
    AUTO(volume_close) ext2_filsys fs = NULL;
    Writer writer = {.fd = file->fd, .progress = progress, .inodes = inodes, .piece = piece};

    if (plan(&writer, tree, err) < 0 || format(&writer, file, &fs, err) < 0)
        return -1;
    for (size_t i = 0; i < writer.count; i++) {
        if (write_inode(&writer, inodes[i], err) < 0)
            return -1;
    }
    return volume_check(ext2fs_flush2(fs, EXT2_FLAG_FLUSH_NO_SYNC), err) < 0
               ? -1
               : volume_check(io_channel_flush(fs->io), err);
}
