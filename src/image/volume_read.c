#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/text.h"
#include "image/volume.h"

typedef struct {
    ext2_filsys fs;
    int fd;
    Tree *tree;
    Inode **known;       /* by number */
    ext2_ino_t *pending; /* directories that have yet to be listed */
    size_t pending_count;
    Inode *directory;
    Error *err;
    bool has_failed;
} Reading;

VolumeName volume_name(int fd)
{
    VolumeName name;

    TEXT_FORMAT(name.text, "%d", dup(fd));
    return name;
}

int volume_check(errcode_t code, Error *err)
{
    if (code == 0)
        return 0;
    initialize_ext2_error_table();
    return error_set(err, ERROR_INTERNAL, "ext4: %s", error_message(code));
}

void volume_close(ext2_filsys fs)
{
    ext2fs_free(fs);
}

void attributes_close(Attributes *attributes)
{
    ext2fs_xattrs_close(&attributes);
}

// NOLINTNEXTLINE(readability-non-const-parameter)
static int note_block(ext2_filsys fs, blk64_t *source, e2_blkcnt_t block, blk64_t parent, int place, void *content)
{
    (void)fs, (void)parent, (void)place;
    content_add(content, (Run){(uint64_t)block, *source, 1});
    return 0;
}

// NOLINTNEXTLINE(readability-non-const-parameter)
static int note_attribute(char *name, char *value, size_t size, void *names)
{
    (void)value, (void)size;
    strings_add(names, name);
    return 0;
}

/* Values are asked for by name, because only then do access lists come in the form that a tar has. */
static int read_attributes(const Reading *reading, ext2_ino_t number, Inode *inode, Error *err)
{
    AUTO(attributes_close) Attributes *attributes = NULL;
    AUTO_STRINGS Strings names = {0};

    if (volume_check(ext2fs_xattrs_open(reading->fs, number, &attributes), err) < 0 ||
        volume_check(ext2fs_xattrs_read(attributes), err) < 0 ||
        volume_check(ext2fs_xattrs_iterate(attributes, note_attribute, &names), err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        AUTO(free) void *value = NULL;
        size_t size;

        if (volume_check(ext2fs_xattr_get(attributes, names.items[i], &value, &size), err) < 0)
            return -1;
        inode_add_attribute(inode, names.items[i], (Bytes){value, size});
    }
    return 0;
}

static int read_content(const Reading *reading, ext2_ino_t number, uint64_t size, Content *content, Error *err)
{
    *content = (Content){.fd = reading->fd, .size = size};
    return volume_check(ext2fs_block_iterate3(reading->fs, number, BLOCK_FLAG_READ_ONLY | BLOCK_FLAG_DATA_ONLY, NULL,
                                              note_block, content),
                        err);
}

static int read_target(const Reading *reading, ext2_ino_t number, struct ext2_inode *stored, Inode *inode, Error *err)
{
    AUTO_CONTENT Content content = {0};
    AUTO_BUFFER Buffer target = {0};

    if (ext2fs_is_fast_symlink(stored))
        buffer_append(&target, stored->i_block, stored->i_size);
    else if (read_content(reading, number, stored->i_size, &content, err) < 0 ||
             content_load(&content, TREE_PATH_MAX, &target, err) < 0)
        return -1;
    inode->target = text_duplicate(buffer_text(&target));
    return 0;
}

static int read_inode(Reading *reading, ext2_ino_t number, Inode *inode, Error *err)
{
    struct ext2_inode_large stored = {0};

    if (volume_check(ext2fs_read_inode_full(reading->fs, number, EXT2_INODE(&stored), sizeof stored), err) < 0)
        return -1;

    uint32_t device = stored.i_block[0] ? stored.i_block[0] : stored.i_block[1];

    reading->known[number] = inode;
    inode->mode = stored.i_mode;
    inode->uid = inode_uid(stored);
    inode->gid = inode_gid(stored);
    inode->modified.tv_sec = (int32_t)stored.i_mtime + ((int64_t)(stored.i_mtime_extra & EXT4_EPOCH_MASK) << 32);
    inode->modified.tv_nsec = stored.i_mtime_extra >> EXT4_EPOCH_BITS;
    if (S_ISCHR(inode->mode) || S_ISBLK(inode->mode))
        inode->device = makedev((device >> 8) & 0xfff, (device & 0xff) | ((device >> 12) & 0xfff00));
    if (S_ISDIR(inode->mode))
        reading->pending[reading->pending_count++] = number;
    if ((S_ISREG(inode->mode) && read_content(reading, number, EXT2_I_SIZE(&stored), &inode->content, err) < 0) ||
        (S_ISLNK(inode->mode) && read_target(reading, number, EXT2_INODE(&stored), inode, err) < 0))
        return -1;
    return read_attributes(reading, number, inode, err);
}

static int read_entry(Reading *reading, ext2_ino_t number, const char *name, Error *err)
{
    if (number > reading->fs->super->s_inodes_count ||
        (reading->known[number] && S_ISDIR(reading->known[number]->mode)))
        return volume_check(EXT2_ET_DIR_CORRUPTED, err);
    if (!reading->known[number] && read_inode(reading, number, tree_new_inode(reading->tree, 0), err) < 0)
        return -1;
    return tree_link(reading->tree, reading->directory, name, reading->known[number], err);
}

// NOLINTNEXTLINE(readability-non-const-parameter)
static int note_entry(ext2_ino_t parent, int kind, struct ext2_dir_entry *entry, int place, int size, char *block,
                      void *context)
{
    Reading *reading = context;
    char name[TREE_NAME_MAX + 1];

    (void)parent, (void)place, (void)size, (void)block;
    TEXT_FORMAT(name, "%.*s", ext2fs_dirent_name_len(entry), entry->name);
    reading->has_failed = kind == DIRENT_OTHER_FILE && read_entry(reading, entry->inode, name, reading->err) < 0;
    return reading->has_failed ? DIRENT_ABORT : 0;
}

int volume_read(int fd, Tree *tree, Error *err)
{
    AUTO(volume_close) ext2_filsys fs = NULL;

    if (volume_check(ext2fs_open2(volume_name(fd).text, NULL, EXT2_FLAG_64BITS, 0, 0, unixfd_io_manager, &fs), err) < 0)
        return -1;
    if (fs->blocksize != CONTENT_BLOCK)
        return volume_check(EXT2_ET_UNEXPECTED_BLOCK_SIZE, err);

    size_t count = (size_t)fs->super->s_inodes_count + 1;
    AUTO(free) Inode **known = allocate(count * sizeof(Inode *));
    AUTO(free) ext2_ino_t *pending = allocate(count * sizeof *pending);
    Reading reading = {.fs = fs, .fd = fd, .tree = tree, .known = known, .pending = pending, .err = err};

    if (read_inode(&reading, EXT2_ROOT_INO, tree->root, err) < 0)
        return -1;
    while (reading.pending_count > 0) {
        ext2_ino_t number = pending[--reading.pending_count];

        reading.directory = known[number];
        if (volume_check(ext2fs_dir_iterate2(fs, number, 0, NULL, note_entry, &reading), err) < 0 || reading.has_failed)
            return -1;
    }
    return 0;
}
