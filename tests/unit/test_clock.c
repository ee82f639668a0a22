#include "base/clock.h"
#include "unit.h"

static int64_t duration_of(const char *text)
{
    int64_t duration;

    return duration_parse(text, &duration) ? duration : -1;
}

static int64_t time_of(const char *text)
{
    int64_t wall;

    return time_parse(text, &wall) ? wall : -1;
}

TEST(a_duration_is_a_number_and_a_unit)
{
    assert_int_equal(duration_of("30s"), 30000);
    assert_int_equal(duration_of("1.5m"), 90000);
    assert_int_equal(duration_of("0.001s"), 1);
    assert_int_equal(duration_of("0.1h"), 360000);
    assert_int_equal(duration_of("999999999d"), 999999999 * HOURS(24));
}

TEST(a_duration_is_positive_and_has_one_unit)
{
    static const char *const wrong[] = {
        "",    "s",   "30",   "0s",    "0.0001s", "-1s", "+1s",  " 1s",         "1 s",
        "1.s", ".5s", "10ms", "1h30m", "1e3s",    "1S",  "1,5s", "1000000000s",
    };

    FOR_EACH (text, wrong) {
        if (duration_of(*text) != -1)
            fail_msg("\"%s\" was taken", *text);
    }
}

TEST(a_time_is_written_in_utc_to_the_millisecond)
{
    assert_string_equal(time_format(1709210096007).text, "2024-02-29T12:34:56.007Z");
}

TEST(a_time_that_cannot_be_written_is_clamped)
{
    assert_string_equal(time_format(INT64_MIN).text, "1970-01-01T00:00:00.000Z");
    assert_string_equal(time_format(INT64_MAX).text, "9999-12-31T23:59:59.999Z");
}

TEST(a_time_is_read_in_any_zone_and_precision)
{
    assert_int_equal(time_of("2024-02-29T12:34:56Z"), 1709210096000);
    assert_int_equal(time_of("2024-02-29T12:34:56.007000001Z"), 1709210096007);
    assert_int_equal(time_of("2024-02-29T18:04:56.5+05:30"), 1709210096500);
    assert_int_equal(time_of("2024-02-28T23:34:56-13:00"), 1709210096000);
    assert_int_equal(time_of("2016-12-31T23:59:60Z"), time_of("2017-01-01T00:00:00Z"));
}

TEST(a_time_needs_a_zone_and_a_day_that_exists)
{
    static const char *const wrong[] = {
        "",
        "2024-02-29",
        "2024-02-29T12:34:56",
        "2024-02-29T12:34:56.Z",
        "2024-02-29T12:34:56Z ",
        "2024-02-29T12:34:56+05",
        "2024-02-29T24:00:00Z",
        "2024-13-01T00:00:00Z",
        "2023-02-29T00:00:00Z",
        "2024-04-31T00:00:00Z",
    };

    FOR_EACH (text, wrong) {
        if (time_of(*text) != -1)
            fail_msg("\"%s\" was taken", *text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_duration_is_a_number_and_a_unit),
        cmocka_unit_test(a_duration_is_positive_and_has_one_unit),
        cmocka_unit_test(a_time_is_written_in_utc_to_the_millisecond),
        cmocka_unit_test(a_time_that_cannot_be_written_is_clamped),
        cmocka_unit_test(a_time_is_read_in_any_zone_and_precision),
        cmocka_unit_test(a_time_needs_a_zone_and_a_day_that_exists),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
