#include "cli/setup.h"

#include "base/arch.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/choice.h"
#include "cli/commands.h"
#include "cli/inquiry.h"
#include "cli/installation.h"
#include "cli/renewal.h"
#include "control/templates.h"
#include "runtime/fetch.h"
#include "runtime/part.h"
#include "runtime/runtime.h"
#include "runtime/supply.h"
#include "store/upkeep.h"

static const Option MIRROR_OPTION = {"mirror", 0, "URL", "a Debian mirror to use in place of mmdebstrap's default",
                                     NULL};
static const Option REFRESH_OPTION = {"refresh", 0, NULL, "fetch everything again, and try each VMM again", NULL};
static const Option OFFLINE_OPTION = {"offline", 0, NULL, "do not look for updates of what is in place", NULL};
static const Option FETCH_ONLY_OPTION = {"fetch-only", 0, NULL,
                                         "run no guest and make no key or records, as for an image", NULL};
static const Option FIRECRACKER_URL_OPTION = {
    "firecracker-url", 0, "URL", "another place for the archive of Firecracker " FIRECRACKER_VERSION, NULL};
static const Option FIRECRACKER_SHA256_OPTION = {"firecracker-sha256", 0, "HEX",
                                                 "that archive's digest, if it is not the official one", NULL};

static int make_parts(Supplier *supplier, Error *err)
{
    const struct {
        Supply supply;
        int (*make)(const char *mirror, Error *err);
    } steps[] = {
        {{"Debian's kernel", PART_KERNEL, ARCH.kernel_package, .is_usable = part_exists(PART_KERNEL)}, fetch_kernel},
        {{"Debian's QEMU", PART_QEMU, ARCH.qemu_package, .is_usable = part_exists(PART_QEMU)}, fetch_qemu},
    };

    FOR_EACH (step, steps) {
        /* What ran with the old one says nothing about the new. */
        if (supply_is_due(supplier, &step->supply) &&
            (choice_forget(err) < 0 || step->make(supplier->mirror, err) < 0 ||
             supply_note(supplier, &step->supply, err) < 0))
            return error_wrap(err, "cannot get %s", step->supply.title);
    }
    return 0;
}

static int register_template(void *template, int monitor_fd, Error *err)
{
    AUTO(json_decref) json_t *recipe = system_template_recipe(template);
    AUTO(database_close) Database *store = store_open(err);
    Id image;

    (void)monitor_fd;
    if (!store || system_template_image(template, &image, err) < 0)
        return -1;
    return template_register_system(store, recipe, &image, err);
}

int setup_register(const SystemTemplate *template, Error *err)
{
    return installation_run_as_server(register_template, (void *)template, err);
}

static int check_names(const Strings *names, Error *err)
{
    for (size_t i = 0; i < names->count; i++) {
        if (!system_template_find(names->items[i], err))
            return -1;
    }
    return 0;
}

/* One that was made before is kept up to date without being named again. */
static bool is_wanted(const SystemTemplate *template, const Strings *names)
{
    Error ignored;

    for (size_t i = 0; i < names->count; i++) {
        if (system_template_find(names->items[i], &ignored) == template)
            return true;
    }
    return template == &BASE_SYSTEM_TEMPLATE || part_exists(template->name);
}

static int make_templates(const Strings *names, Supplier *supplier, Error *err)
{
    for (size_t i = 0; SYSTEM_TEMPLATES[i]; i++) {
        const SystemTemplate *template = SYSTEM_TEMPLATES[i];
        AUTO(free) char *what = text_printf("the template \"%s\"", template->name);
        AUTO(free) char *packages = system_template_packages(template);
        Supply supply = {what, template->name, packages, .installs = true,
                         .is_usable = system_template_is_current(template)};

        if (!is_wanted(template, names))
            continue;
        if (supply_is_due(supplier, &supply) &&
            (system_template_build(template, supplier->mirror, err) < 0 || supply_note(supplier, &supply, err) < 0))
            return error_wrap(err, "cannot get %s", what);
    }
    return 0;
}

static int register_templates(Error *err)
{
    for (size_t i = 0; SYSTEM_TEMPLATES[i]; i++) {
        if (part_exists(SYSTEM_TEMPLATES[i]->name) && setup_register(SYSTEM_TEMPLATES[i], err) < 0)
            return -1;
    }
    return 0;
}

static int get_firecracker(const Invocation *invocation, Choice *choice, bool refresh, bool tries_kvm, Error *err)
{
    bool is_demanded = text_equal(choice->wanted, VMM_FIRECRACKER.name);

    if (choice->firecracker) {
        AUTO(free) char *path = TAKE(choice->firecracker);

        return gather_firecracker(path, err) < 0 ? -1 : part_commit(PART_FIRECRACKER, err);
    }
    if ((firecracker_is_current() && !refresh) || (choice->wanted && !is_demanded))
        return 0;
    if (!is_demanded && tries_kvm && choice_check_kvm(choice, err) < 0) {
        log_info("hardware virtualization does not work here, so Firecracker is not fetched: %s", err->message);
        return err->kind == ERROR_CLOSED ? -1 : 0;
    }
    log_info("downloading Firecracker " FIRECRACKER_VERSION "...");
    if (fetch_firecracker(option_text(invocation, &FIRECRACKER_URL_OPTION),
                          option_text(invocation, &FIRECRACKER_SHA256_OPTION), err) == 0)
        return 0;
    if (is_demanded)
        return -1;
    log_warning("%s; going on %s", err->message,
                part_exists(PART_FIRECRACKER) ? "with the one that is installed" : "with QEMU");
    return 0;
}

