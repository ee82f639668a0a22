#include "vmm/pages.h"

#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define PAGE_PRESENT (1ULL << 63)
#define PAGE_SWAPPED (1ULL << 62)
#define PAGE_OF_FILE (1ULL << 61)

enum {
    MAPS_MAX = 4 * 1024 * 1024,
    MAPS_READ_SIZE = 64 * 1024,
    PAGES_AT_ONCE = 16 * 1024,
    COPY_SIZE = 1024 * 1024,
};

static int find_mapping(int maps, uint64_t size, uint64_t *address, Error *err)
{
    AUTO_BUFFER Buffer text = {0};
    ssize_t length;
    char *position;

    while (text.size < MAPS_MAX &&
           (length = pread(maps, buffer_reserve(&text, MAPS_READ_SIZE), MAPS_READ_SIZE, (off_t)text.size)) > 0)
        text.size += (size_t)length;

    /* A line is "start-end permissions offset device inode path". */
    for (char *line = strtok_r(buffer_text(&text), "\n", &position); line; line = strtok_r(NULL, "\n", &position)) {
        char *rest;

        *address = strtoull(line, &rest, 16);
        if (*rest == '-' && strtoull(rest + 1, NULL, 16) - *address == size && strstr(rest, " " JAIL_FILE(FILE_MEMORY)))
            return 0;
    }
    return error_set(err, ERROR_INTERNAL, "the guest's memory is not among the VMM's mappings");
}

static bool is_changed(uint64_t entry)
{
    return entry & (PAGE_PRESENT | PAGE_SWAPPED) && !(entry & PAGE_OF_FILE);
}

int pages_copy_changed(const VmmMemory *memory, uint64_t size, int to, Error *err)
{
    AUTO(free) uint64_t *entries = reallocate(NULL, PAGES_AT_ONCE, sizeof *entries);
    AUTO(free) void *block = reallocate(NULL, COPY_SIZE, 1);
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), address;

    if (find_mapping(memory->maps, size, &address, err) < 0)
        return -1;
    for (uint64_t base = 0; base < size; base += PAGES_AT_ONCE * page) {
        size_t count = MIN(PAGES_AT_ONCE, (size - base) / page);

        if (file_read_at(memory->pagemap, entries, count * sizeof *entries, (address + base) / page * sizeof *entries,
                         err) < 0)
            return error_wrap(err, "the VMM's page map");
        for (size_t first = 0, run; first < count; first += MAX(run, 1)) {
            uint64_t offset = base + first * page;

            for (run = 0; first + run < count && run < COPY_SIZE / page && is_changed(entries[first + run]);)
                run++;
            if (file_read_at(memory->memory, block, run * page, address + offset, err) < 0 ||
                file_write_at(to, (Bytes){block, run * page}, offset, err) < 0)
                return error_wrap(err, "copy the guest's memory");
        }
    }
    return 0;
}
