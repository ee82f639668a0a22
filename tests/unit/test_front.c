#include "base/text.h"
#include "front/route.h"
#include "http/forward.h"
#include "unit.h"

static Error err;

static Destination route_of(const char *method, const char *target)
{
    return route_find(&(HttpHead){.method = method, .target = target}, "sb.localhost");
}

static void a_request_goes_by_what_its_path_names(void **state)
{
    static const struct {
        const char *method, *target;
        DestinationKind kind;
        const char *id;
    } cases[] = {
        {"POST", "/v1/sandboxes", TO_CREATE, ""},
        {"POST", "/api/v1/sandboxes?x=1", TO_CREATE, ""},
        {"GET", "/v1/sandboxes", TO_ANY, ""},
        {"DELETE", "/v1/sandboxes?metadata=a=b", TO_EVERY, ""},
        {"GET", "/v1/sandboxes/sbx_a1", TO_SANDBOX, "sbx_a1"},
        {"POST", "/v1/sandboxes/sbx_a1:pause", TO_SANDBOX, "sbx_a1"},
        {"POST", "/v1/sandboxes/sbx_a1/files:write", TO_SANDBOX, "sbx_a1"},
        {"GET", "/v1/sandboxes/sbx_%27", TO_ANY, ""},
        {"PUT", "/v1/sessions/port_1/proxy/a//%zz?%", TO_SESSION, "port_1"},
        {"GET", "/v1/operations/op_1/events", TO_OPERATION, "op_1"},
        {"POST", "/v1/builds/bld_1:cancel", TO_BUILD, "bld_1"},
        {"POST", "/v2/sandboxes/a1/connect", TO_SANDBOX, "sbx_a1"},
        {"GET", "/templates/py/builds/12-34/status", TO_BUILD, "bld_1234"},
        {"PUT", "/templates/uploads?permit=acme.1.2", TO_BUILDER, "acme"},
        {"GET", "/files?path=a&signature=v1_x", TO_SEARCH, ""},
        {"GET", "/healthz", TO_SELF, ""},
        {"OPTIONS", "*", TO_ANY, ""},
    };

    (void)state;
    FOR_EACH (wanted, cases) {
        Destination found = route_of(wanted->method, wanted->target);

        if (found.kind != wanted->kind || !text_equal(found.id.text, wanted->id))
            fail_msg("%s went to %s \"%s\"", wanted->target, DESTINATION_NAMES[found.kind], found.id.text);
    }
}

static void a_record_counts_only_once_it_is_whole(void **state)
{
    HttpExchange exchange = {.mark = "{\"at\": 1}", .taken = 7};
    AUTO_BUFFER Buffer wire = {0}, out = {0};
    RecordReader reader = {0};

    (void)state;
    forward_append_record(&exchange, bytes_of_text("one\n"), &wire);

    size_t first_size = wire.size;

    exchange = (HttpExchange){.mark = "{\"at\": 2}", .taken = 9, .is_handed_over = true};
    forward_append_record(&exchange, bytes_of_text("0 0 0 \n"), &wire);
    for (size_t size = 1; size <= wire.size; size++) {
        size_t whole = (size_t)(size >= first_size) + (size == wire.size);

        assert_int_equal(forward_read_records(&reader, (Bytes){wire.data + size - 1, 1}, &out, &err), 0);
        assert_string_equal(buffer_text(&out), ((const char *[]){"", "one\n", "one\n0 0 0 \n"})[whole]);
        assert_string_equal(reader.mark, ((const char *[]){"", "{\"at\": 1}", "{\"at\": 2}"})[whole]);
        assert_int_equal(reader.taken, ((const uint64_t[]){0, 7, 9})[whole]);
        assert_int_equal(reader.was_last, whole == 2);
    }
    buffer_free(&reader.input);
}

static void a_malformed_record_gives_the_client_nothing(void **state)
{
    static const char *const cases[] = {"\n", "1 0 0\nx", "-1 0 0 \nx", "1 x 0 \nx", "1 0 2 \nx", "99999999 0 0 \nx"};

    (void)state;
    FOR_EACH (text, cases) {
        AUTO_BUFFER Buffer out = {0};
        RecordReader reader = {0};

        assert_int_equal(forward_read_records(&reader, bytes_of_text(*text), &out, &err), -1);
        assert_int_equal(out.size, 0);
        buffer_free(&reader.input);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_goes_by_what_its_path_names),
        cmocka_unit_test(a_record_counts_only_once_it_is_whole),
        cmocka_unit_test(a_malformed_record_gives_the_client_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
