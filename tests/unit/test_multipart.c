#include "base/text.h"
#include "http/multipart.h"
#include "unit.h"

#define TYPE "multipart/form-data; charset=utf-8; BOUNDARY=\"edge\""

/* Writes each part as "name,file name[data]". A body that ends early is ERROR_CLOSED. */
static int read_form(const char *body, size_t piece_size, Buffer *parts, Error *err)
{
    AUTO_MULTIPART Multipart form = {0};
    Bytes data;
    int event;

    if (multipart_open(&form, TYPE, err) < 0)
        return -1;
    while ((event = multipart_next(&form, &data, err)) >= 0 && event != MULTIPART_DONE) {
        if (event == MULTIPART_BEGIN) {
            buffer_printf(parts, "%s,%s[", form.name ? form.name : "-", form.file_name ? form.file_name : "-");
        } else if (event == MULTIPART_DATA) {
            buffer_append(parts, data.data, data.size);
        } else if (event == MULTIPART_END) {
            buffer_append_text(parts, "]");
        } else if (*body) {
            multipart_feed(&form, (Bytes){body, strnlen(body, piece_size)});
            body += strnlen(body, piece_size);
        } else {
            return error_set(err, ERROR_CLOSED, "cut short");
        }
    }
    return MIN(event, 0);
}

static void assert_parts(const char *body, const char *expected)
{
    Error err;

    for (size_t size = 1; size <= strlen(body); size++) {
        AUTO_BUFFER Buffer parts = {0};

        assert_succeeds(read_form(body, size, &parts, &err));
        assert_string_equal(buffer_text(&parts), expected);
    }
}

TEST(parts_are_the_same_however_the_body_is_cut)
{
    assert_parts("preamble\r\n--edge \r\ncontent-disposition: form-data; filename=\"a/b c\"; name=file\r\n"
                 "Content-Type: text/plain\r\n\r\n\r\n--edg\r\n--\r\n x--edge\r\n"
                 "\r\n--edge\r\nContent-Disposition: form-data; name=\"empty\"\r\n\r\n"
                 "\r\n--edge\r\n\r\nno headers\r\n--edge--\r\nepilogue",
                 "file,a/b c[\r\n--edg\r\n--\r\n x--edge\r\n]empty,-[]-,-[no headers]");
    assert_parts("--edge--", "");
}

TEST(a_file_name_comes_back_as_it_was_written)
{
    assert_parts(
        "--edge\r\nContent-Disposition: form-data; filename=\"é; name=%22x\\\"%0A\\\\ \\n 100%\"; name=\"file\""
        "\r\n\r\n\r\n--edge--",
        "file,é; name=\"x\"\n\\ \\n 100%[]");
}

TEST(a_malformed_form_is_refused)
{
    AUTO(free) char *endless = text_printf("--edge\r\nX: %*s", 2 * MULTIPART_HEAD_MAX, "");
    AUTO_MULTIPART Multipart form = {0};
    AUTO_BUFFER Buffer parts = {0};
    Error err;

    assert_fails(multipart_open(&form, "multipart/form-data", &err), ERROR_INVALID);
    assert_fails(multipart_open(&form, "multipart/form-data; boundary=", &err), ERROR_INVALID);
    assert_fails(read_form(endless, 1000, &parts, &err), ERROR_TOO_LARGE);
    assert_fails(read_form("--edgeless\r\n\r\n", 3, &parts, &err), ERROR_INVALID);
    assert_fails(read_form("--edge\r\n\r\ndata\r\n--edge", 3, &parts, &err), ERROR_CLOSED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parts_are_the_same_however_the_body_is_cut),
        cmocka_unit_test(a_file_name_comes_back_as_it_was_written),
        cmocka_unit_test(a_malformed_form_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
