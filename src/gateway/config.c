#include "gateway/config.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/file.h"
#include "base/text.h"
#include "gateway/redactor.h"

char *config_header_value(const Config *config, const Injection *injection, const char **secret_name)
{
    const json_t *secret = injection->reference ? json_object_get(config->secrets, injection->reference) : NULL;
    const char *value = json_get_text(secret, "value");
    const char *format = injection->format ? injection->format : "{}", *place = strstr(format, "{}");
    Error unfit;

    *secret_name = json_get_text(secret, "name");
    if (!injection->reference)
        return text_duplicate(injection->value);
    if (!value || policy_check_secret(value, &unfit) < 0)
        return NULL;
    if (!injection->basic_username)
        return text_printf("%.*s%s%s", (int)(place - format), format, value, place + strlen("{}"));

    AUTO(free) char *pair = text_printf("%s:%s", injection->basic_username, value);
    AUTO_BUFFER Buffer header = {0};

    buffer_append_text(&header, "Basic ");
    base64_encode(bytes_of_text(pair), &header);
    return text_duplicate(buffer_text(&header));
}

static void add_spellings(void *context, const Injection *injection)
{
    Config *config = context;
    const char *name;
    AUTO(free) char *header = config_header_value(config, injection, &name);

    if (!header || !injection->reference)
        return;
    secret_spell(json_get_text(json_object_get(config->secrets, injection->reference), "value"), &config->spellings);
    if (!injection->basic_username)
        return;
    secret_spell(text_after(header, "Basic "), &config->spellings);
    /* However its padding is escaped. */
    header[strcspn(header, "=")] = '\0';
    secret_spell(text_after(header, "Basic "), &config->spellings);
}

static int read_ranges(const json_t *texts, Range ranges[PERIMETER_RANGES_MAX], size_t *count, Error *err)
{
    if (json_array_size(texts) > PERIMETER_RANGES_MAX)
        return error_set(err, ERROR_TOO_LARGE, "too many ranges");
    for (*count = 0; *count < json_array_size(texts); ++*count) {
        const char *text = json_string_value(json_array_get(texts, *count));

        if (range_parse(text ? text : "", &ranges[*count], err) < 0)
            return -1;
    }
    return 0;
}

static int read_network(Config *config, const json_t *json, Error *err)
{
    const json_t *dns = json_object_get(json, "dns"), *ports = json_object_get(json, "own_ports");
    Perimeter *perimeter = &config->perimeter;

    config->dns_count = json_array_size(dns);
    perimeter->own_port_count = json_array_size(ports);
    if (config->dns_count > ARRAY_LEN(config->dns) || perimeter->own_port_count > ARRAY_LEN(perimeter->own_ports))
        return error_set(err, ERROR_TOO_LARGE, "too many DNS servers or ports");
    for (size_t i = 0; i < config->dns_count; i++) {
        const char *address = json_get_text(json_array_get(dns, i), "address");

        config->dns[i].port = (uint16_t)json_get_number(json_array_get(dns, i), "port");
        if (!address || !address_parse(address, &config->dns[i].address))
            return error_set(err, ERROR_INVALID, "a DNS server has no address");
    }
    if (read_ranges(json_object_get(json, "opened_ranges"), perimeter->opened, &perimeter->opened_count, err) < 0 ||
        read_ranges(json_object_get(json, "closed_ranges"), perimeter->closed, &perimeter->closed_count, err) < 0)
        return -1;
    for (size_t i = 0; i < perimeter->own_port_count; i++)
        perimeter->own_ports[i] = (uint16_t)json_integer_value(json_array_get(ports, i));
    config->connections_max = (size_t)json_get_number(json, "connections_max");
    config->bytes_per_second = (uint64_t)json_get_number(json, "bytes_per_second");
    return 0;
}

static json_t *read_json(int file, Error *err)
{
    AUTO_BUFFER Buffer text = {0};
    size_t size = (size_t)lseek(file, 0, SEEK_END);

    if (size > GATEWAY_CONFIG_MAX) {
        error_set(err, ERROR_TOO_LARGE, "the configuration is too large");
        return NULL;
    }
    if (file_read_at(file, buffer_reserve(&text, size), size, 0, err) < 0)
        return NULL;

    json_t *json = json_parse((Bytes){text.data, size}, err);

    /* The parser's message quotes the text. */
    if (!json)
        error_set(err, ERROR_INVALID, "the configuration is not JSON");
    explicit_bzero(text.data, size);
    return json;
}

static int map_anchors(Config *config, int file, Error *err)
{
    off_t size = lseek(file, 0, SEEK_END);
    void *data = size > 0 ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, file, 0) : NULL;

    if (size < 0 || data == MAP_FAILED)
        return error_system(err, "map the anchors");
    config->anchors = (Bytes){data, (size_t)size};
    return 0;
}

static Config *config_new(void)
{
    Config *config = allocate(sizeof *config);

    config->references = 1;
    return config;
}

Config *config_read(int json_file, int anchors_file, Error *err)
{
    AUTO(json_decref) json_t *json = read_json(json_file, err);
    AUTO(config_unref) Config *config = config_new();

    if (!json || !(config->policy = policy_parse(json_object_get(json, "policy"), err)) ||
        read_network(config, json, err) < 0 || map_anchors(config, anchors_file, err) < 0)
        return NULL;
    config->secrets = json_incref(json_object_get(json, "secrets"));
    policy_each_injection(config->policy, add_spellings, config);
    return TAKE(config);
}

Config *config_closed(void)
{
    AUTO(json_decref) json_t *policy = json_pack("{s{ss}}", "egress", "default_action", "deny");
    Config *config = config_new();
    Error impossible;

    config->policy = policy_parse(policy, &impossible);
    return config;
}

Config *config_ref(Config *config)
{
    config->references++;
    return config;
}

void config_unref(Config *config)
{
    if (--config->references > 0)
        return;
    if (config->policy)
        policy_free(config->policy);
    if (config->anchors.data)
        munmap((void *)config->anchors.data, config->anchors.size);
    json_decref(config->secrets);
    strings_free(&config->spellings);
    free(config);
}
