/*
 * The guest's DNS server, and the resolver behind it. The input is the guest's query, then TURN, then upstream's reply
 * without its id and its question. The linker puts the functions below in place of those that would reach a network.
 *
 * Upstream hears only of names that the policy allows, and the guest of no address that is closed to it.
 */
#include "gateway/dns.h"

#include <fnmatch.h>
#include <resolv.h>
#include <sys/socket.h>

#include "base/text.h"
#include "fuzz.h"
#include "gateway/audit.h"
#include "gateway/flow.h"
#include "gateway/host.h"
#include "gateway/resolver.h"

#define TURN "\n--\n"
#define POLICY                                                                                        \
    "{\"egress\": {\"default_action\": \"deny\", \"allow\": [{\"wildcard_domain\": \"*.api.test\"}]," \
    " \"deny\": [{\"domain\": \"bad.api.test\"}]}}"

static Bytes upstreams_reply;
static int upstream = -1;

void check_entry(const Entry *entry) __asm__("__wrap_audit_write");
bool has_no_address(const Address *address) __asm__("__wrap_host_has_address");
int connect_to_input(const Peer *peer, int type, Error *err) __asm__("__wrap_host_begin_connection");
int answer_from_input(int fd, Bytes query, Wait wait, Error *err) __asm__("__wrap_io_write");

void check_entry(const Entry *entry)
{
    REQUIRE(*entry->verdict->rule || entry->reason);
}

bool has_no_address(const Address *address)
{
    (void)address;
    return false;
}

int connect_to_input(const Peer *peer, int type, Error *err)
{
    int ends[2];

    (void)peer;
    if (type != SOCK_DGRAM)
        return error_set(err, ERROR_UNAVAILABLE, "upstream has no TCP");
    REQUIRE(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, ends) == 0);
    fd_close(&upstream);
    upstream = ends[1];
    return ends[0];
}

int answer_from_input(int fd, Bytes query, Wait wait, Error *err)
{
    const uint8_t *start = query.data;
    Bytes rest = upstreams_reply, fields = take(&rest, NS_HFIXEDSZ - NS_INT16SZ);
    AUTO_BUFFER Buffer reply = {0};
    char name[NS_MAXDNAME];

    (void)fd, (void)wait, (void)err;
    REQUIRE(dn_expand(start, start + query.size, start + NS_HFIXEDSZ, name, sizeof name) > 0);
    REQUIRE(fnmatch("*.api.test", name, 0) == 0 && !text_equal(name, "bad.api.test"));
    buffer_append(&reply, query.data, query.size);
    memcpy(reply.data + NS_INT16SZ, fields.data, fields.size);
    ((HEADER *)reply.data)->qr = 1;
    ((HEADER *)reply.data)->qdcount = htons(1);
    buffer_append(&reply, rest.data, rest.size);
    REQUIRE(send(upstream, reply.data, reply.size, 0) >= 0);
    return 0;
}

static void configure(void)
{
    static Config config = {.references = 1, .dns_count = 1};
    Error err;

    if (config.policy)
        return;

    AUTO(json_decref) json_t *json = json_parse(bytes_of_text(POLICY), &err);

    REQUIRE((config.policy = policy_parse(json, &err)));
    flows_reconfigure(&config);
}

static void check_addresses(const Buffer *reply)
{
    ns_msg message;
    ns_rr question, record;

    if (ns_initparse((const uint8_t *)reply->data, (int)reply->size, &message) < 0 ||
        ns_parserr(&message, ns_s_qd, 0, &question) < 0 || ns_rr_type(question) != ns_t_a)
        return;
    for (int i = 0; i < ns_msg_count(message, ns_s_an); i++) {
        REQUIRE(ns_parserr(&message, ns_s_an, i, &record) == 0 && ns_rr_rdlen(record) == NS_INADDRSZ);

        const uint8_t *address = ns_rr_rdata(record);

        REQUIRE(address[0] != 10 && address[0] != 127 && !(address[0] == 169 && address[1] == 254));
    }
}

void fuzz(Bytes input)
{
    Bytes query = take_until(&input, TURN);
    AUTO_BUFFER Buffer reply = {0};

    configure();
    resolver_expire();
    upstreams_reply = input;
    if (!dns_answer(take(&(Bytes){query.data, query.size}, DNS_QUERY_MAX), true, &reply))
        return;
    REQUIRE(reply.size >= NS_HFIXEDSZ && reply.size <= NS_PACKETSZ && memcmp(reply.data, query.data, NS_INT16SZ) == 0);
    check_addresses(&reply);
}
