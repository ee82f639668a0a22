#include <unistd.h>

#include "base/arch.h"
#include "base/process.h"
#include "base/text.h"
#include "image/debian.h"
#include "runtime/fetch.h"
#include "runtime/part.h"

/* Debian leaves these links to a package that extracting does not bring. */
static int link_into_usr(const char *name, Error *err)
{
    AUTO(free) char *target = text_printf("usr/%s", name);

    if (symlink(target, layout_path(SCRATCH_TREE, name, NULL).text) < 0 && errno != EEXIST)
        return error_system(err, "link " SCRATCH_TREE "/%s", name);
    return 0;
}

/* Of all that the package brings, the jail gets the program, the libraries that it loads, and the firmware. */
int fetch_qemu(const char *mirror, Error *err)
{
    AUTO(free) char *program = text_printf("/usr/bin/%s", ARCH.qemu_program);
    AUTO(free) char *loader = text_printf("/%s/%s", ARCH.loader_directory, ARCH.loader);
    AUTO_BUFFER Buffer libraries = {0};

    if (part_begin(err) < 0 || debian_extract(ARCH.qemu_package, mirror, SCRATCH_TREE, err) < 0 ||
        link_into_usr("lib", err) < 0 || link_into_usr(ARCH.loader_directory, err) < 0 ||
        program_run(&(Program){.argv = ARGV("chroot", SCRATCH_TREE, loader, "--list", program), .output = &libraries},
                    err) < 0 ||
        part_add_file(SCRATCH_TREE, program, ARCH.qemu_program, err) < 0 ||
        part_add_libraries(SCRATCH_TREE, buffer_text(&libraries), err) < 0)
        return -1;
    for (const char *const *firmware = ARCH.qemu_firmware; *firmware; firmware++) {
        if (part_add_file(SCRATCH_TREE "/usr/share", *firmware, basename(*firmware), err) < 0)
            return -1;
    }
    return part_commit(PART_QEMU, err);
}
