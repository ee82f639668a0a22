#include "http/url.h"
#include "unit.h"

TEST(every_byte_survives_encoding_and_decoding)
{
    AUTO_BUFFER Buffer encoded = {0};
    char all[256] = "";

    for (size_t i = 1; i < sizeof all; i++)
        all[i - 1] = (char)i;
    url_encode(&encoded, all);
    assert_null(strpbrk(buffer_text(&encoded), " +&=/?#\r\n\x80"));

    AUTO(free) char *decoded = url_decode(encoded.data, encoded.size, true);

    assert_string_equal(decoded, all);
}

TEST(a_path_keeps_its_plus_and_is_decoded_once)
{
    AUTO(free) char *decoded = url_decode("a+%252f%2F", 10, false);

    assert_string_equal(decoded, "a+%2f/");
}

TEST(a_malformed_escape_or_nul_is_refused)
{
    const Bytes wrong[] = {
        LITERAL("%"),   LITERAL("%4"),  LITERAL("%4g"),  LITERAL("%-1"),
        LITERAL("% 1"), LITERAL("%00"), LITERAL("a\0b"), {"%41", 2},
    };
    AUTO_STRINGS Strings pairs = {0};
    Error err;

    FOR_EACH (text, wrong)
        assert_null(url_decode(text->data, text->size, false));
    assert_fails(url_parse_query("path=a%00", &pairs, &err), ERROR_INVALID);
}

TEST(a_query_keeps_its_order_repeats_and_empty_values)
{
    static const char *const expected[] = {"m", "k=v", "flag", "", "m", "a b&c", "", "x", "last", ""};
    AUTO_STRINGS Strings pairs = {0};
    Error err;

    assert_succeeds(url_parse_query("&m=k=v&&flag&%6d=a+b%26c&=x&last=&", &pairs, &err));
    assert_int_equal(pairs.count, ARRAY_LEN(expected));
    for (size_t i = 0; i < ARRAY_LEN(expected); i++)
        assert_string_equal(pairs.items[i], expected[i]);
}

TEST(an_origin_has_its_scheme_s_port_unless_it_names_one)
{
    static const struct {
        const char *url, *endpoint;
        bool is_tls;
    } cases[] = {
        {"http://localhost", "localhost:80", false},
        {"HTTPS://berth.example/", "berth.example:443", true},
        {"http://127.0.0.1:08080", "127.0.0.1:8080", false},
        {"https://[::1]:65535", "[::1]:65535", true},
    };

    FOR_EACH (expected, cases) {
        Origin origin;
        Error err;

        assert_succeeds(origin_parse(expected->url, &origin, &err));

        AUTO(free) char *endpoint = endpoint_text(&origin.endpoint);

        assert_string_equal(endpoint, expected->endpoint);
        assert_int_equal(origin.is_tls, expected->is_tls);
    }
}

TEST(an_origin_is_a_scheme_a_host_and_a_port_only)
{
    static const char *const wrong[] = {
        "",           "host:80",     "ftp://host",       "http://",           "http://host/v1", "http://host?a",
        "http://::1", "http://[::1", "http://user@host", "http://host:65536", "http://host:",   "http://a\r\nb",
    };
    Origin origin;
    Error err;

    FOR_EACH (url, wrong)
        assert_fails(origin_parse(*url, &origin, &err), ERROR_INVALID);
}

TEST(an_endpoint_needs_a_port_and_a_host_that_fits)
{
    AUTO_BUFFER Buffer too_long = {0};
    Endpoint endpoint;
    Error err;

    buffer_printf(&too_long, "%0*d:80", (int)sizeof endpoint.host, 0);
    assert_fails(endpoint_parse(buffer_text(&too_long), NULL, &endpoint, &err), ERROR_INVALID);
    assert_fails(endpoint_parse("localhost", NULL, &endpoint, &err), ERROR_INVALID);
    assert_fails(endpoint_parse(":80", NULL, &endpoint, &err), ERROR_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_byte_survives_encoding_and_decoding),
        cmocka_unit_test(a_path_keeps_its_plus_and_is_decoded_once),
        cmocka_unit_test(a_malformed_escape_or_nul_is_refused),
        cmocka_unit_test(a_query_keeps_its_order_repeats_and_empty_values),
        cmocka_unit_test(an_origin_has_its_scheme_s_port_unless_it_names_one),
        cmocka_unit_test(an_origin_is_a_scheme_a_host_and_a_port_only),
        cmocka_unit_test(an_endpoint_needs_a_port_and_a_host_that_fits),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
