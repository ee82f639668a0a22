#include "base/json.h"
#include "unit.h"

static int parse(Bytes text, Error *err)
{
    AUTO(json_decref) json_t *value = json_parse(text, err);

    return value ? 0 : -1;
}

static int parse_nested(const char *open, const char *close, int depth, Error *err)
{
    AUTO_BUFFER Buffer text = {0};

    for (int i = 0; i <= 2 * depth; i++)
        buffer_append_text(&text, i < depth ? open : i == depth ? "0" : close);
    return parse(buffer_bytes(&text), err);
}

TEST(nesting_is_taken_up_to_the_limit)
{
    Error err;

    assert_succeeds(parse_nested("[", "]", JSON_DEPTH_MAX, &err));
    assert_fails(parse_nested("[", "]", JSON_DEPTH_MAX + 1, &err), ERROR_INVALID);
    assert_fails(parse_nested("{\"a\":", "}", 100000, &err), ERROR_INVALID);
    assert_contains(err.message, "nested");
}

TEST(brackets_in_strings_neither_add_depth_nor_hide_it)
{
    Error err;

    assert_succeeds(parse_nested("[\"[\\\"[{\",", "]", JSON_DEPTH_MAX, &err));
    assert_fails(parse_nested("[\"]\",", "]", JSON_DEPTH_MAX + 1, &err), ERROR_INVALID);
    assert_fails(parse_nested("[\"\\\\\",", "]", JSON_DEPTH_MAX + 1, &err), ERROR_INVALID);
    assert_contains(err.message, "nested");
}

TEST(what_two_parsers_could_read_differently_is_refused)
{
    const Bytes wrong[] = {
        {0},
        LITERAL("{\"a\":1,\"\\u0061\":2}"),
        LITERAL("\"a\\u0000b\""),
        LITERAL("{\"a\\u0000b\":1}"),
        LITERAL("\"a\0b\""),
        LITERAL("{} {}"),
        LITERAL("\"\xff\""),
        LITERAL("\"\\ud800\""),
        LITERAL("9223372036854775808"),
        LITERAL("\"\\"),
    };
    Error err;

    FOR_EACH (text, wrong)
        assert_fails(parse(*text, &err), ERROR_INVALID);
}

TEST(a_byte_order_mark_is_skipped)
{
    Error err;

    assert_succeeds(parse(LITERAL("\xef\xbb\xbf{}"), &err));
    assert_fails(parse(LITERAL("\xef\xbb\xbf"), &err), ERROR_INVALID);
}

TEST(an_error_says_where)
{
    Error err;

    assert_fails(parse(LITERAL("{\n\n  \"a\": }"), &err), ERROR_INVALID);
    assert_contains(err.message, "line 3");
}

TEST(the_canonical_form_sorts_keys_at_every_level)
{
    Error err;
    AUTO(json_decref) json_t *value = json_parse(LITERAL("{\"b\": [{\"z\": 1, \"y\": 2}], \"a\": null}"), &err);
    AUTO(free) char *text = json_canonical(value);

    assert_string_equal(text, "{\"a\":null,\"b\":[{\"y\":2,\"z\":1}]}");
}

TEST(bytes_that_are_not_utf8_are_replaced_and_the_rest_kept)
{
    AUTO(json_decref) json_t *text = json_text("\xff\xc3\xa9\xe2\x82");

    assert_string_equal(json_string_value(text), "\ufffd\u00e9\ufffd\ufffd");
    assert_true(json_is_null(json_text(NULL)));
    assert_true(json_is_null(json_text_or_null("")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nesting_is_taken_up_to_the_limit),
        cmocka_unit_test(brackets_in_strings_neither_add_depth_nor_hide_it),
        cmocka_unit_test(what_two_parsers_could_read_differently_is_refused),
        cmocka_unit_test(a_byte_order_mark_is_skipped),
        cmocka_unit_test(an_error_says_where),
        cmocka_unit_test(the_canonical_form_sorts_keys_at_every_level),
        cmocka_unit_test(bytes_that_are_not_utf8_are_replaced_and_the_rest_kept),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
