/* What the server makes of a gateway's log, which a guest may have taken over. */
#include <sys/socket.h>

#include "base/text.h"
#include "node/gateways.h"
#include "unit.h"

#define COMMON "\"bytes_received\":0,\"bytes_sent\":0,\"protocol\":\"tcp\",\"rule\":\"r\""
#define DENIAL "\"type\":\"connection\",\"verdict\":\"denied\""
#define SOUND "{" COMMON ",\"time\":1," DENIAL "}"

static void collect(void *texts, const Id *tenant, const Id *sandbox, const EgressBatch *batch)
{
    (void)tenant, (void)sandbox;
    for (size_t i = 0; i < batch->count; i++) {
        assert_string_equal(batch->entries[i].type, "connection");
        assert_int_equal(batch->entries[i].verdict, LOGGED_DENIED);
        strings_add(texts, batch->entries[i].text);
    }
}

/* Gives what was recorded, or null. */
static char *record(Bytes packet)
{
    AUTO_STRINGS Strings texts = {0};
    AUTO_DESCRIPTORS Descriptors ends = {.count = 2};

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.fds), 0);
    assert_int_equal(send(ends.fds[1], packet.data, packet.size, 0), packet.size);

    Gateways gateways = {.record = collect, .context = &texts};
    Gateway gateway = {.log = ends.fds[0], .sandbox = id_of("sbx_a")};

    assert_int_equal(gateway_record_some(&gateways, &gateway), 1);
    assert_int_equal(gateway_record_some(&gateways, &gateway), 0);
    return texts.count ? text_duplicate(texts.items[0]) : NULL;
}

TEST(a_sound_entry_is_recorded_without_the_fields_that_are_unknown)
{
    AUTO(free) char *plain = record(LITERAL(SOUND));
    AUTO(free) char *padded = record(LITERAL("{\"sequence\":7," COMMON ",\"time\":1," DENIAL "}"));

    assert_string_equal(plain, SOUND);
    assert_string_equal(padded, SOUND);
}

TEST(an_entry_cannot_be_from_the_future)
{
    int64_t before = clock_wall();
    AUTO(free) char *text = record(LITERAL("{" COMMON ",\"time\":9000000000000000," DENIAL "}"));
    AUTO(json_decref) json_t *entry = json_parse(bytes_of_text(text), &(Error){0});

    assert_in_range(json_get_number(entry, "time"), before, clock_wall());
}

TEST(what_is_no_sound_entry_is_not_recorded)
{
    static const char *const packets[] = {
        "the gateway crashed",
        "[" SOUND "]",
        SOUND SOUND,
        "{" COMMON "," DENIAL "}",
        "{" COMMON ",\"time\":-1," DENIAL "}",
        "{" COMMON ",\"time\":1,\"time\":2," DENIAL "}",
        "{" COMMON ",\"time\":1,\"secrets\":[1]," DENIAL "}",
        "{" COMMON ",\"time\":1,\"host\":\"a\\u0000b\"," DENIAL "}",
        "{" COMMON ",\"time\":1,\"host\":\"\xff\"," DENIAL "}",
        "{" COMMON ",\"time\":1,\"type\":\"other\",\"verdict\":\"denied\"}",
    };

    FOR_EACH (packet, packets) {
        AUTO(free) char *text = record(bytes_of_text(*packet));

        assert_null(text);
    }

    AUTO(free) char *cut_short = record(LITERAL("{" COMMON ",\"time\":1\0," DENIAL "}"));

    assert_null(cut_short);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_entry_is_recorded_without_the_fields_that_are_unknown),
        cmocka_unit_test(an_entry_cannot_be_from_the_future),
        cmocka_unit_test(what_is_no_sound_entry_is_not_recorded),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
