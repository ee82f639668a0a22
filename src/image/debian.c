#include "image/debian.h"

#include "base/arch.h"
#include "base/process.h"
#include "base/text.h"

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

/* apt prints "Inst NAME (VERSION ...)" for each. There are no retries, so that a machine that is offline soon knows. */
int debian_survey(const char *packages, bool installs, const char *mirror, Strings *versions, Error *err)
{
    AUTO_BUFFER Buffer plan = {0};
    char *position;

    if (program_run(&(Program){.argv = ARGV("mmdebstrap", "--mode=root", "--simulate", "--verbose",
                                            "--aptopt=Acquire::Retries \"0\"",
                                            installs ? "--variant=apt" : "--variant=extract", "--architectures",
                                            ARCH.debian_name, "--include", packages, "--", SUITE, "/dev/null", mirror),
                               .output = &plan},
                    err) < 0)
        return -1;
    for (char *line = strtok_r(buffer_text(&plan), "\n", &position); line; line = strtok_r(NULL, "\n", &position)) {
        const char *name = text_after(line, "Inst "), *version = strchr(line, '(');

        if (name && version)
            strings_printf(versions, "%.*s %.*s", (int)strcspn(name, " "), name, (int)strcspn(version + 1, " "),
                           version + 1);
    }
    return versions->count > 0 ? 0 : error_set(err, ERROR_PROTOCOL, "mmdebstrap listed no packages");
}
