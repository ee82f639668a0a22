#include "base/text.h"
#include "unit.h"

TEST(a_copy_that_does_not_fit_is_cut_and_says_so)
{
    char small[4];

    assert_true(TEXT_COPY(small, "abc"));
    assert_false(TEXT_COPY(small, "wxyz"));
    assert_string_equal(small, "wxy");
}

TEST(null_equals_nothing)
{
    assert_false(text_equal(NULL, NULL));
    assert_false(text_equal("", NULL));
    assert_null(text_duplicate(NULL));
    assert_int_equal(text_index((const char *const[]){"a", "", NULL}, NULL), -1);
    assert_int_equal(text_index((const char *const[]){"a", "", NULL}, ""), 1);
}

TEST(trimming_keeps_inner_space_and_high_bytes)
{
    assert_string_equal(text_trim((char[]){" \t\r\n"}), "");
    assert_string_equal(text_trim((char[]){"\ta b\xc2\xa0 \n"}), "a b\xc2\xa0");
}

TEST(a_number_is_digits_and_nothing_else)
{
    static const char *const wrong[] = {
        "", " 1", "1 ", "+1", "-1", "0x1", "1e3", "1.0", "18446744073709551616", "184467440737095516150",
    };
    uint64_t number = 7;

    FOR_EACH (text, wrong)
        assert_false(text_to_number(*text, UINT64_MAX, &number));
    assert_false(text_to_number("11", 10, &number));
    assert_int_equal(number, 7);

    assert_true(text_to_number("010", 10, &number));
    assert_int_equal(number, 10);
    assert_true(text_to_number("18446744073709551615", UINT64_MAX, &number));
    assert_int_equal(number, UINT64_MAX);
}

TEST(a_key_matches_a_whole_word_at_the_start_of_a_line)
{
    static const char events[] = "oom_kill_disable 9\nunder oom_kill 8\n\noom_kill\t3";
    uint64_t number = 0;

    assert_true(text_find_number(events, "oom_kill", &number));
    assert_int_equal(number, 3);
    assert_false(text_find_number(events, "oom", &number));
}

TEST(hex_has_two_digits_for_every_byte)
{
    char hex[7];

    text_hex("\x00\x0a\xff", 3, hex);
    assert_string_equal(hex, "000aff");
}

TEST(flattened_text_cannot_start_a_line_or_an_escape)
{
    char text[] = "a\r\n\x1b[2J\x7f\xc3\xa9";

    text_flatten(text);
    assert_string_equal(text, "a   [2J \xc3\xa9");
}

TEST(utf8_accepts_both_ends_of_each_range)
{
    static const char *const characters[] = {
        "\x7f",         "\xc2\x80",     "\xdf\xbf",         "\xe0\xa0\x80",     "\xed\x9f\xbf",
        "\xee\x80\x80", "\xef\xbf\xbf", "\xf0\x90\x80\x80", "\xf4\x8f\xbf\xbf",
    };

    FOR_EACH (character, characters) {
        size_t size = strlen(*character);

        assert_int_equal(text_utf8_character(*character, size + 1), size);
        assert_int_equal(text_utf8_character(*character, size - 1), 0);
    }
}

TEST(utf8_refuses_overlong_forms_surrogates_and_stray_bytes)
{
    static const char *const wrong[] = {
        "\x80",         "\xc0\x80",     "\xc1\xbf",         "\xe0\x9f\xbf",     "\xf0\x8f\xbf\xbf",
        "\xed\xa0\x80", "\xed\xbf\xbf", "\xf4\x90\x80\x80", "\xf5\x80\x80\x80", "\xff",
        "\xc3(",        "\xe2\x82\xc0",
    };

    FOR_EACH (text, wrong)
        assert_int_equal(text_utf8_character(*text, strlen(*text)), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_that_does_not_fit_is_cut_and_says_so),
        cmocka_unit_test(null_equals_nothing),
        cmocka_unit_test(trimming_keeps_inner_space_and_high_bytes),
        cmocka_unit_test(a_number_is_digits_and_nothing_else),
        cmocka_unit_test(a_key_matches_a_whole_word_at_the_start_of_a_line),
        cmocka_unit_test(hex_has_two_digits_for_every_byte),
        cmocka_unit_test(flattened_text_cannot_start_a_line_or_an_escape),
        cmocka_unit_test(utf8_accepts_both_ends_of_each_range),
        cmocka_unit_test(utf8_refuses_overlong_forms_surrogates_and_stray_bytes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
