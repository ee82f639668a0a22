/* Layers onto trees, and trees to ext4 and back. tests/e2e/test_import.py holds the result against umoci's. */
#include <archive.h>
#include <archive_entry.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "image/layer.h"
#include "image/volume.h"
#include "unit.h"

typedef struct {
    const char *path;
    mode_t mode;      /* 0 for a hard link */
    const char *text; /* its contents, or its target */
} Member;

#define DIRECTORY(path)            \
    {                              \
        path, S_IFDIR | 0755, NULL \
    }
#define REGULAR(path, text)        \
    {                              \
        path, S_IFREG | 0644, text \
    }
#define SYMLINK(path, target)        \
    {                                \
        path, S_IFLNK | 0777, target \
    }
#define HARDLINK(path, target) \
    {                          \
        path, 0, target        \
    }
#define MEMBERS(...) ((const Member[]){__VA_ARGS__, {0}})
#define with_tree(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

static Tree tree;
static Spool spool;
static Error err;

static void ignore(void *context, const char *what, uint64_t done, uint64_t total)
{
    (void)context, (void)what, (void)done, (void)total;
}

static const Progress QUIET = {.count = ignore};

static int set_up(void **state)
{
    tree_open(&tree, 100000);
    spool = (Spool){.fd = memfd_create("spool", 0), .limit = 64 * MIB};
    return scratch_enter(state);
}

static int tear_down(void **state)
{
    tree_close(&tree);
    fd_close(&spool.fd);
    return scratch_leave(state);
}

static int pack(const Member *members, int filter)
{
    struct archive *tar = archive_write_new();
    int fd = memfd_create("layer", 0);

    archive_write_set_format_pax_restricted(tar);
    archive_write_add_filter(tar, filter);
    archive_write_set_bytes_in_last_block(tar, 1);
    archive_write_open_fd(tar, fd);
    for (const Member *member = members; member->path; member++) {
        struct archive_entry *entry = archive_entry_new();
        size_t size = S_ISREG(member->mode) ? strlen(member->text) : 0;

        archive_entry_set_pathname(entry, member->path);
        archive_entry_set_mode(entry, member->mode ? member->mode : S_IFREG);
        archive_entry_set_size(entry, (la_int64_t)size);
        archive_entry_set_symlink(entry, S_ISLNK(member->mode) ? member->text : NULL);
        archive_entry_set_hardlink(entry, member->mode ? NULL : member->text);
        assert_true(archive_write_header(tar, entry) >= ARCHIVE_WARN);
        archive_write_data(tar, member->text, size);
        archive_entry_free(entry);
    }
    archive_write_free(tar);
    return fd;
}

static int apply_file(int fd, const char *diff_id)
{
    AUTO_CONTENT Content content = {0};

    assert_succeeds(content_of_file(fd, &content, &err));
    return layer_apply(&tree, &spool, &(Layer){&content, "layer", diff_id, .needs_end = true}, &QUIET, &err);
}

static int apply(const Member *members)
{
    AUTO_FD int fd = pack(members, ARCHIVE_FILTER_NONE);

    return apply_file(fd, NULL);
}

static void assert_names(const char *path, const char *expected)
{
    const Inode *directory = tree_find(&tree, path, &err);
    AUTO_BUFFER Buffer names = {0};

    for (size_t i = 0; directory && i < directory->entry_count; i++)
        buffer_printf(&names, "%s%s", i ? " " : "", directory->entries[i]->name);
    assert_non_null(directory);
    assert_string_equal(buffer_text(&names), expected);
}

static void assert_holds(const char *path, const char *expected)
{
    const Inode *inode = tree_find(&tree, path, &err);
    AUTO_BUFFER Buffer bytes = {0};

    assert_non_null(inode);
    assert_succeeds(content_load(&inode->content, MIB, &bytes, &err));
    assert_string_equal(buffer_text(&bytes), expected);
}

TEST(a_whiteout_hides_only_what_is_below_wherever_it_stands)
{
    assert_succeeds(apply(MEMBERS(REGULAR("gone/deep/a", ""), REGULAR("again", "old"), REGULAR("opaque/old", ""),
                                  REGULAR("opaque/sub/old", ""), REGULAR("stays", ""))));
    assert_succeeds(apply(MEMBERS(REGULAR("again", "new"), REGULAR(".wh.again", ""), REGULAR(".wh.gone", ""),
                                  REGULAR("opaque/sub/new", ""), REGULAR("opaque/.wh..wh..opq", ""),
                                  REGULAR("opaque/later", ""), REGULAR("absent/.wh.a", ""), REGULAR(".wh...", ""))));
    assert_names("/", "again opaque stays");
    assert_names("opaque", "later sub");
    assert_names("opaque/sub", "new");
    assert_holds("again", "new");
}

