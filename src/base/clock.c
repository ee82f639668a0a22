#include "base/clock.h"

#include <time.h>

#include "base/text.h"

enum {
    NS_PER_MS = 1000 * 1000,
    DURATION_TEXT_MAX = 24,
    DURATION_DIGITS_MAX = 9,
};

/* 9999-12-31T23:59:59.999Z, the last time that RFC 3339 can write. */
static const int64_t TIME_MAX = 253402300799999;

static int64_t read_clock(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * SECONDS(NS_PER_MS) + now.tv_nsec;
}

int64_t clock_monotonic_ns(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

int64_t clock_monotonic(void)
{
    return clock_monotonic_ns() / NS_PER_MS;
}

int64_t clock_wall_ns(void)
{
    return read_clock(CLOCK_REALTIME);
}

int64_t clock_wall(void)
{
    return clock_wall_ns() / NS_PER_MS;
}

TimeText time_format(int64_t wall)
{
    int64_t clamped = MIN(MAX(wall, 0), TIME_MAX);
    time_t seconds = clamped / 1000;
    TimeText result;
    struct tm parts;
    size_t length = strftime(result.text, sizeof result.text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));

    text_format(result.text + length, sizeof result.text - length, ".%03dZ", (int)(clamped % 1000));
    return result;
}

/* Reads ".123" as that share of `whole`, and moves past it. No fraction is a share of 0. */
static bool parse_fraction(const char **text, int64_t whole, int64_t *share)
{
    double sum = 0, weight = (double)whole;

    *share = 0;
    if (**text != '.')
        return true;

    size_t digits = strspn(++*text, TEXT_DIGITS);

    for (size_t i = 0; i < digits; i++) {
        weight /= 10;
        sum += weight * (*(*text)++ - '0');
    }
    *share = (int64_t)(sum + 0.5);
    return digits > 0;
}

/* strptime takes any day up to 31, and timegm would carry it into the next month. */
static bool day_exists(const struct tm *parts)
{
    struct tm date = {.tm_year = parts->tm_year, .tm_mon = parts->tm_mon, .tm_mday = parts->tm_mday};

    timegm(&date);
    return date.tm_mday == parts->tm_mday;
}

bool time_parse(const char *text, int64_t *wall)
{
    struct tm parts = {0}, zone = {0};
    int64_t fraction, offset = 0;
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);

    if (!rest || !day_exists(&parts) || !parse_fraction(&rest, SECONDS(1), &fraction))
        return false;
    if (*rest == '+' || *rest == '-') {
        if (!text_equal(strptime(rest + 1, "%H:%M", &zone), ""))
            return false;
        offset = (*rest == '-' ? -1 : 1) * (HOURS(zone.tm_hour) + MINUTES(zone.tm_min));
    } else if (!text_equal(rest, "Z")) {
        return false;
    }
    *wall = SECONDS(timegm(&parts)) + fraction - offset;
    return true;
}

bool duration_parse(const char *text, int64_t *duration)
{
    size_t length = strlen(text), digits = strspn(text, TEXT_DIGITS);
    const char *rest = text + digits;
    int64_t unit, fraction;

    if (digits == 0 || digits > DURATION_DIGITS_MAX || length > DURATION_TEXT_MAX)
        return false;
    switch (text[length - 1]) {
    case 's':
        unit = SECONDS(1);
        break;
    case 'm':
        unit = MINUTES(1);
        break;
    case 'h':
        unit = HOURS(1);
        break;
    case 'd':
        unit = HOURS(24);
        break;
    default:
        return false;
    }
    if (!parse_fraction(&rest, unit, &fraction) || rest != text + length - 1)
        return false;
    *duration = strtoll(text, NULL, 10) * unit + fraction;
    return *duration > 0;
}
