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

uint64_t host_memory_total(void)
{
    return read_meminfo("MemTotal:");
}

uint64_t host_memory_available(void)
{
    return read_meminfo("MemAvailable:");
}

Id host_processor(void)
{
    AUTO_BUFFER Buffer text = {0}, name = {0};
    Error ignored;

    file_read(AT_FDCWD, "/proc/cpuinfo", 16 * MIB, &text, &ignored);

    /* Lines are "key : value", and an empty one ends the first processor's. */
    for (char *rest = buffer_text(&text), *value; (value = strsep(&rest, "\n")) && *value;) {
        const char *key = text_trim(strsep(&value, ":"));

        if (value && text_index(ARCH.cpu_identity, key) >= 0)
            buffer_printf(&name, "%s-", text_trim(value));
        if (value && text_equal(key, ARCH.cpu_features))
            buffer_printf(&name, "%.12s", digest_text(digest_of(bytes_of_text(value))).text);
    }
    return id_of(buffer_text(&name));
}