/*
 * Under emulation, a template's first boot can take longer than a client waits for a create. `berth run` has the server
 * that is running do it, or else a private one, and the snapshot stays in the data directory either way.
 */
static void boot_ahead(const Invocation *invocation, const char *name)
{
    Error err;
    AUTO(json_decref) json_t *recipe = system_template_recipe(system_template_find(name, &err));
    const char *registered = json_string_value(json_array_get(json_object_get(recipe, "names"), 0));
    const char *vmm = option_text(invocation, &VMM_OPTION);
    AUTO_BUFFER Buffer output = {0};
    AUTO_STRINGS Strings argv = {0};

    STRINGS_ADD(&argv, "/proc/self/exe", "run", "--data-dir=.", "--url=", "--firecracker=");
    strings_printf(&argv, "--vmm=%s", vmm ? vmm : "auto");
    STRINGS_ADD(&argv, "--template", registered, "true");
    log_info("booting \"%s\" once, so that no create has to...", registered);
    if (program_run(&(Program){.argv = (const char *const *)argv.items, .output = &output}, &err) < 0)
        log_warning("%s; the first create will try again", err.message);
}

/*
 * Old runtimes go only when it is known that no server would start a VM with one. A worker's records are its
 * cluster's, and not here to be asked.
 */
static int put_to_use(const Choice *choice, Error *err)
{
    AUTO_STRINGS Strings needed = {0};
    Id served = {0};
    int is_served = renewal_ask(&served, err);

    if (is_served < 0)
        log_info("a server is running, and takes up what is new at its next start");
    if (is_served < 0 || file_exists(AT_FDCWD, FILE_WORKER_ID))
        return 0;
    if (is_served)
        log_info("the running server gives new sandboxes the runtime %s", served.text);
    STRINGS_ADD(&needed, choice->runtime.text, served.text);
    return inquire(store_runtimes_in_use, &needed, err) < 0 ? -1 : runtimes_keep_only(&needed, err);
}

static int install(const Invocation *invocation, bool only_fetches, Error *err)
{
    AUTO_CHOICE Choice choice = {0};
    AUTO_FD int lock = -1;
    AUTO_SUPPLIER Supplier supplier = {.mirror = option_text(invocation, &MIRROR_OPTION)};
    Id key;

    if (choice_read_options(&choice, invocation, err) < 0 ||
        option_flag(invocation, &REFRESH_OPTION, &supplier.refreshes, err) < 0 ||
        option_flag(invocation, &OFFLINE_OPTION, &supplier.is_offline, err) < 0 ||
        installation_enter(invocation, true, err) < 0 || (lock = installation_lock_scratch(err)) < 0)
        return -1;
    if (make_parts(&supplier, err) < 0 || make_templates(&invocation->arguments, &supplier, err) < 0)
        return -1;
    if (only_fetches)
        return get_firecracker(invocation, &choice, supplier.refreshes, false, err);
    if (register_templates(err) < 0 || installation_api_key(&key, err) < 0 ||
        get_firecracker(invocation, &choice, supplier.refreshes, true, err) < 0 || choice_make(&choice, err) < 0)
        return -1;
    choice_announce(&choice);
    return put_to_use(&choice, err);
}

static int setup(const Invocation *invocation, Error *err)
{
    bool only_fetches = false;

    if (option_flag(invocation, &FETCH_ONLY_OPTION, &only_fetches, err) < 0 ||
        check_names(&invocation->arguments, err) < 0 || install(invocation, only_fetches, err) < 0)
        return -1;
    for (size_t i = 0; !only_fetches && i < invocation->arguments.count; i++)
        boot_ahead(invocation, invocation->arguments.items[i]);
    log_info("%s is set up", option_text(invocation, &DATA_DIR_OPTION));
    return EXIT_SUCCESS;
}

const Command SETUP_COMMAND = {
    .name = "setup",
    .arguments = "[TEMPLATE...]",
    .summary = "Fetch the kernel and the VMMs, and make the system templates",
    .details =
        "It needs root and the network. Afterwards Berth runs offline. Run it again for Debian's security updates,\n"
        "which new sandboxes get at once. Old runtimes are removed when no sandbox or snapshot needs them.\n"
        "The template \"base\" is always made. Name \"code-interpreter\" to add the one that E2B's run_code needs.",
    .arguments_max = SIZE_MAX,
    .options =
        OPTIONS(&DATA_DIR_OPTION, &VMM_OPTION, &REQUIRE_KVM_OPTION, &FIRECRACKER_OPTION, &FIRECRACKER_URL_OPTION,
                &FIRECRACKER_SHA256_OPTION, &MIRROR_OPTION, &REFRESH_OPTION, &OFFLINE_OPTION, &FETCH_ONLY_OPTION),
    .run = setup,
};
