#include "gateway/resolver.h"

#include <resolv.h>

#include "base/id.h"
#include "base/text.h"
#include "base/thread.h"
#include "gateway/flow.h"
#include "gateway/host.h"

enum {
    BINDINGS_MAX = 4096,
    NAMES_PER_ADDRESS_MAX = 32,
    ALIASES_MAX = 8,
    TRIES = 2, /* of each server */
    TRY_TIMEOUT = 2000,
    DATAGRAM_MAX = 4096,
    CACHE_SECONDS_MAX = 60,
    BINDING_LIFETIME = 5 * 60 * 1000, /* programs keep an address for longer than DNS tells them to */
};

typedef struct {
    HostName name;
    Address address;
    int64_t found_at, fresh_until;
} Binding;

static struct {
    pthread_mutex_t lock;
    Binding items[BINDINGS_MAX]; /* the earliest first */
    size_t count;
} bindings = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void bind_name(const char *name, const Lookup *lookup)
{
    int64_t now = clock_monotonic();
    size_t kept = 0;

    LOCK(&bindings.lock);

    size_t excess = MAX(bindings.count + lookup->count, BINDINGS_MAX) - BINDINGS_MAX;

    for (size_t i = excess; i < bindings.count; i++) {
        const Binding *old = &bindings.items[i];
        bool is_renewed = false;

        for (size_t j = 0; j < lookup->count; j++)
            is_renewed |= address_equal(&old->address, &lookup->addresses[j]) && text_equal(old->name.text, name);
        if (!is_renewed && now - old->found_at < BINDING_LIFETIME)
            memmove(&bindings.items[kept++], old, sizeof *old);
    }
    for (size_t i = 0; i < lookup->count; i++, kept++) {
        bindings.items[kept] = (Binding){
            .address = lookup->addresses[i], .found_at = now, .fresh_until = now + SECONDS(lookup->seconds_left)};
        TEXT_COPY(bindings.items[kept].name.text, name);
    }
    bindings.count = kept;
}

static bool recall(const char *name, Lookup *lookup)
{
    int64_t now = clock_monotonic();

    LOCK(&bindings.lock);

    for (size_t i = 0; i < bindings.count && lookup->count < LOOKUP_ADDRESSES_MAX; i++) {
        const Binding *binding = &bindings.items[i];

        if (binding->fresh_until > now && text_equal(binding->name.text, name)) {
            lookup->addresses[lookup->count++] = binding->address;
            lookup->seconds_left = (uint32_t)((binding->fresh_until - now) / SECONDS(1));
        }
    }
    return lookup->is_recalled = lookup->exists = lookup->count > 0;
}

void resolver_names_of(const Address *address, Strings *names)
{
    int64_t now = clock_monotonic();

    LOCK(&bindings.lock);

    for (size_t i = bindings.count; i-- > 0 && names->count < NAMES_PER_ADDRESS_MAX;) {
        const Binding *binding = &bindings.items[i];

        if (address_equal(&binding->address, address) && now - binding->found_at < BINDING_LIFETIME)
            strings_add(names, binding->name.text);
    }
}

void resolver_expire(void)
{
    LOCK(&bindings.lock);

    for (size_t i = 0; i < bindings.count; i++)
        bindings.items[i].fresh_until = 0;
}

/* Made of the name's one spelling and the type. Nothing else of the guest's goes upstream. */
static void write_query(const char *name, int type, Buffer *query)
{
    HEADER header = {.rd = 1, .qdcount = htons(1)};
    uint16_t id, tail[] = {htons((uint16_t)type), htons(ns_c_in)};

    random_fill(&id, sizeof id);
    header.id = id;
    buffer_append(query, &header, sizeof header);
    query->size += (size_t)dn_comp(name, buffer_reserve(query, NS_MAXCDNAME), NS_MAXCDNAME, NULL, NULL);
    buffer_append(query, tail, sizeof tail);
}

static bool answers(const Buffer *reply, const Buffer *query)
{
    const HEADER *asked = (const HEADER *)query->data, *answered = (const HEADER *)reply->data;

    return reply->size >= query->size && answered->id == asked->id && answered->qr &&
           answered->qdcount == asked->qdcount && memcmp(answered + 1, asked + 1, query->size - sizeof *asked) == 0;
}

static int ask_by_tcp(const Peer *server, const Buffer *query, Buffer *reply, Error *err)
{
    AUTO_FD int fd = host_begin_connection(server, SOCK_STREAM, err);
    AUTO_BUFFER Buffer framed = {0};
    Wait wait = wait_for(TRY_TIMEOUT);
    uint16_t size = htons((uint16_t)query->size);

    buffer_append(&framed, &size, sizeof size);
    buffer_append(&framed, query->data, query->size);
    reply->size = 0;
    if (fd < 0 || host_finish_connection(fd, wait, err) < 0 || io_write(fd, buffer_bytes(&framed), wait, err) < 0 ||
        io_read_exactly(fd, &size, sizeof size, wait, err) < 0 ||
        io_read_exactly(fd, buffer_reserve(reply, ntohs(size)), ntohs(size), wait, err) < 0)
        return -1;
    reply->size = ntohs(size);
    return answers(reply, query) ? 0 : error_set(err, ERROR_PROTOCOL, "the answer is to another question");
}

