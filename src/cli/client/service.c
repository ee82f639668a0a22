/* What a server is and has: `berth info` and `template ls`. */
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

static void show_references(Buffer *cell, const json_t *variants)
{
    const json_t *variant;
    size_t i;

    json_array_foreach (variants, i, variant) {
        const char *reference = json_get_text(variant, "reference");

        buffer_printf(cell, "%s%s", i ? " " : "", reference ? reference : "");
    }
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

static const ListingColumn TEMPLATE_COLUMNS[] = {
    {"NAME", "name", NULL},
    {"VERSIONS", "variants", show_references},
    {"UPDATED", "updated_at", show_time},
    {"DESCRIPTION", "description", NULL},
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

static int list_templates(const Invocation *invocation, Error *err)
{
    AUTO_CLIENT Client client = {0};

    if (client_open(&client, invocation, err) < 0)
        return -1;
    return listing_print(invocation, TEMPLATE_COLUMNS, client_list(&client, err, "/v1/templates"), err);
}

const Command INFO_COMMAND = {
    .name = "info",
    .summary = "Show the server's version, VMM and sizes",
    .options = OPTIONS(&JSON_OPTION, CLIENT_OPTIONS),
    .run = info,
};

const Command TEMPLATE_LS_COMMAND = {
    .name = "template ls",
    .summary = "List templates",
    .options = OPTIONS(LISTING_OPTIONS, CLIENT_OPTIONS),
    .run = list_templates,
};
