#include "base/log.h"
#include "base/text.h"
#include "cli/choice.h"
#include "cli/commands.h"
#include "cli/installation.h"
#include "control/templates.h"
#include "runtime/base_template.h"
#include "runtime/fetch.h"
#include "runtime/part.h"

static const Option MIRROR_OPTION = {"mirror", 0, "URL", "a Debian mirror to use in place of mmdebstrap's default",
                                     NULL};
static const Option REFRESH_OPTION = {"refresh", 0, NULL, "fetch everything again, and try each VMM again", NULL};
static const Option FIRECRACKER_URL_OPTION = {
    "firecracker-url", 0, "URL", "another place for the archive of Firecracker " FIRECRACKER_VERSION, NULL};
static const Option FIRECRACKER_SHA256_OPTION = {"firecracker-sha256", 0, "HEX",
                                                 "that archive's digest, if it is not the official one", NULL};

static int make_parts(const char *mirror, bool refresh, Error *err)
{
    const struct {
        const char *what;
        bool is_there;
        int (*make)(const char *mirror, Error *err);
    } steps[] = {
        {"Debian's kernel", part_exists(PART_KERNEL), fetch_kernel},
        {"Debian's QEMU", part_exists(PART_QEMU), fetch_qemu},
        {"the template \"base\"", base_template_is_current(), base_template_build},
    };

    FOR_EACH (step, steps) {
        bool is_needed = refresh || !step->is_there;

        log_info("[%td/%zu] %s%s", step - steps + 1, ARRAY_LEN(steps), step->what, is_needed ? "..." : " is in place");
        if (is_needed && step->make(mirror, err) < 0)
            return error_wrap(err, "cannot get %s", step->what);
    }
    return 0;
}

static int register_base(void *image, int monitor_fd, Error *err)
{
    AUTO(json_decref) json_t *recipe = base_template_recipe();
    AUTO(database_close) Database *store = store_open(err);

    (void)monitor_fd;
    return store ? template_register_system(store, recipe, image, err) : -1;
}

static int get_firecracker(const Invocation *invocation, Choice *choice, bool refresh, Error *err)
{
    bool is_demanded = text_equal(choice->wanted, VMM_FIRECRACKER.name);

    if (choice->firecracker) {
        AUTO(free) char *path = TAKE(choice->firecracker);

        return gather_firecracker(path, err) < 0 ? -1 : part_commit(PART_FIRECRACKER, err);
    }
    if ((part_exists(PART_FIRECRACKER) && !refresh) || (choice->wanted && !is_demanded))
        return 0;
    if (!is_demanded && choice_check_kvm(choice, err) < 0) {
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

static int setup(const Invocation *invocation, Error *err)
{
    AUTO_CHOICE Choice choice = {0};
    AUTO_FD int lock = -1;
    bool refresh = false;
    Id image, key;

    if (choice_read_options(&choice, invocation, err) < 0 ||
        option_flag(invocation, &REFRESH_OPTION, &refresh, err) < 0 || installation_enter(invocation, true, err) < 0 ||
        (lock = installation_lock_scratch(err)) < 0 || (refresh && choice_forget(err) < 0))
        return -1;
    if (make_parts(option_text(invocation, &MIRROR_OPTION), refresh, err) < 0 || base_template_image(&image, err) < 0 ||
        installation_run_as_server(register_base, &image, err) < 0 || installation_api_key(&key, err) < 0 ||
        get_firecracker(invocation, &choice, refresh, err) < 0 || choice_make(&choice, err) < 0)
        return -1;
    choice_announce(&choice);
    log_info("%s is set up", option_text(invocation, &DATA_DIR_OPTION));
    return EXIT_SUCCESS;
}

const Command SETUP_COMMAND = {
    .name = "setup",
    .summary = "Fetch the kernel and the VMMs, and make the base template",
    .details = "It needs root and the network, and does only what is missing. Afterwards Berth runs offline.",
    .options = OPTIONS(&DATA_DIR_OPTION, &VMM_OPTION, &REQUIRE_KVM_OPTION, &FIRECRACKER_OPTION, &FIRECRACKER_URL_OPTION,
                       &FIRECRACKER_SHA256_OPTION, &MIRROR_OPTION, &REFRESH_OPTION),
    .run = setup,
};
