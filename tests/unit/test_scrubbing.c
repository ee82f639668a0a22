/* What the gateway does to a response that may hold a secret, wherever the network happens to cut it. */
#include <zlib.h>

#include "base/text.h"
#include "gateway/body.h"
#include "gateway/sniff.h"
#include "unit.h"

#define SECRET "s3cr3t/s3"

/* False if the body was refused. */
static bool scrub(Framer *framer, const char *encoding, Bytes input, size_t piece, Buffer *output)
{
    AUTO_STRINGS Strings spellings = {0};
    __attribute__((cleanup(body_free))) Body body = {.redact = framer, .redactor.spellings = &spellings};

    secret_spell(SECRET, &spellings);
    body.decoder = encoding ? decoder_open(encoding) : NULL;
    for (size_t at = 0; !body.is_done;) {
        if (!body_advance(&body))
            return false;
        assert_in_range(body.ready.size, 0, 128 * KIB);
        if (body.ready.size == 0 && !body.is_done) {
            assert_false(body.has_ended);
            buffer_append(&body.received, (const char *)input.data + at, MIN(piece, input.size - at));
            at += MIN(piece, input.size - at);
            body.has_ended = at == input.size;
        }
        buffer_move(&body.ready, output);
    }
    return true;
}

static void assert_scrubs(Framer *framer, const char *encoding, Bytes input, Bytes expected)
{
    for (size_t piece = 1; piece <= input.size; piece++) {
        AUTO_BUFFER Buffer output = {0};

        assert_true(scrub(framer, encoding, input, piece, &output));
        assert_int_equal(output.size, expected.size);
        assert_memory_equal(output.data, expected.data, expected.size);
    }
}

TEST(every_spelling_is_covered_at_every_cut)
{
    assert_scrubs(redact_plain, NULL, LITERAL("a" SECRET "cr3t/s3 s3cr3t%2Fs3 \"s3cr3t\\/s3\" s3cr3t/s"),
                  LITERAL("a**************** *********** \"**********\" s3cr3t/s"));
}

TEST(a_secret_is_known_as_common_json_writers_escape_it)
{
    AUTO_STRINGS Strings spellings = {0};
    char text[] = "a+b\\u003d a\\u002Bb= a&#43;b=";

    secret_spell("a+b=", &spellings);
    redact_text(&spellings, text);
    assert_string_equal(text, "********* ********* ********");
}

static size_t held_back(const char *text)
{
    AUTO_STRINGS Strings spellings = {0};
    __attribute__((cleanup(redactor_free))) Redactor redactor = {.spellings = &spellings};
    AUTO_BUFFER Buffer output = {0};

    secret_spell(SECRET, &spellings);
    redactor_pass(&redactor, bytes_of_text(text), &output);
    return strlen(text) - output.size;
}

TEST(what_is_held_back_does_not_depend_on_the_secrets_letters)
{
    assert_int_equal(held_back("data: s3c"), held_back("data: xyz"));
    assert_int_equal(held_back("data: s3c\n\n"), 0);
}

TEST(a_compressed_body_is_scrubbed_in_bounded_pieces)
{
    const size_t size = 8 * MIB;
    AUTO(free) uint8_t *clear = allocate(size);
    AUTO(free) uint8_t *packed = allocate(size);
    AUTO_BUFFER Buffer output = {0};
    uLongf packed_size = size;

    memcpy(clear + 64 * KIB - 3, SECRET, sizeof SECRET);
    assert_int_equal(compress(packed, &packed_size, clear, size), Z_OK);
    assert_true(scrub(redact_plain, "deflate", (Bytes){packed, packed_size}, size, &output));
    assert_int_equal(output.size, size);
    assert_string_equal(output.data + 64 * KIB - 3, "*********");
    assert_false(scrub(redact_plain, "deflate", (Bytes){packed, packed_size - 1}, size, &output));
    assert_false(scrub(redact_plain, "br", LITERAL("\xff\xff" SECRET), size, &output));
    assert_false(scrub(redact_plain, "zstd", LITERAL(SECRET), size, &output));
}

TEST(a_secret_is_found_across_websocket_fragments_and_in_pings)
{
    AUTO_BUFFER Buffer output = {0};

    assert_scrubs(redact_websocket, NULL,
                  LITERAL("\x01\x04s3cr\x89\x09" SECRET "\x80\x05"
                          "3t/s3\x82\x00"),
                  LITERAL("\x89\x09*********\x81\x09*********\x82\x00"));
    assert_false(scrub(redact_websocket, NULL, LITERAL("\xc1\x01x"), 1, &output));
}

TEST(grpc_messages_keep_their_frames)
{
    AUTO_BUFFER Buffer output = {0};

    assert_scrubs(redact_grpc, NULL, LITERAL("\0\0\0\0\x09" SECRET "\0\0\0\0\0\0\0\0\0\x02s3"),
                  LITERAL("\0\0\0\0\x09*********\0\0\0\0\0\0\0\0\0\x02s3"));
    assert_false(scrub(redact_grpc, NULL, LITERAL("\1\0\0\0\1x"), 1, &output));
}

static bool alarms(Bytes bytes)
{
    Watch watch = {.seen = 0};

    for (size_t at = 0; at < bytes.size; at++) {
        if (watch_sees_web(&watch, (Bytes){(const char *)bytes.data + at, 1}))
            return true;
    }
    return false;
}

TEST(the_watch_knows_the_web_in_disguise_and_lets_other_protocols_be)
{
    const Bytes web[] = {LITERAL("\r\n get\t/\thttp/1.1"), LITERAL("x / HTTP/2"), LITERAL("\x16\x00\x00\x00\x40\x01"),
                         LITERAL("\x15\x03\x01"), LITERAL("\x80\x2e\x01")};
    const Bytes others[] = {LITERAL("SSH-2.0-OpenSSH_9.2\r\n"), LITERAL("\0\0\0\x08\x04\xd2\x16\x2f"),
                            LITERAL("*1\r\n$6\r\n HTTP/\r\n"), LITERAL("EHLO a.test\r\n")};

    FOR_EACH (bytes, web)
        assert_true(alarms(*bytes));
    FOR_EACH (bytes, others)
        assert_false(alarms(*bytes));
    assert_int_equal(sniff(LITERAL("GET / HT")), SNIFFED_TOO_LITTLE);
    assert_int_equal(sniff(LITERAL("GET / HTTP/1.1")), SNIFFED_HTTP1);
    assert_int_equal(sniff(LITERAL("GET key\r\n")), SNIFFED_OTHER);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_is_covered_at_every_cut),
        cmocka_unit_test(a_secret_is_known_as_common_json_writers_escape_it),
        cmocka_unit_test(what_is_held_back_does_not_depend_on_the_secrets_letters),
        cmocka_unit_test(a_compressed_body_is_scrubbed_in_bounded_pieces),
        cmocka_unit_test(a_secret_is_found_across_websocket_fragments_and_in_pings),
        cmocka_unit_test(grpc_messages_keep_their_frames),
        cmocka_unit_test(the_watch_knows_the_web_in_disguise_and_lets_other_protocols_be),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
