/* What a server is: `berth info`. */
#include "cli/client/discovery.h"
#include "cli/commands.h"
#include "cli/listing.h"

static void show_size(Buffer *cell, const json_t *size)
{
    buffer_printf(cell, "%jd vCPU, ", (intmax_t)json_get_number(size, "vcpu"));
    show_mib(cell, json_object_get(size, "memory_mib"));
    buffer_append_text(cell, " memory, ");
    show_mib(cell, json_object_get(size, "disk_mib"));
    buffer_append_text(cell, " disk");
}

static const ListingColumn INFO_FIELDS[] = {
    {"URL", "url", NULL},
    {"Version", "version", NULL},
    {"Tenant", "tenant", NULL},
    {"Domain", "domain", NULL},
    {"VMM", "vmm.name", NULL},
    {"Chosen because", "vmm.reason", NULL},
    {"Hardware isolation", "vmm.hardware_isolation", NULL},
    {"Warning", "vmm.warning", NULL},
    {"Default size", "default_resources", show_size},
    {"Largest size", "max_resources", show_size},
    {0},
};

static int info(const Invocation *invocation, Error *err)
{
    AUTO_CLIENT Client client = {0};
    json_t *answer =
        client_open(&client, invocation, err) < 0 ? NULL : client_call(&client, "GET", NULL, err, "/v1/info");

    if (!answer)
        return -1;
    json_set(answer, "url", json_text(client.url));
    return listing_print_one(invocation, INFO_FIELDS, answer, err);
}

const Command INFO_COMMAND = {
    .name = "info",
    .summary = "Show the server's version, VMM and sizes",
    .options = OPTIONS(&JSON_OPTION, CLIENT_OPTIONS),
    .run = info,
};
