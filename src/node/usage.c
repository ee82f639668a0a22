#include "base/file.h"
#include "base/text.h"
#include "node/internal.h"

enum {
    PROC_FILE_MAX = 4096,
};

static uint64_t read_number(const char *path, const char *key)
{
    char text[PROC_FILE_MAX];
    uint64_t number;

    return file_read_text(AT_FDCWD, path, text, sizeof text, &(Error){0}) == 0 && text_find_number(text, key, &number)
               ? number
               : 0;
}

/* Pages that the guest has not written since its restore are its snapshot's, and do not count. */
uint64_t machine_private_memory(const Machine *machine)
{
    char path[64];

    TEXT_FORMAT(path, "/proc/self/fdinfo/%d", machine->process);
    TEXT_FORMAT(path, "/proc/%ju/status", (uintmax_t)read_number(path, "Pid:"));
    return read_number(path, "RssAnon:") * KIB;
}
