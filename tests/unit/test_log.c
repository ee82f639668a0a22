#include <limits.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "unit.h"

#define FORGERY "a\"\\\n2030 error: \x1b[2J\xc2\x9b\xe2\x80\xa8\xff\xc3\xa9"

static char written[2 * PIPE_BUF];

static const char *logged(LogFormat format, LogLevel level, const char *message)
{
    AUTO_FD int file = memfd_create("log", 0), saved = dup(STDERR_FILENO);

    log_as_service();
    log_configure(format, LOG_LEVEL_INFO);
    dup2(file, STDERR_FILENO);
    log_event(level, message, &(LogField){"name", .text = "two words"}, 1);
    dup2(saved, STDERR_FILENO);
    written[MAX(pread(file, written, sizeof written - 1, 0), 0)] = '\0';
    return written;
}

TEST(text_cannot_forge_a_line_or_drive_a_terminal)
{
    assert_string_equal(strchr(logged(LOG_FORMAT_TEXT, LOG_LEVEL_INFO, FORGERY), ' '),
                        " info: a\"\\\\n2030 error: \\u001b[2J\\u009b\\u2028\\ufffd\xc3\xa9 name=\"two words\"\n");
}

TEST(json_gives_the_message_back_with_the_context)
{
    LOG_SCOPE;
    Error err;

    log_set_context(&(LogContext){.request = "req_1"});
    log_note_sandbox("e2b_a_key_in_place_of_an_id");
    log_note_sandbox("sbx_first000000000000000");
    log_note_sandbox("sbx_second00000000000000");

    AUTO(json_decref) json_t *line = json_parse(bytes_of_text(logged(LOG_FORMAT_JSON, LOG_LEVEL_ERROR, FORGERY)), &err);

    assert_string_equal(json_get_text(line, "message"),
                        "a\"\\\n2030 error: \x1b[2J\xc2\x9b\xe2\x80\xa8\xef\xbf\xbd\xc3\xa9");
    assert_string_equal(json_get_text(line, "request_id"), "req_1");
    assert_string_equal(json_get_text(line, "sandbox_id"), "sbx_first000000000000000");
}

TEST(a_long_message_is_cut_to_one_write_and_stays_json)
{
    char message[PIPE_BUF] = {0};
    Error err;

    memset(message, '\x01', sizeof message - 1);

    AUTO(json_decref) json_t *line = json_parse(bytes_of_text(logged(LOG_FORMAT_JSON, LOG_LEVEL_INFO, message)), &err);

    assert_string_equal(json_get_text(line, "name"), "two words");
    assert_in_range(strlen(written), 1, PIPE_BUF);
}

TEST(what_is_below_the_level_is_left_out)
{
    assert_string_equal(logged(LOG_FORMAT_TEXT, LOG_LEVEL_DEBUG, "detail"), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_cannot_forge_a_line_or_drive_a_terminal),
        cmocka_unit_test(json_gives_the_message_back_with_the_context),
        cmocka_unit_test(a_long_message_is_cut_to_one_write_and_stays_json),
        cmocka_unit_test(what_is_below_the_level_is_left_out),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
