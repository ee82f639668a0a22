#include "image/debian.h"

#include "base/arch.h"
#include "base/process.h"

#define SUITE "trixie"

static int bootstrap(const char *const *options, const char *packages, const char *mirror, const char *tree, Error *err)
{
    AUTO_STRINGS Strings argv = {0};

    STRINGS_ADD(&argv, "mmdebstrap", "--mode=root", "--format=directory", "--aptopt=Acquire::Retries \"5\"");
    strings_add_all(&argv, options);
    STRINGS_ADD(&argv, "--architectures", ARCH.debian_name, "--include", packages, "--", SUITE, tree, mirror);
    return program_run(&(Program){.argv = (const char *const *)argv.items}, err);
}

int debian_extract(const char *package, const char *mirror, const char *tree, Error *err)
{
    return bootstrap(ARGV("--variant=extract", "--quiet"), package, mirror, tree, err);
}

int debian_install(const char *packages, const char *files, const char *script, const char *mirror, const char *tree,
                   Error *err)
{
    AUTO_STRINGS Strings options = {0};

    STRINGS_ADD(&options, "--variant=apt", "--dpkgopt=path-exclude=/usr/share/man/*",
                "--dpkgopt=path-exclude=/usr/share/locale/*", "--dpkgopt=path-exclude=/usr/share/doc/*",
                "--dpkgopt=path-include=/usr/share/doc/*/copyright");
    if (files)
        strings_printf(&options, "--customize-hook=tar-in %s /", files);
    strings_printf(&options, "--customize-hook=chroot \"$1\" /bin/sh <%s", script);
    return bootstrap((const char *const *)options.items, packages, mirror, tree, err);
}
