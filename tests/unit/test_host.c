#include "base/file.h"
#include "base/host.h"
#include "unit.h"

static void put(const char *name, const char *text)
{
    Error err;

    assert_succeeds(file_replace(AT_FDCWD, name, bytes_of_text(text), 0600, &err));
}

static void bound_by_working_directory(void)
{
    Error err;
    int directory = directory_open(AT_FDCWD, ".", &err);

    assert_succeeds(directory);
    host_bound_memory(directory);
}

TEST(a_cgroups_limit_bounds_memory_and_its_cache_is_available)
{
    put("memory.max", "67108864\n");
    put("memory.current", "50331648\n");
    put("memory.stat", "anon 41943040\ninactive_file 6291456\nactive_file 2097152\n");
    bound_by_working_directory();
    assert_int_equal(host_memory_total(), 64);
    assert_int_equal(host_memory_available(), 24);

    put("memory.current", "134217728\n");
    assert_int_equal(host_memory_available(), 0);

    put("memory.max", "max\n");
    assert_true(host_memory_total() > 64 && host_memory_available() > 0);
}

TEST(version_1_counts_the_cache_of_children_too)
{
    put("memory.limit_in_bytes", "67108864\n");
    put("memory.usage_in_bytes", "50331648\n");
    put("memory.stat", "active_file 0\ninactive_file 0\ntotal_inactive_file 6291456\ntotal_active_file 2097152\n");
    bound_by_working_directory();
    assert_int_equal(host_memory_available(), 24);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_scratch_directory(a_cgroups_limit_bounds_memory_and_its_cache_is_available),
        in_scratch_directory(version_1_counts_the_cache_of_children_too),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
