#include "gateway/dns.h"

#include <resolv.h>

#include "base/text.h"
#include "gateway/audit.h"
#include "gateway/flow.h"
#include "gateway/host.h"
#include "gateway/resolver.h"

enum {
    STREAM_TIMEOUT = 10 * 1000,
    TYPE_SVCB = 64,
    TYPE_HTTPS = 65,
    POINTER_TO_QUESTION = 0xc000 | NS_HFIXEDSZ,
};

typedef struct {
    char typed[NS_MAXDNAME];
    HostName name;
    int type;
    size_t size; /* of the header and the question */
} Question;

/* Other types have no records here. That keeps guests from IPv6, QUIC and encrypted ClientHellos. */
static const struct {
    const char *name;
    int type;
    bool is_fetched;
} TYPES[] = {
    {"A", ns_t_a, false},    {"AAAA", ns_t_aaaa, false},  {"HTTPS", TYPE_HTTPS, false}, {"SVCB", TYPE_SVCB, false},
    {"CAA", ns_t_caa, true}, {"CNAME", ns_t_cname, true}, {"MX", ns_t_mx, true},        {"NS", ns_t_ns, true},
    {"PTR", ns_t_ptr, true}, {"SOA", ns_t_soa, true},     {"SRV", ns_t_srv, true},      {"TXT", ns_t_txt, true},
};

static HEADER *header_of(Buffer *message)
{
    return (HEADER *)message->data;
}

static bool read_question(Bytes query, Question *question)
{
    const uint8_t *start = query.data, *end = start + query.size, *at = start + NS_HFIXEDSZ;
    HEADER header;
    int length = dn_expand(start, end, at, question->typed, sizeof question->typed);

    memcpy(&header, start, sizeof header);
    if (header.opcode != ns_o_query || ntohs(header.qdcount) != 1 || length < 0 || end - at < length + NS_QFIXEDSZ)
        return false;
    at += length;
    question->type = (int)ns_get16(at);
    question->size = (size_t)(at - start) + NS_QFIXEDSZ;
    /* A name that is shorter than its text is compressed, which a question never needs. */
    return ns_get16(at + NS_INT16SZ) == ns_c_in && at[-1] == 0 &&
           (strchr(question->typed, '\\') || (size_t)length == strlen(question->typed) + 2 || length == 1);
}

static void start_reply(Bytes query, size_t size, Buffer *reply)
{
    buffer_append(reply, query.data, size);

    HEADER *header = header_of(reply);

    *header = (HEADER){.id = header->id, .qr = 1, .rd = header->rd, .ra = 1, .qdcount = htons(size > NS_HFIXEDSZ)};
}

static void add_address(Buffer *reply, const Address *address, uint32_t seconds)
{
    struct in_addr ipv4 = address_ipv4(address);
    const uint16_t head[] = {htons(POINTER_TO_QUESTION), htons(ns_t_a),     htons(ns_c_in), 0,
                             htons((uint16_t)seconds),   htons(sizeof ipv4)};

    buffer_append(reply, head, sizeof head);
    buffer_append(reply, &ipv4, sizeof ipv4);
    header_of(reply)->ancount = htons((uint16_t)(ntohs((uint16_t)header_of(reply)->ancount) + 1));
}

/* A closed address is left out, so that the guest does not learn it. If all are, the last one's verdict stands. */
static int answer_addresses(const Config *config, const char *name, Verdict *verdict, Address *first, Buffer *reply,
                            Error *err)
{
    Lookup lookup;
    int result = resolver_look_up(name, &lookup, err);

    *verdict = lookup.verdict;
    for (size_t i = 0; result == 0 && i < lookup.count; i++) {
        const Address *address = &lookup.addresses[i];
        Attempt attempt = {.name = name, .address = address, .is_own = host_has_address(address)};
        Verdict own = policy_decide_answer(config->policy, &config->perimeter, &attempt);

        if (header_of(reply)->ancount == 0) {
            *verdict = own;
            *first = *address;
        }
        if (own.is_allowed)
            add_address(reply, address, lookup.seconds_left);
    }
    if (!lookup.exists)
        header_of(reply)->rcode = ns_r_nxdomain;
    return result;
}

