#include <ctype.h>
#include <fcntl.h>

#include "api/native/request.h"
#include "base/text.h"
#include "unit.h"

static const char *const SECURITY[] = {
    [ACCESS_API_KEY] = "[{\"apiKey\":[]},{\"apiKeyHeader\":[]}]",
    [ACCESS_PUBLIC] = "[]",
    [ACCESS_SESSION] = "[{\"attachToken\":[]}]",
};

static json_t *read_document(void)
{
    Error err;
    json_t *document = json_parse_file(AT_FDCWD, "src/api/native/openapi.json", &err);

    if (!document)
        fail_msg("%s", err.message);
    return document;
}

static const char *documented_method(const Route *route)
{
    return text_equal(route->method, ANY_METHOD) ? "GET" : route->method;
}

static json_t *operation_of(const json_t *document, const Route *route)
{
    char method[16];

    TEXT_COPY(method, documented_method(route));
    for (char *c = method; *c; c++)
        *c = (char)tolower((unsigned char)*c);

    json_t *operation = json_object_get(json_object_get(json_object_get(document, "paths"), route->pattern), method);

    if (!operation)
        fail_msg("openapi.json lacks %s %s", route->method, route->pattern);
    return operation;
}

static bool is_routed(const char *method, const char *path)
{
    for (const Route *route = ROUTES; route < ROUTES + ROUTE_COUNT; route++) {
        if (strcasecmp(documented_method(route), method) == 0 && text_equal(route->pattern, path))
            return true;
    }
    return false;
}

TEST(every_route_is_documented_with_the_credentials_that_it_needs)
{
    AUTO(json_decref) json_t *document = read_document();

    for (const Route *route = ROUTES; route < ROUTES + ROUTE_COUNT; route++) {
        const json_t *own = json_object_get(operation_of(document, route), "security");
        AUTO(free) char *security = json_canonical(own ? own : json_object_get(document, "security"));

        if (route->access >= ARRAY_LEN(SECURITY) || !text_equal(security, SECURITY[route->access]))
            fail_msg("%s %s is documented as needing %s", route->method, route->pattern, security);
    }
}

TEST(every_documented_operation_has_a_route)
{
    AUTO(json_decref) json_t *document = read_document();
    const char *path, *method;
    json_t *item, *operation;
    size_t count = 0;

    json_object_foreach (json_object_get(document, "paths"), path, item) {
        json_object_foreach (item, method, operation) {
            if (text_equal(method, "parameters"))
                continue;
            if (!is_routed(method, path))
                fail_msg("there is no route for %s %s", method, path);
            count++;
        }
    }
    assert_int_equal(count, ROUTE_COUNT);
}

TEST(the_document_has_the_program_s_version_and_states)
{
    AUTO(json_decref) json_t *document = read_document();
    const json_t *schemas = json_object_get(json_object_get(document, "components"), "schemas");
    const json_t *states = json_object_get(json_object_get(schemas, "SandboxState"), "enum");

    assert_string_equal(json_get_text(json_object_get(document, "info"), "version"), BERTH_VERSION);
    assert_int_equal(json_array_size(states), SANDBOX_STATES);
    for (size_t i = 0; i < SANDBOX_STATES; i++)
        assert_string_equal(json_string_value(json_array_get(states, i)), SANDBOX_STATE_NAMES[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_route_is_documented_with_the_credentials_that_it_needs),
        cmocka_unit_test(every_documented_operation_has_a_route),
        cmocka_unit_test(the_document_has_the_program_s_version_and_states),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
