#include "base/host.h"

#include "base/arch.h"
#include "base/digest.h"
#include "base/file.h"
#include "base/text.h"

static uint64_t read_meminfo(const char *key)
{
    char text[512];
    uint64_t kib = 0;
    Error ignored;

    if (file_read_text(AT_FDCWD, "/proc/meminfo", text, sizeof text, &ignored) == 0)
        text_find_number(text, key, &kib);
    return kib / KIB;
}

typedef struct {
    const char *limit, *usage, *cache[2];
} MemoryFiles;

static const MemoryFiles CGROUP_VERSIONS[] = {
    {"memory.max", "memory.current", {"active_file", "inactive_file"}},
    {"memory.limit_in_bytes", "memory.usage_in_bytes", {"total_active_file", "total_inactive_file"}},
};

static int bounding_cgroup = -1;

void host_bound_memory(int cgroup)
{
    fd_close(&bounding_cgroup);
    bounding_cgroup = cgroup;
}

static bool read_bytes(const char *file, uint64_t *bytes)
{
    char text[32];

    return bounding_cgroup >= 0 && file_read_text(bounding_cgroup, file, text, sizeof text, &(Error){0}) == 0 &&
           text_to_number(text_trim(text), INT64_MAX, bytes);
}

/* Null if there is no limit. */
static const MemoryFiles *read_limit(uint64_t *bytes)
{
    FOR_EACH (files, CGROUP_VERSIONS) {
        if (read_bytes(files->limit, bytes))
            return files;
    }
    return NULL;
}

uint64_t host_memory_total(void)
{
    uint64_t total = read_meminfo("MemTotal:"), limit;

    return read_limit(&limit) ? MIN(total, limit / MIB) : total;
}

/* The page cache counts as available, as it does for the kernel. */
uint64_t host_memory_available(void)
{
    uint64_t available = read_meminfo("MemAvailable:"), limit, used;
    const MemoryFiles *files = read_limit(&limit);
    char statistics[4096];

    if (!files || !read_bytes(files->usage, &used) ||
        file_read_text(bounding_cgroup, "memory.stat", statistics, sizeof statistics, &(Error){0}) < 0)
        return available;
    FOR_EACH (key, files->cache) {
        uint64_t cached = 0;

        text_find_number(statistics, *key, &cached);
        used -= MIN(cached, used);
    }
    return MIN(available, (limit - MIN(used, limit)) / MIB);
}

char *host_describe_processor(void)
{
    AUTO_BUFFER Buffer text = {0}, model = {0};
    const char *features = "";
    Error ignored;

    file_read(AT_FDCWD, "/proc/cpuinfo", 16 * MIB, &text, &ignored);

    /* Lines are "key : value", and an empty one ends the first processor's. */
    for (char *rest = buffer_text(&text), *value; (value = strsep(&rest, "\n")) && *value;) {
        const char *key = text_trim(strsep(&value, ":"));

        if (value && text_index(ARCH.cpu_identity, key) >= 0)
            buffer_printf(&model, "%s%s", model.size ? "-" : "", text_trim(value));
        if (value && text_equal(key, ARCH.cpu_features))
            features = text_trim(value);
    }
    return text_printf("%s %s", buffer_text(&model), features);
}

Id host_processor(void)
{
    AUTO(free) char *description = host_describe_processor();

    return id_of(digest_text(digest_of(bytes_of_text(description))).text);
}

int host_check_processor(const char *description, Error *err)
{
    AUTO(free) char *own = host_describe_processor(), *needed = text_duplicate(description);
    AUTO(free) char *words = text_printf(" %s ", own);
    char *position;

    for (char *word = strtok_r(needed, " ", &position); word; word = strtok_r(NULL, " ", &position)) {
        AUTO(free) char *wanted = text_printf(" %s ", word);

        if (!strstr(words, wanted))
            return error_set(err, ERROR_PRECONDITION, "it needs a processor %s %s, and this one is %.*s",
                             word == needed ? "of the model" : "with", word, (int)strcspn(own, " "), own);
    }
    return 0;
}
