#include "gateway/audit.h"

#include <sys/mman.h>

#include "base/socket.h"
#include "base/text.h"
#include "gateway/gateway.h"

enum {
    TEXT_LOGGED_MAX = 512,
};

static GatewayCounters *counters;

int audit_open(Error *err)
{
    counters = mmap(NULL, sizeof *counters, PROT_READ | PROT_WRITE, MAP_SHARED, GATEWAY_FD_COUNTERS, 0);
    if (counters == MAP_FAILED)
        return error_system(err, "map the counters");
    counters->open_connections = counters->open_udp_flows = 0;
    return 0;
}

GatewayCounters *audit_counters(void)
{
    return counters;
}

static void put_text(json_t *json, const char *key, const char *text, const char *stop_at)
{
    char cut[TEXT_LOGGED_MAX + 1];

    if (!text)
        return;
    TEXT_COPY(cut, text);
    cut[strcspn(cut, stop_at)] = '\0';
    text_flatten(cut);
    json_set(json, key, json_text(cut));
}

static void put_number(json_t *json, const char *key, uint64_t number)
{
    if (number)
        json_set(json, key, json_integer((json_int_t)number));
}

void audit_write(const Entry *entry)
{
    const Attempt *attempt = entry->attempt;
    const char *verdict = !entry->verdict->is_allowed ? "denied" : entry->reason ? "failed" : "allowed";
    AUTO(json_decref)
    json_t *json = json_pack("{sI ss ss ss ss sI sI}", "time", (json_int_t)clock_wall(), "type", entry->type, "verdict",
                             verdict, "rule", entry->verdict->rule, "protocol", entry->protocol, "bytes_sent",
                             (json_int_t)entry->bytes_sent, "bytes_received", (json_int_t)entry->bytes_received);
    AUTO_BUFFER Buffer text = {0};
    Error gone;

    put_text(json, "phase", entry->phase, "");
    put_text(json, "reason", entry->reason, "");
    put_text(json, "host", attempt->name, "");
    put_text(json, "record_type", entry->record_type, "");
    put_text(json, "address", attempt->address ? address_text(attempt->address).text : NULL, "");
    put_text(json, "method", attempt->method, "");
    /* Queries often carry tokens. */
    put_text(json, "path", attempt->path, "?");
    put_number(json, "port", attempt->port);
    put_number(json, "status", (uint64_t)entry->status);
    put_number(json, "connection", entry->connection);
    if (entry->secrets && entry->secrets->count > 0) {
        json_t *names = json_array();

        for (size_t i = 0; i < entry->secrets->count; i++)
            json_array_append_new(names, json_text(entry->secrets->items[i]));
        json_set(json, "secrets", names);
    }
    counters->denied += !entry->verdict->is_allowed;
    json_append(&text, json);
    packet_send(GATEWAY_FD_LOG, buffer_bytes(&text), NULL, WAIT_FOREVER, &gone);
}
