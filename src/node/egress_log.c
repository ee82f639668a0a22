/*
 * From a gateway's log socket to the recorder. Entries are first only looked at, and leave the socket once they are
 * recorded, so a server that dies in between loses none.
 */
#include "base/log.h"
#include "base/text.h"
#include "node/gateways.h"

enum {
    FLUSH_BATCHES_MAX = 64, /* more than the socket holds */
    TEXT_LENGTH_MAX = 2048,
    SECRETS_MAX = 64,
    LINES_LOGGED_MAX = 200,
};

static const char *const TYPES[] = {"lookup", "connection", "request", NULL};
static const char *const ENDS[] = {"open", "close", NULL};

static const struct {
    const char *key;
    json_type type;
    bool is_required;
    const char *const *words;
} FIELDS[] = {
    {"time", JSON_INTEGER, true, NULL},
    {"type", JSON_STRING, true, TYPES},
    {"phase", JSON_STRING, false, ENDS},
    {"verdict", JSON_STRING, true, LOGGED_VERDICT_NAMES},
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

/* Gives the number of fields that we know, or -1 if one is wrong. */
static ssize_t check_fields(const json_t *entry)
{
    ssize_t count = 0;

    FOR_EACH (field, FIELDS) {
        const json_t *value = json_object_get(entry, field->key);

        if (!value && !field->is_required)
            continue;
        if (!value || json_typeof(value) != field->type || !is_sound(value) ||
            (field->words && text_index(field->words, json_string_value(value)) < 0))
            return -1;
        count++;
    }
    return count;
}

/* With only the fields that we know, and no time that is yet to come. */
static char *rewrite(const json_t *given)
{
    AUTO(json_decref) json_t *entry = json_object();

    FOR_EACH (field, FIELDS)
        json_object_set(entry, field->key, json_object_get(given, field->key));
    json_set(entry, "time", json_integer(MIN(json_get_number(entry, "time"), clock_wall())));
    return json_canonical(entry);
}

static bool batch_add(EgressBatch *batch, Bytes packet)
{
    Error malformed;
    AUTO(json_decref) json_t *entry = json_parse_request(packet, &malformed);
    ssize_t known = check_fields(entry);

    if (known < 0)
        return false;

    bool is_fit = (size_t)known == json_object_size(entry) && json_get_number(entry, "time") <= clock_wall();

    batch->entries[batch->count++] = (EgressEntry){
        is_fit ? text_printf("%.*s", (int)packet.size, (const char *)packet.data) : rewrite(entry),
        TYPES[text_index(TYPES, json_get_text(entry, "type"))],
        (LoggedVerdict)text_index(LOGGED_VERDICT_NAMES, json_get_text(entry, "verdict")),
    };
    return true;
}

static void batch_free(EgressBatch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        free(batch->entries[i].text);
}

#define AUTO_BATCH __attribute__((cleanup(batch_free)))

static void record(Gateways *gateways, Gateway *gateway, const EgressBatch *batch)
{
    Id tenant, sandbox;

    {
        LOCK(&gateway->lock);

        tenant = gateway->tenant;
        sandbox = gateway->sandbox;
    }
    pthread_rwlock_rdlock(&gateways->recording);
    if (gateways->record && id_is_set(&sandbox) && batch->count > 0)
        gateways->record(gateways->context, &tenant, &sandbox, batch);
    pthread_rwlock_unlock(&gateways->recording);
}

int gateway_record_some(Gateways *gateways, Gateway *gateway)
{
    LOCK(&gateway->reading);
    AUTO_BATCH EgressBatch batch = {0};
    AUTO(free) char *packet = allocate(GATEWAY_ENTRY_MAX);
    ssize_t size = 0;
    int count = 0;

    socket_set_option(gateway->log, SOL_SOCKET, SO_PEEK_OFF, 0);
    for (; count < EGRESS_BATCH_MAX &&
           (size = recv(gateway->log, packet, GATEWAY_ENTRY_MAX, MSG_PEEK | MSG_DONTWAIT)) > 0;
         count++) {
        if (!batch_add(&batch, (Bytes){packet, (size_t)size}) && gateway->lines_logged++ < LINES_LOGGED_MAX)
            log_warning("machine %s: %.*s", gateway->machine.text, (int)MIN(size, TEXT_LENGTH_MAX), packet);
    }
    record(gateways, gateway, &batch);
    for (int i = 0; i < count; i++)
        recv(gateway->log, packet, 1, MSG_DONTWAIT);
    return count == 0 && size == 0 ? -1 : count;
}

void machine_flush_egress(Machine *machine)
{
    for (int i = 0; i < FLUSH_BATCHES_MAX && machine->gateway; i++) {
        if (gateway_record_some(machine->node->gateways, machine->gateway) < EGRESS_BATCH_MAX)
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