/* Upstream's question has the same length as the guest's, so the pointers in its records still hold. */
static int answer_by_fetching(const Question *question, Verdict *verdict, Buffer *reply, Error *err)
{
    AUTO_BUFFER Buffer fetched = {0};

    if (resolver_fetch(question->name.text, question->type, verdict, &fetched, err) < 0)
        return -1;
    if (fetched.size > 0)
        header_of(reply)->rcode = header_of(&fetched)->rcode;
    if (fetched.size > question->size) {
        buffer_append(reply, fetched.data + question->size, fetched.size - question->size);
        header_of(reply)->ancount = header_of(&fetched)->ancount;
    }
    return 0;
}

static void answer(Question *question, Buffer *reply)
{
    AUTO(config_unref) Config *config = flows_config();
    Verdict verdict = verdict_of_platform("malformed_name");
    const char *type_name = "other";
    bool is_fetched = false;
    Address first = {0};
    int result = 0;
    Error err;

    FOR_EACH (type, TYPES) {
        if (type->type == question->type) {
            type_name = type->name;
            is_fetched = type->is_fetched;
        }
    }
    if (host_name_parse(bytes_of_text(question->typed), &question->name)) {
        verdict = policy_decide_lookup(config->policy, question->name.text);
        if (question->type == ns_t_a)
            result = answer_addresses(config, question->name.text, &verdict, &first, reply, &err);
        else if (is_fetched)
            result = answer_by_fetching(question, &verdict, reply, &err);
    }
    /* Not REFUSED, which musl's resolver ignores until it times out. */
    if (result < 0 || !verdict.is_allowed)
        header_of(reply)->rcode = result < 0 ? ns_r_servfail : ns_r_nxdomain;
    audit_write(&(Entry){
        .type = "lookup",
        .protocol = "dns",
        .attempt = &(Attempt){.name = *question->name.text ? question->name.text : question->typed,
                              .address = address_is_ipv4(&first) ? &first : NULL},
        .verdict = &verdict,
        .record_type = type_name,
        .reason = result < 0 ? err.message : NULL,
    });
}

bool dns_answer(Bytes query, bool is_datagram, Buffer *reply)
{
    Question question = {0};
    HEADER header;

    if (query.size < sizeof header)
        return false;
    memcpy(&header, query.data, sizeof header);
    if (header.qr)
        return false;
    if (!read_question(query, &question)) {
        start_reply(query, NS_HFIXEDSZ, reply);
        header_of(reply)->rcode = ns_r_formerr;
        return true;
    }
    start_reply(query, question.size, reply);
    answer(&question, reply);
    if (is_datagram && reply->size > NS_PACKETSZ) {
        reply->size = 0;
        start_reply(query, question.size, reply);
        header_of(reply)->tc = 1;
    }
    return true;
}

void dns_serve_stream(int fd)
{
    for (;;) {
        Wait wait = wait_for(STREAM_TIMEOUT);
        AUTO_BUFFER Buffer reply = {0};
        uint8_t query[DNS_QUERY_MAX];
        uint16_t size;
        Error err;

        if (io_read_exactly(fd, &size, sizeof size, wait, &err) < 0 || ntohs(size) > sizeof query ||
            io_read_exactly(fd, query, ntohs(size), wait, &err) < 0 ||
            !dns_answer((Bytes){query, ntohs(size)}, false, &reply))
            return;
        size = htons((uint16_t)reply.size);
        wait = wait_for(STREAM_TIMEOUT);
        if (io_write(fd, (Bytes){&size, sizeof size}, wait, &err) < 0 ||
            io_write(fd, buffer_bytes(&reply), wait, &err) < 0)
            return;
    }
}