static int ask_server(const Peer *server, const Buffer *query, Buffer *reply, Error *err)
{
    AUTO_FD int fd = host_begin_connection(server, SOCK_DGRAM, err);
    Wait wait = wait_for(TRY_TIMEOUT);

    if (fd < 0 || io_write(fd, buffer_bytes(query), wait, err) < 0)
        return -1;
    do {
        reply->size = 0;

        ssize_t size = wait_is_over(wait) ? error_set(err, ERROR_TIMEOUT, "timed out")
                                          : io_read(fd, buffer_reserve(reply, DATAGRAM_MAX), DATAGRAM_MAX, wait, err);

        if (size < 0)
            return -1;
        reply->size = (size_t)size;
    } while (!answers(reply, query));
    if (((const HEADER *)reply->data)->tc && ask_by_tcp(server, query, reply, err) < 0)
        return -1;

    unsigned code = ((const HEADER *)reply->data)->rcode;

    return code == ns_r_noerror || code == ns_r_nxdomain
               ? 0
               : error_set(err, ERROR_UNAVAILABLE, "the DNS server failed with code %u", code);
}

/* A lookup takes long enough for the policy to change, so it goes by the one in force at each step. */
static bool check_name(const char *name, bool is_alias, Verdict *verdict)
{
    AUTO(config_unref) Config *config = flows_config();
    Verdict own = policy_decide_lookup(config->policy, name);

    /* An alias needs no allow rule of its own, but can be denied. */
    if (!is_alias || (!own.is_allowed && own.grounds == BY_NAME))
        *verdict = own;
    return verdict->is_allowed;
}

/* Gives 1 and the message, or 0 for a name that is denied. */
static int ask_upstream(const char *name, int type, Verdict *verdict, Buffer *reply, ns_msg *message, Error *err)
{
    AUTO(config_unref) Config *config = flows_config();
    AUTO_BUFFER Buffer query = {0};

    write_query(name, type, &query);
    error_set(err, ERROR_UNAVAILABLE, "there is no DNS server (berth serve --dns)");
    for (size_t try = 0; check_name(name, false, verdict); try++) {
        if (try == TRIES * config->dns_count)
            return error_wrap(err, "look up %s", name);
        if (ask_server(&config->dns[try % config->dns_count], &query, reply, err) < 0)
            continue;
        if (ns_initparse((const uint8_t *)reply->data, (int)reply->size, message) == 0)
            return 1;
        error_set(err, ERROR_PROTOCOL, "the DNS server's answer is malformed");
    }
    return 0;
}

static bool is_record_of(ns_msg *message, int index, const HostName *name, ns_type type, ns_rr *record)
{
    HostName owner;

    return ns_parserr(message, ns_s_an, index, record) == 0 && ns_rr_type(*record) == type &&
           ns_rr_class(*record) == ns_c_in && host_name_parse(bytes_of_text(ns_rr_name(*record)), &owner) &&
           text_equal(owner.text, name->text);
}

static bool follow_alias(ns_msg *message, HostName *name, Lookup *lookup)
{
    char target[NS_MAXDNAME];
    ns_rr record;

    for (int i = 0; i < ns_msg_count(*message, ns_s_an); i++) {
        if (is_record_of(message, i, name, ns_t_cname, &record)) {
            lookup->seconds_left = MIN(lookup->seconds_left, ns_rr_ttl(record));
            return dn_expand(ns_msg_base(*message), ns_msg_end(*message), ns_rr_rdata(record), target, sizeof target) >
                       0 &&
                   host_name_parse(bytes_of_text(target), name);
        }
    }
    return false;
}

/* Gives the name at the end of the chain from the question. Only its records count. */
static HostName follow_aliases(ns_msg *message, const char *question, Lookup *lookup)
{
    HostName name;

    TEXT_COPY(name.text, question);
    lookup->seconds_left = CACHE_SECONDS_MAX;
    for (int hops = 0; hops < ALIASES_MAX && lookup->verdict.is_allowed && follow_alias(message, &name, lookup); hops++)
        check_name(name.text, true, &lookup->verdict);
    return name;
}

static void read_addresses(ns_msg *message, const char *question, Lookup *lookup)
{
    HostName name = follow_aliases(message, question, lookup);
    struct in_addr address;
    ns_rr record;

    lookup->exists = ns_msg_getflag(*message, ns_f_rcode) == ns_r_noerror;
    for (int i = 0;
         lookup->verdict.is_allowed && i < ns_msg_count(*message, ns_s_an) && lookup->count < LOOKUP_ADDRESSES_MAX;
         i++) {
        if (is_record_of(message, i, &name, ns_t_a, &record) && ns_rr_rdlen(record) == sizeof address) {
            memcpy(&address, ns_rr_rdata(record), sizeof address);
            lookup->addresses[lookup->count++] = address_of_ipv4(address);
            lookup->seconds_left = MIN(lookup->seconds_left, ns_rr_ttl(record));
        }
    }
}

int resolver_fetch(const char *name, int type, Verdict *verdict, Buffer *reply, Error *err)
{
    Lookup lookup = {0};
    ns_msg message;
    ns_rr last;
    int result = ask_upstream(name, type, &lookup.verdict, reply, &message, err);

    if (result > 0)
        follow_aliases(&message, name, &lookup);
    *verdict = lookup.verdict;
    if (result <= 0 || !verdict->is_allowed ||
        ns_parserr(&message, ns_s_an, ns_msg_count(message, ns_s_an) - 1, &last) < 0)
        reply->size = MIN(reply->size, NS_HFIXEDSZ);
    else
        reply->size = (size_t)(ns_rr_rdata(last) + ns_rr_rdlen(last) - ns_msg_base(message));
    return MIN(result, 0);
}

int resolver_look_up(const char *name, Lookup *lookup, Error *err)
{
    AUTO_BUFFER Buffer reply = {0};
    ns_msg message;

    *lookup = (Lookup){0};
    if (!check_name(name, false, &lookup->verdict) || recall(name, lookup))
        return 0;

    int result = ask_upstream(name, ns_t_a, &lookup->verdict, &reply, &message, err);

    if (result > 0) {
        read_addresses(&message, name, lookup);
        bind_name(name, lookup);
    }
    return MIN(result, 0);
}
