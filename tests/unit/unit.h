/* What the unit tests share: cmocka, assertions about Error values, and a directory to work in. */
#pragma once

/* cmocka.h needs these first. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/buffer.h"
#include "base/error.h"

#define TEST(name) static void name(void **state __attribute__((unused)))

/* These expect the call to fill in a variable named `err`. */
#define assert_succeeds(call)                       \
    do {                                            \
        if ((call) < 0)                             \
            fail_msg("%s: %s", #call, err.message); \
    } while (0)
#define assert_fails(call, expected_kind)                                                 \
    do {                                                                                  \
        assert_int_equal(call, -1);                                                       \
        assert_string_equal(ERROR_KIND_NAMES[err.kind], ERROR_KIND_NAMES[expected_kind]); \
    } while (0)

#define assert_contains(text, part)                          \
    do {                                                     \
        if (!strstr(text, part))                             \
            fail_msg("\"%s\" lacks \"%s\"", (text), (part)); \
    } while (0)

/* A string literal, which may hold zero bytes. */
#define LITERAL(text) ((Bytes){text, sizeof(text) - 1})

/* Runs the test with a new, empty directory as its working directory, and removes that afterwards. */
#define in_scratch_directory(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)

int scratch_enter(void **state);
int scratch_leave(void **state);

/* A descriptor that gives these bytes and then ends. */
int input_of(Bytes bytes);
