/* The configuration file, and its values as sizes, durations and rules. A BOM and CRLF make no difference. */
#include "cli/config.h"

#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/client/policy.h"
#include "cli/commands.h"
#include "fuzz.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static const Command *const COMMANDS[] = {&SERVE_COMMAND, &RUN_COMMAND, &POOL_SET_COMMAND, NULL};

static char path[PATH_MAX];

static void remove_file(void)
{
    unlink(path);
}

static void save(Bytes contents)
{
    static int fd = -1;

    if (fd < 0) {
        TEXT_FORMAT(path, "%s/berth-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
        REQUIRE((fd = mkstemp(path)) >= 0 && atexit(remove_file) == 0);
    }
    REQUIRE(file_write_at(fd, contents, 0, &(Error){0}) == 0 && ftruncate(fd, (off_t)contents.size) == 0);
}

static void read_values(const Invocation *invocation, Buffer *account)
{
    const Config *config = &invocation->config;
    AUTO(json_decref) json_t *policy = json_pack("{s{}}", "egress");
    Error err;

    for (const Setting *setting = config->settings; setting < config->settings + config->count; setting++) {
        AUTO_STRINGS Strings items = {0};

        buffer_printf(account, "%u: %s = %s\n", setting->line, setting->option->name, setting->value);
        option_list(invocation, setting->option, &items);
        option_flag(invocation, setting->option, &(bool){0}, &err);
        option_number(invocation, setting->option, 0, UINT32_MAX, &(uint32_t){0}, &err);
        option_mib(invocation, setting->option, &(uint32_t){0}, &err);
        option_duration(invocation, setting->option, &(int64_t){0}, &err);
    }
    policy_add_options(policy, invocation, &err);
}

/* Appends the settings, or the error. */
static void load(Bytes contents, Buffer *account)
{
    Invocation invocation = {.command = &RUN_COMMAND, .commands = COMMANDS};
    Error err;

    save(contents);
    STRINGS_ADD(&invocation.given, CONFIG_OPTION.name, path);
    if (config_load(&invocation, &err) == 0) {
        read_values(&invocation, account);
    } else {
        REQUIRE(strstr(err.message, ", line ") || memchr(contents.data, '\0', contents.size));
        buffer_append_text(account, err.message);
    }
    config_free(&invocation.config);
    strings_free(&invocation.given);
}

void fuzz(Bytes input)
{
    AUTO_BUFFER Buffer saved_on_windows = {0}, plain = {0}, other = {0};

    load(input, &plain);
    if (bytes_contain(input, BYTE_ORDER_MARK))
        return;
    buffer_append_text(&saved_on_windows, BYTE_ORDER_MARK);
    while (input.size > 0) {
        Bytes line = take_until(&input, "\n");

        buffer_append(&saved_on_windows, line.data, line.size);
        buffer_append_text(&saved_on_windows, "\r\n");
    }
    load(buffer_bytes(&saved_on_windows), &other);
    REQUIRE(bytes_equal(buffer_bytes(&plain), buffer_bytes(&other)));
}
