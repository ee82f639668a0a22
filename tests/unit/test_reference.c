#include "image/registry.h"
#include "unit.h"

#define HEX "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

TEST(a_reference_means_what_it_means_to_docker)
{
    static const char *const cases[][2] = {
        {"python", "docker.io/library/python:latest"},
        {" python:3.13-slim\r\n", "docker.io/library/python:3.13-slim"},
        {"team/app:V_1", "docker.io/team/app:V_1"},
        {"index.docker.io/python", "docker.io/library/python:latest"},
        {"docker://Registry.Test/a/b__c/d--e.f", "registry.test/a/b__c/d--e.f:latest"},
        {"localhost/app", "localhost/app:latest"},
        {"localhost:5000", "docker.io/library/localhost:5000"},
        {"host:5000/app:1", "host:5000/app:1"},
        {"[::1]:5000/app", "[::1]:5000/app:latest"},
        {"app:1@sha256:" HEX, "docker.io/library/app@sha256:" HEX},
    };
    ImageReference reference;
    Error err;

    FOR_EACH (pair, cases) {
        assert_succeeds(reference_parse((*pair)[0], &reference, &err));

        AUTO(free) char *text = reference_text(&reference);

        assert_string_equal(text, (*pair)[1]);
    }
}

TEST(nothing_in_a_reference_can_change_the_url)
{
    static const char *const wrong[] = {
        "",
        ":",
        "Python",
        "app:",
        "app:.a",
        "app:a/b",
        "app:a?b",
        "a/../b",
        "a//b",
        "a/",
        "/a",
        "a___b",
        "a b",
        "a#b",
        "a%2fb",
        "https://host.test/app",
        "host.test:0/app",
        "host.test:65536/app",
        "host.test?/app",
        "[::1/app",
        "app@",
        "app@sha256:abc",
        "app@sha512:" HEX HEX,
    };
    ImageReference reference;
    Error err;

    FOR_EACH (text, wrong)
        assert_fails(reference_parse(*text, &reference, &err), ERROR_INVALID);
}

TEST(a_password_in_a_reference_is_refused_and_not_repeated)
{
    ImageReference reference;
    Error err;

    assert_fails(reference_parse("me:hunter2@host.test/app", &reference, &err), ERROR_INVALID);
    assert_null(strstr(err.message, "hunter2"));
}

TEST(a_challenge_is_read_with_quotes_commas_and_escapes)
{
    static const char challenge[] = "Bearer scope=\"repository:a:pull,push\", REALM = \"https://a.test/t?x=\\\"y\\\"\","
                                    "bare,service=plain, error=\"unended";
    static const char *const expected[][2] = {
        {"scope", "repository:a:pull,push"},
        {"realm", "https://a.test/t?x=\"y\""},
        {"service", "plain"},
        {"error", "unended"},
    };

    FOR_EACH (pair, expected) {
        AUTO(free) char *value = challenge_parameter(challenge, (*pair)[0]);

        assert_string_equal(value, (*pair)[1]);
    }
    assert_null(challenge_parameter(challenge, "push"));
    assert_null(challenge_parameter("Bearer", "realm"));
}

TEST(an_origin_is_the_host_that_would_be_dialled)
{
    AUTO(free) char *origin = url_origin("HTTPS://trusted.test:1@Other.Test/a?b");

    assert_string_equal(origin, "https://other.test:443");
    assert_null(url_origin("file:///etc/passwd"));
    assert_null(url_origin("other.test/a"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reference_means_what_it_means_to_docker),
        cmocka_unit_test(nothing_in_a_reference_can_change_the_url),
        cmocka_unit_test(a_password_in_a_reference_is_refused_and_not_repeated),
        cmocka_unit_test(a_challenge_is_read_with_quotes_commas_and_escapes),
        cmocka_unit_test(an_origin_is_the_host_that_would_be_dialled),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
