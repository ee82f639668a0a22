#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "control/sealing.h"
#include "unit.h"

#define KEY_TEXT "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static SealingKey key_of(Bytes contents)
{
    SealingKey key;
    Error err;

    assert_succeeds(file_replace(AT_FDCWD, "key", contents, 0600, &err));
    assert_succeeds(sealing_key_read("key", &key, &err));
    return key;
}

static bool opens(const SealingKey *key, const char *context, const char *sealed)
{
    Error err;
    AUTO(text_erase) char *text = unseal(key, context, sealed, &err);

    return text != NULL;
}

TEST(a_text_opens_only_with_its_key_and_context)
{
    SealingKey key = key_of(LITERAL(KEY_TEXT)), other = key_of(LITERAL(KEY_TEXT "0"));
    Error err;
    AUTO(free) char *sealed = seal(&key, "a/1", "hunter2", &err), *again = seal(&key, "a/1", "hunter2", &err);
    AUTO(text_erase) char *text = unseal(&key, "a/1", sealed, &err);

    assert_string_equal(text, "hunter2");
    assert_string_not_equal(sealed, again);
    assert_false(opens(&other, "a/1", sealed));
    assert_false(opens(&key, "b/1", sealed));
    assert_string_not_equal(key.id.text, other.id.text);
    assert_string_not_equal(sealing_digest(&key, "guess").text, sealing_digest(&other, "guess").text);
}

/* Made by Python's cryptography. If this fails, stored secrets no longer open. */
TEST(the_stored_format_stays)
{
    SealingKey key = key_of(LITERAL(KEY_TEXT));
    Error err;
    AUTO(text_erase)
    char *text = unseal(&key, "default/cred_1", "AAECAwQFBgcICQoL8u4fn4sBt7uVq8SELZSXLtWRuuNsXHs=", &err);

    assert_non_null(text);
    assert_string_equal(text, "hunter2");
}

TEST(a_changed_or_shortened_text_does_not_open)
{
    SealingKey key = key_of(LITERAL(KEY_TEXT));
    Error err;
    AUTO(free) char *sealed = seal(&key, "", "12345678", &err);

    for (size_t i = 0; sealed[i]; i++) {
        AUTO(free) char *changed = text_duplicate(sealed);

        changed[i] = changed[i] == 'A' ? 'B' : 'A';
        assert_false(opens(&key, "", changed));
        changed[i] = '\0';
        assert_false(opens(&key, "", changed));
    }
    assert_true(opens(&key, "", sealed));
}

TEST(a_key_is_the_same_however_an_editor_saved_it)
{
    SealingKey plain = key_of(LITERAL(KEY_TEXT)), saved = key_of(LITERAL("\xef\xbb\xbf " KEY_TEXT "\r\n"));

    assert_memory_equal(&plain, &saved, sizeof plain);
}

TEST(a_short_or_blank_key_is_refused)
{
    static const char *const texts[] = {"", "password\n", "                                        \n"};
    SealingKey key;
    Error err;

    FOR_EACH (text, texts) {
        assert_succeeds(file_replace(AT_FDCWD, "key", bytes_of_text(*text), 0600, &err));
        assert_fails(sealing_key_read("key", &key, &err), ERROR_INVALID);
    }
}

TEST(a_key_is_made_once_and_for_its_owner_alone)
{
    SealingKey keys[2];
    struct stat status;
    Error err;

    FOR_EACH (key, keys) {
        assert_succeeds(sealing_key_ensure("key", &err));
        assert_succeeds(sealing_key_read("key", key, &err));
    }
    assert_memory_equal(&keys[0], &keys[1], sizeof keys[0]);
    assert_int_equal(stat("key", &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_scratch_directory(a_text_opens_only_with_its_key_and_context),
        in_scratch_directory(the_stored_format_stays),
        in_scratch_directory(a_changed_or_shortened_text_does_not_open),
        in_scratch_directory(a_key_is_the_same_however_an_editor_saved_it),
        in_scratch_directory(a_short_or_blank_key_is_refused),
        in_scratch_directory(a_key_is_made_once_and_for_its_owner_alone),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
