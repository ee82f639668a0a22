/*
 * From a gateway's log socket to the recorder. Entries are first only looked at, and leave the socket once they are
 * recorded, so a server that dies in between loses none.
 */
#include "base/log.h"
#include "base/text.h"
#include "node/gateways.h"

enum {
    BATCH_MAX = 256,
    FLUSH_BATCHES_MAX = 64, /* more than the socket holds */
    TEXT_LENGTH_MAX = 2048,
    SECRETS_MAX = 64,
    LINES_LOGGED_MAX = 200,
};

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

static const struct {
    const char *key;
    json_type type;
    bool is_required;
    const char *const *words;
} FIELDS[] = {
    {"time", JSON_INTEGER, true, NULL},
    {"type", JSON_STRING, true, WORDS("lookup", "connection", "request")},
    {"phase", JSON_STRING, false, WORDS("open", "close")},
    {"verdict", JSON_STRING, true, WORDS("allowed", "denied", "failed")},
    {"rule", JSON_STRING, true, NULL},
    {"reason", JSON_STRING, false, NULL},
    {"protocol", JSON_STRING, true, NULL},
    {"connection", JSON_INTEGER, false, NULL},
    {"host", JSON_STRING, false, NULL},
    {"record_type", JSON_STRING, false, NULL},
    {"address", JSON_STRING, false, NULL},
    {"port", JSON_INTEGER, false, NULL},
    {"method", JSON_STRING, false, NULL},
    {"path", JSON_STRING, false, NULL},
    {"status", JSON_INTEGER, false, NULL},
    {"bytes_sent", JSON_INTEGER, true, NULL},
    {"bytes_received", JSON_INTEGER, true, NULL},
    {"secrets", JSON_ARRAY, false, NULL},
};

static bool is_sound(const json_t *value)
{
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (i == SECRETS_MAX || !json_is_string(json_array_get(value, i)))
            return false;
    }
    return json_integer_value(value) >= 0 && json_string_length(value) <= TEXT_LENGTH_MAX;
}

/* Only the fields that we know, or null. */
static json_t *read_entry(Bytes packet)
{
    Error malformed;
    AUTO(json_decref) json_t *given = json_parse_request(packet, &malformed);
    AUTO(json_decref) json_t *entry = json_object();

    FOR_EACH (field, FIELDS) {
        json_t *value = json_object_get(given, field->key);

        if (!value && !field->is_required)
            continue;
        if (!value || json_typeof(value) != field->type || !is_sound(value) ||
            (field->words && text_index(field->words, json_string_value(value)) < 0))
            return NULL;
        json_object_set(entry, field->key, value);
    }
    json_set(entry, "time", json_integer(MIN(json_get_number(entry, "time"), clock_wall())));
    return TAKE(entry);
}

static void record(Gateways *gateways, Gateway *gateway, const json_t *entries)
{
    Id tenant, sandbox;

    {
        LOCK(&gateway->lock);

        tenant = gateway->tenant;
        sandbox = gateway->sandbox;
    }
    pthread_rwlock_rdlock(&gateways->recording);
    if (gateways->record && id_is_set(&sandbox) && json_array_size(entries) > 0)
        gateways->record(gateways->context, &tenant, &sandbox, entries);
    pthread_rwlock_unlock(&gateways->recording);
}

int gateway_record_some(Gateways *gateways, Gateway *gateway)
{
    LOCK(&gateway->reading);
    AUTO(json_decref) json_t *entries = json_array();
    AUTO(free) char *packet = allocate(GATEWAY_ENTRY_MAX);
    ssize_t size = 0;
    int count = 0;

    socket_set_option(gateway->log, SOL_SOCKET, SO_PEEK_OFF, 0);
    for (; count < BATCH_MAX && (size = recv(gateway->log, packet, GATEWAY_ENTRY_MAX, MSG_PEEK | MSG_DONTWAIT)) > 0;
         count++) {
        if (json_array_append_new(entries, read_entry((Bytes){packet, (size_t)size})) < 0 &&
            gateway->lines_logged++ < LINES_LOGGED_MAX)
            log_warning("machine %s: %.*s", gateway->machine.text, (int)MIN(size, TEXT_LENGTH_MAX), packet);
    }
    record(gateways, gateway, entries);
    for (int i = 0; i < count; i++)
        recv(gateway->log, packet, 1, MSG_DONTWAIT);
    return count == 0 && size == 0 ? -1 : count;
}

void machine_flush_egress(Machine *machine)
{
    for (int i = 0; i < FLUSH_BATCHES_MAX && machine->gateway; i++) {
        if (gateway_record_some(machine->node->gateways, machine->gateway) < BATCH_MAX)
            return;
    }
}

void node_record_egress(Node *node, EgressRecorder *record_entries, void *context)
{
    pthread_rwlock_wrlock(&node->gateways->recording);
    node->gateways->record = record_entries;
    node->gateways->context = context;
    pthread_rwlock_unlock(&node->gateways->recording);
}
