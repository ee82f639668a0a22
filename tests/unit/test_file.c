#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/sparse.h"
#include "unit.h"

static void make_file(const char *path, const char *text)
{
    Error err;

    assert_succeeds(directory_make_parents(AT_FDCWD, path, 0700, &err));
    assert_succeeds(file_create(AT_FDCWD, path, bytes_of_text(text), 0600, &err));
}

static void assert_file_holds(const char *path, const char *text)
{
    AUTO_BUFFER Buffer contents = {0};
    Error err;

    assert_succeeds(file_read(AT_FDCWD, path, MIB, &contents, &err));
    assert_string_equal(buffer_text(&contents), text);
}

static void assert_directory_holds(const char *path, const char *names)
{
    AUTO_STRINGS Strings found = {0};
    AUTO_BUFFER Buffer joined = {0};
    Error err;

    assert_succeeds(directory_list(AT_FDCWD, path, &found, &err));
    for (size_t i = 0; i < found.count; i++)
        buffer_printf(&joined, "%s%s", i ? " " : "", found.items[i]);
    assert_string_equal(buffer_text(&joined), names);
}

static int make_sparse(const char *path, size_t size)
{
    Error err;
    int fd = file_open(AT_FDCWD, path, O_RDWR | O_CREAT, 0600, &err);

    assert_succeeds(fd);
    assert_int_equal(ftruncate(fd, (off_t)size), 0);
    return fd;
}

static char byte_at(int fd, uint64_t offset)
{
    char byte = '?';
    Error err;

    assert_succeeds(file_read_at(fd, &byte, 1, offset, &err));
    return byte;
}

TEST(a_file_is_read_up_to_the_limit_and_no_further)
{
    AUTO_BUFFER Buffer contents = {0};
    Error err;

    make_file("five", "12345");
    assert_succeeds(file_read(AT_FDCWD, "five", 5, &contents, &err));
    assert_fails(file_read(AT_FDCWD, "five", 4, &contents, &err), ERROR_TOO_LARGE);
    assert_fails(file_read(AT_FDCWD, "/dev/zero", MIB, &contents, &err), ERROR_TOO_LARGE);
}

TEST(an_error_names_the_file_and_keeps_errno)
{
    Error err;

    assert_fails(file_open(AT_FDCWD, "absent", O_RDONLY, 0, &err), ERROR_INTERNAL);
    assert_int_equal(err.errnum, ENOENT);
    assert_string_equal(err.message, "open absent: No such file or directory");
}

TEST(a_replaced_file_stays_whole_for_a_reader_that_has_it_open)
{
    Error err;

    make_file("file", "old");

    AUTO_FD int reader = file_open(AT_FDCWD, "file", O_RDONLY, 0, &err);

    assert_succeeds(file_replace(AT_FDCWD, "file", LITERAL("new"), 0600, &err));
    assert_int_equal(byte_at(reader, 0), 'o');
    assert_file_holds("file", "new");
    assert_directory_holds(".", "file");
}

TEST(a_failed_replacement_leaves_no_draft)
{
    Error err;

    make_file("directory/file", "kept");
    assert_fails(file_replace(AT_FDCWD, "directory", LITERAL("new"), 0600, &err), ERROR_INTERNAL);
    assert_directory_holds(".", "directory");
}

TEST(creating_does_not_write_through_a_link)
{
    Error err;

    make_file("target", "kept");
    assert_int_equal(symlink("target", "link"), 0);
    assert_fails(file_create(AT_FDCWD, "link", LITERAL("lost"), 0600, &err), ERROR_INTERNAL);
    assert_file_holds("target", "kept");
}

TEST(opening_beneath_follows_no_link_and_does_not_climb)
{
    static const char *const refused[] = {"../outside", "link", "here/file", "/dev/null"};
    Error err;

    make_file("outside", "");
    make_file("inside/file", "");
    assert_int_equal(symlink("file", "inside/link"), 0);
    assert_int_equal(symlink(".", "inside/here"), 0);

    AUTO_FD int inside = directory_open(AT_FDCWD, "inside", &err);
    AUTO_FD int file = file_open_beneath(inside, "file", O_RDONLY, &err);

    assert_succeeds(file);
    FOR_EACH (path, refused)
        assert_fails(file_open_beneath(inside, *path, O_RDONLY, &err), ERROR_INTERNAL);
}

TEST(making_directories_can_be_repeated_but_not_over_a_file)
{
    Error err;

    assert_succeeds(directory_make_all(AT_FDCWD, "a//b/c/", 0700, &err));
    assert_succeeds(directory_make_all(AT_FDCWD, "a/b/c", 0700, &err));
    make_file("a/b/.file", "");
    assert_fails(directory_make_all(AT_FDCWD, "a/b/.file", 0700, &err), ERROR_INTERNAL);
    assert_directory_holds("a/b", ".file c");
}

