#include "base/digest.h"
#include "base/file.h"
#include "unit.h"

TEST(digests_match_the_published_vectors)
{
    assert_string_equal(digest_text(digest_of(LITERAL("abc"))).text,
                        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    assert_string_equal(digest_text(digest_keyed(LITERAL("Jefe"), LITERAL("what do ya want for nothing?"))).text,
                        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
}

TEST(a_file_of_several_blocks_has_the_digest_of_its_bytes)
{
    size_t size = 2 * MIB + 1;
    AUTO(free) char *contents = allocate(size);
    Digest digest;
    Error err;

    contents[size - 1] = 'x';
    assert_succeeds(file_create(AT_FDCWD, "file", (Bytes){contents, size}, 0600, &err));
    assert_succeeds(digest_of_file(AT_FDCWD, "file", &digest, &err));
    assert_string_equal(digest_text(digest).text, digest_text(digest_of((Bytes){contents, size})).text);
}

TEST(a_prefix_of_a_secret_is_not_the_secret)
{
    assert_true(secrets_equal("secret", "secret"));
    assert_false(secrets_equal("secre", "secret"));
    assert_false(secrets_equal("", "secret"));
    assert_false(secrets_equal("secreT", "secret"));
}

TEST(base64_is_padded_and_appends)
{
    AUTO_BUFFER Buffer text = {0};

    base64_encode(LITERAL(""), &text);
    base64_encode(LITERAL("f"), &text);
    base64_encode(LITERAL("fo"), &text);
    base64_encode(LITERAL("\xfb\xff\xfe"), &text);
    assert_string_equal(buffer_text(&text), "Zg==Zm8=+//+");
}

TEST(base64_round_trips_every_length_and_byte)
{
    uint8_t bytes[256];

    for (size_t size = 1; size <= sizeof bytes; size++) {
        AUTO_BUFFER Buffer text = {0}, decoded = {0};

        bytes[size - 1] = (uint8_t)(size - 1);
        base64_encode((Bytes){bytes, size}, &text);
        assert_true(base64_decode(buffer_bytes(&text), &decoded));
        assert_int_equal(decoded.size, size);
        assert_memory_equal(decoded.data, bytes, size);
    }
}

TEST(base64_refuses_what_openssl_would_let_through)
{
    static const char *const wrong[] = {
        "Zg",       "Zg=",          "====", "Z===", "Z=g=",     "Zg==Zg==",
        "    Zm8=", "Zm9v\n\n\n\n", "Zm 8", "-__-", "Zm9v----", "Zm8\xff",
    };

    FOR_EACH (text, wrong) {
        AUTO_BUFFER Buffer decoded = {0};

        if (base64_decode(bytes_of_text(*text), &decoded) || decoded.size > 0)
            fail_msg("\"%s\" was taken", *text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(digests_match_the_published_vectors),
        in_scratch_directory(a_file_of_several_blocks_has_the_digest_of_its_bytes),
        cmocka_unit_test(a_prefix_of_a_secret_is_not_the_secret),
        cmocka_unit_test(base64_is_padded_and_appends),
        cmocka_unit_test(base64_round_trips_every_length_and_byte),
        cmocka_unit_test(base64_refuses_what_openssl_would_let_through),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