TEST(only_a_directory_over_a_directory_keeps_what_was_there)
{
    assert_succeeds(apply(MEMBERS(REGULAR("a/kept", ""), REGULAR("b/lost", ""), SYMLINK("c", "a"))));
    assert_succeeds(apply(MEMBERS(DIRECTORY("./a/"), REGULAR("/b", "file"), DIRECTORY("c"))));
    assert_names("a", "kept");
    assert_holds("b", "file");
    assert_names("c", "");
}

TEST(a_hard_link_keeps_the_file_that_it_was_made_to)
{
    assert_succeeds(apply(MEMBERS(REGULAR("a", "first"), HARDLINK("b", "./a"))));
    assert_succeeds(apply(MEMBERS(HARDLINK("c", "/b"), REGULAR("a", "second"))));
    assert_ptr_equal(tree_find(&tree, "b", &err), tree_find(&tree, "c", &err));
    assert_holds("b", "first");
    assert_holds("a", "second");
}

TEST(links_lead_only_to_the_image_s_own_root)
{
    assert_succeeds(apply(MEMBERS(SYMLINK("d/up", "../../../.."), SYMLINK("d/abs", "/made"), REGULAR("d/up/a", "1"),
                                  REGULAR("d/abs/b", "2"), HARDLINK("c", "d/up/a"))));
    assert_names("/", "a c d made");
    assert_holds("made/b", "2");
}

TEST(a_layer_may_have_no_entries)
{
    assert_succeeds(apply((const Member[]){{0}}));
    assert_names("/", "");
}

TEST(a_bad_entry_is_named)
{
    const struct {
        const Member *members;
        const char *saying;
    } cases[] = {
        {MEMBERS(REGULAR("a/../../b", "")), "entry \"a/../../b\": a path with \"..\""},
        {MEMBERS(HARDLINK("a", "../b")), "a path with \"..\""},
        {MEMBERS(HARDLINK("a", "/etc/passwd")), "not a file in the image"},
        {MEMBERS(DIRECTORY("d"), HARDLINK("d/loop", "d")), "not a file in the image"},
        {MEMBERS(SYMLINK("x", "y"), SYMLINK("y", "x"), REGULAR("x/a", "")), "in a circle"},
        {MEMBERS(REGULAR("f", ""), REGULAR("f/a", "")), "\"f\" is not a directory"},
        {MEMBERS(SYMLINK(".", "/")), "the root must be a directory"},
    };

    FOR_EACH (bad, cases) {
        assert_fails(apply(bad->members), ERROR_INVALID);
        assert_contains(err.message, bad->saying);
    }
}

TEST(every_compression_works_and_no_cut_goes_unnoticed)
{
    static const int filters[] = {ARCHIVE_FILTER_NONE, ARCHIVE_FILTER_GZIP, ARCHIVE_FILTER_ZSTD, ARCHIVE_FILTER_XZ};

    FOR_EACH (filter, filters) {
        AUTO_FD int fd = pack(MEMBERS(REGULAR("a", "one"), REGULAR("b", "two")), *filter);
        off_t size = lseek(fd, 0, SEEK_END) - (*filter == ARCHIVE_FILTER_NONE ? 512 : 0);

        assert_succeeds(apply_file(fd, NULL));
        assert_holds("b", "two");
        while (size > 0) {
            assert_int_equal(ftruncate(fd, --size), 0);
            if (apply_file(fd, NULL) == 0)
                fail_msg("filter %d passed when cut to %jd bytes", *filter, (intmax_t)size);
        }
    }
}

TEST(a_wrong_digest_or_checksum_is_refused)
{
    AUTO_FD int fd = pack(MEMBERS(REGULAR("a", "one")), ARCHIVE_FILTER_GZIP);

    assert_fails(apply_file(fd, "abc"), ERROR_INVALID);
    assert_contains(err.message, "should be sha256:abc");
    assert_succeeds(file_write_at(fd, LITERAL("oops"), (uint64_t)lseek(fd, 0, SEEK_END) - 8, &err));
    assert_fails(apply_file(fd, NULL), ERROR_INVALID);
    assert_contains(err.message, "checksum");
}

TEST(entries_and_bytes_are_limited)
{
    tree.entries_max = 3;
    assert_fails(apply(MEMBERS(REGULAR("a/b/c/d", ""))), ERROR_TOO_LARGE);
    tree.entries_max = 100;
    spool.limit = spool.streamed + (uint64_t)2 * CONTENT_BLOCK;
    assert_fails(apply(MEMBERS(REGULAR("x", "1"), REGULAR("y", "2"), REGULAR("z", "3"))), ERROR_TOO_LARGE);
}