TEST(removing_a_tree_follows_no_link)
{
    Error err;

    make_file("kept/file", "kept");
    make_file("tree/a/b/.hidden", "");
    assert_int_equal(symlink("../../kept", "tree/a/link"), 0);
    assert_int_equal(symlink("kept", "link"), 0);
    assert_succeeds(tree_remove(AT_FDCWD, "tree", &err));
    assert_succeeds(tree_remove(AT_FDCWD, "link//", &err));
    assert_succeeds(tree_remove(AT_FDCWD, "tree", &err));
    assert_directory_holds(".", "kept");
    assert_file_holds("kept/file", "kept");
}

TEST(removing_dot_or_dot_dot_fails_before_anything_is_lost)
{
    static const char *const refused[] = {"a/.", "a/b/..", "a/b/../"};
    Error err;

    make_file("a/b/file", "kept");
    FOR_EACH (path, refused)
        assert_fails(tree_remove(AT_FDCWD, *path, &err), ERROR_INTERNAL);
    assert_file_holds("a/b/file", "kept");
}

TEST(extents_skip_holes_and_stop_at_the_size)
{
    AUTO_FD int fd = make_sparse("file", 64 * MIB);
    Extent extent = {0};
    Error err;

    assert_int_equal(sparse_next(fd, 64 * MIB, &extent, &err), 0);
    assert_succeeds(file_write_at(fd, LITERAL("data"), 8 * MIB, &err));
    assert_succeeds(file_write_at(fd, LITERAL("data"), 32 * MIB, &err));

    assert_int_equal(sparse_next(fd, 32 * MIB + 2, &extent, &err), 1);
    assert_int_equal(extent.start, 8 * MIB);
    assert_int_equal(sparse_next(fd, 32 * MIB + 2, &extent, &err), 1);
    assert_int_equal(extent.start, 32 * MIB);
    assert_int_equal(extent.end, 32 * MIB + 2);
    assert_int_equal(sparse_next(fd, 32 * MIB + 2, &extent, &err), 0);
}

TEST(a_clone_keeps_its_holes_and_its_length)
{
    AUTO_FD int from = make_sparse("from", 1024 * MIB), to = make_sparse("to", 0);
    struct stat status;
    Error err;

    assert_succeeds(file_write_at(from, LITERAL("x"), 512 * MIB, &err));
    assert_succeeds(sparse_clone(from, to, &err));
    assert_int_equal(fstat(to, &status), 0);
    assert_int_equal(status.st_size, 1024 * MIB);
    assert_in_range(status.st_blocks * 512, 0, 4 * MIB);
    assert_int_equal(byte_at(to, 512 * MIB), 'x');
    assert_fails(file_read_at(to, (char[2]){0}, 2, 1024 * MIB - 1, &err), ERROR_INTERNAL);
}

TEST(an_overlay_writes_its_zeros_but_not_its_holes)
{
    AUTO_FD int delta = make_sparse("delta", 16 * MIB), base = make_sparse("base", 16 * MIB);
    Error err;

    assert_succeeds(file_write_at(base, LITERAL("a"), 0, &err));
    assert_succeeds(file_write_at(base, LITERAL("b"), 8 * MIB, &err));
    assert_succeeds(file_write_at(delta, LITERAL("\0"), 8 * MIB, &err));
    assert_succeeds(sparse_copy(delta, base, (Extent){0, 16 * MIB}, &err));
    assert_int_equal(byte_at(base, 0), 'a');
    assert_int_equal(byte_at(base, 8 * MIB), 0);
}

TEST(one_set_byte_anywhere_is_not_zero)
{
    assert_true(bytes_are_zero(NULL, 0));
    assert_true(bytes_are_zero("\0\0\0", 3));
    assert_false(bytes_are_zero("\0\0\1", 3));
    assert_false(bytes_are_zero("\1\1\1", 3));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_scratch_directory(a_file_is_read_up_to_the_limit_and_no_further),
        in_scratch_directory(an_error_names_the_file_and_keeps_errno),
        in_scratch_directory(a_replaced_file_stays_whole_for_a_reader_that_has_it_open),
        in_scratch_directory(a_failed_replacement_leaves_no_draft),
        in_scratch_directory(creating_does_not_write_through_a_link),
        in_scratch_directory(opening_beneath_follows_no_link_and_does_not_climb),
        in_scratch_directory(making_directories_can_be_repeated_but_not_over_a_file),
        in_scratch_directory(removing_a_tree_follows_no_link),
        in_scratch_directory(removing_dot_or_dot_dot_fails_before_anything_is_lost),
        in_scratch_directory(extents_skip_holes_and_stop_at_the_size),
        in_scratch_directory(a_clone_keeps_its_holes_and_its_length),
        in_scratch_directory(an_overlay_writes_its_zeros_but_not_its_holes),
        cmocka_unit_test(one_set_byte_anywhere_is_not_zero),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
