#include <endian.h>
#include <unistd.h>

#include "base/arch.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "image/archive.h"
#include "image/debian.h"
#include "image/ext4.h"
#include "runtime/fetch.h"
#include "runtime/part.h"
#include "wire/hardware.h"

#define MODULES_DIRECTORY SCRATCH_TREE "/usr/lib/modules"

/* From the x86 boot protocol. */
enum {
    SECTOR_SIZE = 512,
    SETUP_SECTORS_AT = 0x1f1,
    PAYLOAD_OFFSET_AT = 0x248,
    PAYLOAD_SIZE_AT = 0x24c,
    PAYLOAD_TRAILER_SIZE = 4,
    KERNEL_SIZE_MAX = 256 * 1024 * 1024,
};

static size_t number_at(const Buffer *image, size_t offset)
{
    uint32_t number;

    memcpy(&number, image->data + offset, sizeof number);
    return le32toh(number);
}

/* Firecracker boots only the ELF file that is compressed inside vmlinuz, and QEMU boots that faster. */
static int unpack_kernel(const char *version, Error *err)
{
    AUTO(free) char *path = text_printf(SCRATCH_TREE "/boot/vmlinuz-%s", version);
    AUTO_BUFFER Buffer image = {0}, elf = {0};

    if (file_read(AT_FDCWD, path, KERNEL_SIZE_MAX, &image, err) < 0)
        return -1;
    if (image.size < PAYLOAD_SIZE_AT + sizeof(uint32_t))
        return error_set(err, ERROR_INVALID, "%s is not a kernel", path);

    size_t start =
        ((size_t)(uint8_t)image.data[SETUP_SECTORS_AT] + 1) * SECTOR_SIZE + number_at(&image, PAYLOAD_OFFSET_AT);
    size_t size = number_at(&image, PAYLOAD_SIZE_AT);

    if (size < PAYLOAD_TRAILER_SIZE || start + size > image.size)
        return error_set(err, ERROR_INVALID, "%s is not a kernel", path);
    if (archive_decompress((Bytes){image.data + start, size - PAYLOAD_TRAILER_SIZE}, KERNEL_SIZE_MAX, &elf, err) < 0)
        return error_wrap(err, "unpack %s", path);
    return file_create(AT_FDCWD, SCRATCH_PART "/" FILE_KERNEL, buffer_bytes(&elf), 0644, err);
}

static int unpack_module(const char *path, size_t order, Error *err)
{
    const char *name = basename(path);
    AUTO(free)
    char *target = text_printf(SCRATCH_PART "/" EARLY_MODULE_PREFIX "%02zu-%.*s", order, (int)strcspn(name, "."), name);
    AUTO_BUFFER Buffer compressed = {0}, module = {0};

    if (file_read(AT_FDCWD, path, KERNEL_SIZE_MAX, &compressed, err) < 0 ||
        archive_decompress(buffer_bytes(&compressed), KERNEL_SIZE_MAX, &module, err) < 0)
        return -1;
    return file_create(AT_FDCWD, target, buffer_bytes(&module), 0644, err);
}

/* modprobe prints "insmod PATH" for each module, in the order of loading and with repeats. */
static int unpack_early_modules(const char *version, Error *err)
{
    AUTO_BUFFER Buffer plan = {0};
    AUTO_STRINGS Strings seen = {0};
    char *position;

    if (program_run(&(Program){.argv = ARGV("modprobe", "--config", "/dev/null", "--dirname", SCRATCH_TREE,
                                            "--set-version", version, "--show-depends", "--all", "virtio_mmio",
                                            "virtio_blk", "virtio_net", "overlay"),
                               .output = &plan},
                    err) < 0)
        return -1;
    for (char *line = strtok_r(buffer_text(&plan), "\n", &position); line; line = strtok_r(NULL, "\n", &position)) {
        char *path = text_after(line, "insmod ") ? strstr(line, SCRATCH_TREE "/lib/modules/") : NULL;

        if (!path)
            continue;
        path[strcspn(path, " ")] = '\0';
        if (strings_contain(&seen, path))
            continue;
        strings_add(&seen, path);
        if (unpack_module(path, seen.count, err) < 0)
            return -1;
    }
    return 0;
}

int fetch_kernel(const char *mirror, Error *err)
{
    AUTO_STRINGS Strings versions = {0};

    if (part_begin(err) < 0 || debian_extract(ARCH.kernel_package, mirror, SCRATCH_TREE, err) < 0 ||
        directory_list(AT_FDCWD, MODULES_DIRECTORY, &versions, err) < 0)
        return -1;
    if (versions.count != 1)
        return error_set(err, ERROR_INTERNAL, "%s brought %zu kernels", ARCH.kernel_package, versions.count);
    if (symlink("usr/lib", SCRATCH_TREE "/lib") < 0 && errno != EEXIST)
        return error_system(err, "link " SCRATCH_TREE "/lib");

    const char *version = versions.items[0];

    if (unpack_kernel(version, err) < 0 ||
        program_run(&(Program){.argv = ARGV("depmod", "--basedir", SCRATCH_TREE, version)}, err) < 0 ||
        unpack_early_modules(version, err) < 0 ||
        ext4_from_tree(layout_path(MODULES_DIRECTORY, version, NULL).text, LABEL_MODULES, SCRATCH_PART "/" FILE_MODULES,
                       err) < 0 ||
        ext4_blank(LABEL_PRIVATE, SCRATCH_PART "/" FILE_BLANK_DISK, err) < 0)
        return -1;
    return part_commit(PART_KERNEL, err);
}
