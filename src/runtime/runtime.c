#include "runtime/runtime.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/embed.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "image/archive.h"
#include "runtime/fetch.h"
#include "runtime/part.h"
#include "wire/hardware.h"

#define KERNEL_PART DIR_PARTS "/" PART_KERNEL
#define SCRATCH_RUNTIME DIR_SCRATCH "/runtime"

enum {
    MODULES_MAX = 32,
    MODULE_SIZE_MAX = 16 * 1024 * 1024,
};

EMBED(agent_program, "berth-guest")

static int write_initramfs(Error *err)
{
    ArchiveMember members[MODULES_MAX + 2] = {{"init", S_IFREG | 0755, agent_program()},
                                              {INITRAMFS_MODULES, S_IFDIR | 0755, {0}}};
    AUTO_STRINGS Strings names = {0}, paths = {0};
    AUTO_BUFFER Buffer modules = {0};
    size_t count = 2, offset = 0;

    if (directory_list(AT_FDCWD, KERNEL_PART, &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count && count < ARRAY_LEN(members); i++) {
        size_t before = modules.size;

        if (!text_after(names.items[i], EARLY_MODULE_PREFIX))
            continue;
        if (file_read(AT_FDCWD, layout_path(KERNEL_PART, names.items[i], NULL).text, MODULE_SIZE_MAX, &modules, err) <
            0)
            return -1;
        strings_printf(&paths, INITRAMFS_MODULES "/%s", names.items[i]);
        members[count++] = (ArchiveMember){paths.items[paths.count - 1], S_IFREG | 0644, {NULL, modules.size - before}};
    }
    for (size_t i = 2; i < count; offset += members[i++].contents.size)
        members[i].contents.data = modules.data + offset;
    return archive_write_initramfs(SCRATCH_RUNTIME "/" FILE_INITRAMFS, members, count, err);
}

static int link_files(const char *from, const char *const *names, const char *to, Error *err)
{
    if (directory_make(AT_FDCWD, to, 0755, err) < 0)
        return -1;
    for (; names && *names; names++) {
        if (link(layout_path(from, *names, NULL).text, layout_path(to, *names, NULL).text) < 0)
            return error_system(err, "link %s/%s", from, *names);
    }
    return 0;
}

static int assemble(const char *vmm_directory, const char *path, Error *err)
{
    static const char *const kernel_files[] = {FILE_KERNEL, FILE_MODULES, FILE_BLANK_DISK, NULL};
    AUTO_STRINGS Strings vmm_files = {0};
    AUTO_FD int dir = -1;

    if (tree_remove(AT_FDCWD, SCRATCH_RUNTIME, err) < 0 ||
        link_files(KERNEL_PART, kernel_files, SCRATCH_RUNTIME, err) < 0 ||
        directory_list(AT_FDCWD, vmm_directory, &vmm_files, err) < 0 ||
        link_files(vmm_directory, (const char *const *)vmm_files.items, SCRATCH_RUNTIME "/" DIR_VMM, err) < 0 ||
        write_initramfs(err) < 0 || (dir = directory_open(AT_FDCWD, SCRATCH_RUNTIME, err)) < 0)
        return -1;
    return syncfs(dir) < 0 || rename(SCRATCH_RUNTIME, path) < 0 ? error_system(err, "install %s", path) : 0;
}

int runtime_prepare(const char *prefix, const char *vmm_part, const char *firecracker, Id *id, Id *vmm_digest,
                    Error *err)
{
    DigestText kernel, vmm;

    if (part_digest(PART_KERNEL, &kernel, err) < 0)
        return -1;
    if (firecracker ? gather_firecracker(firecracker, err) < 0 || directory_digest(SCRATCH_PART, &vmm, err) < 0
                    : part_digest(vmm_part, &vmm, err) < 0)
        return -1;

    AUTO(free)
    char *whole = text_printf("%s %s %s", vmm.text, kernel.text, digest_text(digest_of(agent_program())).text);

    *id = (Id){0};
    TEXT_FORMAT(id->text, "%s-%.16s", prefix, digest_text(digest_of(bytes_of_text(whole))).text);
    *vmm_digest = id_of(vmm.text);

    Path path = layout_path(DIR_RUNTIMES, id->text, NULL);

    if (file_exists(AT_FDCWD, path.text))
        return 0;
    return assemble(firecracker ? SCRATCH_PART : layout_path(DIR_PARTS, vmm_part, NULL).text, path.text, err);
}

/* It leaves its name first, so that a crash cannot leave half of it there. */
static int remove_runtime(const char *id, Error *err)
{
    if (tree_remove(AT_FDCWD, SCRATCH_RUNTIME, err) < 0)
        return -1;
    if (rename(layout_path(DIR_RUNTIMES, id, NULL).text, SCRATCH_RUNTIME) < 0)
        return error_system(err, "remove the runtime %s", id);
    log_info("removed the runtime %s, which nothing needs", id);
    return tree_remove(AT_FDCWD, SCRATCH_RUNTIME, err);
}

int runtimes_keep_only(const Strings *ids, Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (directory_list(AT_FDCWD, DIR_RUNTIMES, &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        if (id_is_valid(names.items[i], "") && !strings_contain(ids, names.items[i]) &&
            remove_runtime(names.items[i], err) < 0)
            return -1;
    }
    return 0;
}
