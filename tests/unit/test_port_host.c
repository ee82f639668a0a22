#include "ingress/host.h"
#include "unit.h"

#define SUFFIX "sb.example.com:8443"

TEST(a_name_is_read_however_it_is_spelled)
{
    static const char *const hosts[] = {
        "80-abc1.sb.example.com",  "80-sbx_abc1.sb.example.com",  "80-ABC1.SB.Example.com",
        "80-abc1.sb.example.com.", "80-abc1.sb.example.com:8443", "80-SBX_abc1.sb.example.com.:1",
    };

    FOR_EACH (host, hosts) {
        PortHost parsed = {0};

        assert_true(port_host_parse(*host, SUFFIX, &parsed));
        assert_string_equal(parsed.sandbox.text, "sbx_abc1");
        assert_int_equal(parsed.port, 80);
    }
}

TEST(other_hosts_are_no_port_s_name)
{
    static const char *const hosts[] = {
        NULL,
        "",
        "sb.example.com",
        "api.sb.example.com",
        "80-abc1",
        "80-abc1.example.com",
        "80-abc1.xsb.example.com",
        "80-abc1.sb.example.com.test",
        "80-abc1.sb.example.com..",
        "80-abc1.sb.example.com@other",
        "x.80-abc1.sb.example.com",
        "0-abc1.sb.example.com",
        "65536-abc1.sb.example.com",
        "-abc1.sb.example.com",
        "80-.sb.example.com",
        "80-sbx_.sb.example.com",
        "80-a-b.sb.example.com",
        "80-aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa.sb.example.com",
        "[::1]:8443",
    };
    PortHost parsed;

    FOR_EACH (host, hosts) {
        if (port_host_parse(*host, SUFFIX, &parsed))
            fail_msg("%s was taken", *host);
    }
}

TEST(a_name_is_written_as_e2b_s_clients_write_it)
{
    AUTO(free) char *text = port_host_text(&(PortHost){id_of("sbx_abc1"), 65535}, SUFFIX);

    assert_string_equal(text, "65535-abc1." SUFFIX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_name_is_read_however_it_is_spelled),
        cmocka_unit_test(other_hosts_are_no_port_s_name),
        cmocka_unit_test(a_name_is_written_as_e2b_s_clients_write_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