TEST(holes_in_a_sparse_entry_stay_holes)
{
    AUTO_FD int file = file_open(AT_FDCWD, "sparse", O_RDWR | O_CREAT, 0600, &err);
    const uint64_t far = (uint64_t)5 << 30;
    char read[8];

    assert_succeeds(file_write_at(file, LITERAL("near"), 5000, &err));
    assert_succeeds(file_write_at(file, LITERAL("far"), far, &err));
    assert_succeeds(program_run(&(Program){.argv = ARGV("tar", "--sparse", "-cf", "layer", "sparse")}, &err));

    AUTO_FD int fd = file_open(AT_FDCWD, "layer", O_RDONLY, 0, &err);

    assert_succeeds(apply_file(fd, NULL));

    const Content *content = &tree_find(&tree, "sparse", &err)->content;

    assert_int_equal(content->size, far + 3);
    assert_int_equal(content_blocks(content), 2);
    assert_succeeds(content_read(content, read, 6, 4999, &err));
    assert_memory_equal(read, "\0near\0", 6);
    assert_succeeds(content_read(content, read, 4, far - 1, &err));
    assert_memory_equal(read, "\0far", 4);
}

static Digest write_volume(Tree *from, const char *path)
{
    AUTO_FD int fd = file_open(AT_FDCWD, path, O_RDWR | O_CREAT, 0600, &err);
    AUTO_BUFFER Buffer output = {0};
    Digest digest;

    assert_succeeds(volume_write(from, &(VolumeFile){fd, "label", 1024 * MIB}, &QUIET, &err));
    if (program_run(&(Program){.argv = ARGV("e2fsck", "-fn", path), .output = &output}, &err) < 0)
        fail_msg("%s", buffer_text(&output));
    assert_succeeds(digest_of_file(AT_FDCWD, path, &digest, &err));
    return digest;
}

static void add_oddities(void)
{
    Inode *device = tree_new_inode(&tree, S_IFBLK | 0600), *file = tree_find(&tree, "a", &err);
    Inode *holey = tree_new_inode(&tree, S_IFREG | 04755), *many = tree_make_directory(&tree, "many", &err);
    char large[1000] = "in a block of its own";

    device->device = makedev(259, 70000);
    device->uid = 4000000000;
    device->modified = (struct timespec){(time_t)1 << 32, 123456789};
    inode_add_attribute(file, "user.large", (Bytes){large, sizeof large});
    inode_add_attribute(device, "trusted.empty", LITERAL(""));
    holey->content = (Content){.fd = spool.fd, .size = (uint64_t)4000 * CONTENT_BLOCK};
    for (uint64_t block = 0; block < 4000; block += 2)
        content_add(&holey->content, (Run){block, 0, 1});
    assert_succeeds(tree_link(&tree, tree.root, "device", device, &err));
    assert_succeeds(tree_link(&tree, tree.root, "holey", holey, &err));
    for (int i = 0; i < 40000; i++) {
        AUTO(free) char *name = text_printf("%d", i);

        assert_succeeds(tree_link(&tree, many, name, tree_new_inode(&tree, S_IFIFO), &err));
    }
}

TEST(an_image_is_sound_and_gives_the_same_bytes_when_read_and_written_again)
{
    static const char long_target[] = "a/target/that/is/too/long/to/be/kept/inside/of/the/inode/itself";
    AUTO_TREE Tree again = {0};

    assert_succeeds(apply(MEMBERS(REGULAR("a", "one"), HARDLINK("d/b", "a"), SYMLINK("short", "a"),
                                  SYMLINK("long", long_target), REGULAR("lost+found/empty", ""))));
    add_oddities();

    Digest first = write_volume(&tree, "first");
    AUTO_FD int fd = file_open(AT_FDCWD, "first", O_RDONLY, 0, &err);

    tree_open(&again, tree.entries_max);
    assert_succeeds(volume_read(fd, &again, &err));
    assert_string_equal(tree_child(again.root, "long")->target, long_target);
    assert_int_equal(tree_child(again.root, "device")->device, makedev(259, 70000));
    assert_int_equal(tree_child(again.root, "device")->modified.tv_sec, (time_t)1 << 32);
    assert_memory_equal(write_volume(&again, "second").bytes, first.bytes, sizeof first.bytes);
}

TEST(an_empty_tree_is_an_image_too)
{
    assert_non_null(tree_make_directory(&tree, "lost+found", &err));
    write_volume(&tree, "empty");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        with_tree(a_whiteout_hides_only_what_is_below_wherever_it_stands),
        with_tree(only_a_directory_over_a_directory_keeps_what_was_there),
        with_tree(a_hard_link_keeps_the_file_that_it_was_made_to),
        with_tree(links_lead_only_to_the_image_s_own_root),
        with_tree(a_layer_may_have_no_entries),
        with_tree(a_bad_entry_is_named),
        with_tree(every_compression_works_and_no_cut_goes_unnoticed),
        with_tree(a_wrong_digest_or_checksum_is_refused),
        with_tree(entries_and_bytes_are_limited),
        with_tree(holes_in_a_sparse_entry_stay_holes),
        with_tree(an_image_is_sound_and_gives_the_same_bytes_when_read_and_written_again),
        with_tree(an_empty_tree_is_an_image_too),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
