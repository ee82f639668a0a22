/* `berth env`: the variables that point Berth's and E2B's clients at a server. */
#include <openssl/x509.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/client/discovery.h"
#include "cli/commands.h"
#include "cli/site.h"

enum {
    BUNDLE_MAX = 16 * 1024 * 1024,
};

/* Each names a file of authorities. The last adds to those that Node has; the others take the place of the system's. */
static const struct {
    const char *name;
    bool replaces;
} TRUST_VARIABLES[] = {{"SSL_CERT_FILE", true}, {"REQUESTS_CA_BUNDLE", true}, {"NODE_EXTRA_CA_CERTS", false}};

static void add_export(Buffer *script, const char *name, const char *value)
{
    buffer_printf(script, "export %s='", name);
    for (; *value; value++) {
        if (*value == '\'')
            buffer_append_text(script, "'\\''");
        else
            buffer_append(script, value, 1);
    }
    buffer_append_text(script, "'\n");
}

static const char *readable_variable(const char *name)
{
    const char *path = getenv(name);

    return path && access(path, R_OK) == 0 ? path : NULL;
}

static const char *system_bundle(void)
{
    const char *places[] = {readable_variable("SSL_CERT_FILE"), X509_get_default_cert_file(),
                            "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"};

    FOR_EACH (place, places) {
        if (*place && access(*place, R_OK) == 0)
            return *place;
    }
    return NULL;
}

/* Under sudo it has to be where the user can read it, which root's own cache is not. */
static char *bundle_directory(const Invocation *invocation, Error *err)
{
    const char *data_dir = option_text(invocation, &DATA_DIR_OPTION), *home = getenv("HOME");
    const char *cache = getenv("XDG_CACHE_HOME");
    AUTO_FD int installation = data_dir_open(invocation, err);

    if (installation >= 0 && access(data_dir, W_OK) == 0)
        return text_printf("%s/bundles", data_dir);
    if (cache && cache[0] == '/')
        return text_printf("%s/berth", cache);
    if (home && *home)
        return text_printf("%s/.cache/berth", home);
    error_set(err, ERROR_PRECONDITION, "there is nowhere to keep a file of certificate authorities: set HOME");
    return NULL;
}

/* The path of a file that holds those in `base` and the authority. The caller frees it. */
static char *bundle_with(const Invocation *invocation, const char *base, Bytes authority, Error *err)
{
    AUTO_BUFFER Buffer bundle = {0};

    if (file_read(AT_FDCWD, base, BUNDLE_MAX, &bundle, err) < 0)
        return NULL;
    if (memmem(buffer_text(&bundle), bundle.size, authority.data, authority.size))
        return text_duplicate(base);
    buffer_append_text(&bundle, "\n");
    buffer_append(&bundle, authority.data, authority.size);

    AUTO(free) char *directory = bundle_directory(invocation, err);

    if (!directory)
        return NULL;

    AUTO(free) char *path = text_printf("%s/%.16s.pem", directory, digest_text(digest_of(buffer_bytes(&bundle))).text);

    umask(022);
    if (directory_make_all(AT_FDCWD, directory, 0755, err) < 0 ||
        file_replace(AT_FDCWD, path, buffer_bytes(&bundle), 0644, err) < 0)
        return NULL;
    return TAKE(path);
}

/* So that it still holds after a cd. */
static int add_path(Buffer *script, const char *name, const char *path, Error *err)
{
    AUTO(free) char *whole = realpath(path, NULL);

    if (!whole)
        return error_system(err, "%s", path);
    add_export(script, name, whole);
    return 0;
}

/* Clients go on trusting all that they did. */
static int add_trust(Buffer *script, const Invocation *invocation, const char *authority_path, Error *err)
{
    AUTO_BUFFER Buffer authority = {0};

    if (file_read(AT_FDCWD, authority_path, BUNDLE_MAX, &authority, err) < 0 ||
        add_path(script, "BERTH_CA", authority_path, err) < 0)
        return -1;
    FOR_EACH (variable, TRUST_VARIABLES) {
        const char *base = readable_variable(variable->name);

        if (!base && !(base = variable->replaces ? system_bundle() : authority_path))
            return error_set(err, ERROR_PRECONDITION,
                             "cannot find this machine's certificate authorities: set SSL_CERT_FILE");

        AUTO(free) char *path = bundle_with(invocation, base, buffer_bytes(&authority), err);

        if (!path || add_path(script, variable->name, path, err) < 0)
            return -1;
    }
    return 0;
}

/* E2B's clients fall back on E2B's own domain, so there is always one. */
static void add_domain(Buffer *script, Client *client)
{
    Error err;
    AUTO(json_decref) json_t *info = client_call(client, "GET", NULL, &err, "/v1/info");
    const char *domain = json_get_text(info, "domain");

    if (!info)
        log_warning("%s", err.message);
    add_export(script, "E2B_DOMAIN", domain && text_consists_of(domain, TEXT_ALNUM ".-:") ? domain : DEFAULT_DOMAIN);
}

static int env(const Invocation *invocation, Error *err)
{
    AUTO_CLIENT Client client = {0};
    AUTO_BUFFER Buffer script = {0};

    if (client_open(&client, invocation, err) < 0)
        return -1;
    /* E2B's clients add their own. */
    while (client.url[strlen(client.url) - 1] == '/')
        client.url[strlen(client.url) - 1] = '\0';
    add_export(&script, "BERTH_URL", client.url);
    add_export(&script, "BERTH_API_KEY", client.key);
    add_export(&script, "E2B_API_URL", client.url);
    add_export(&script, "E2B_SANDBOX_URL", client.url);
    add_export(&script, "E2B_VOLUME_API_URL", client.url);
    add_export(&script, "E2B_API_KEY", client.key);
    add_domain(&script, &client);
    if (client.authority_path && add_trust(&script, invocation, client.authority_path, err) < 0)
        return -1;
    fputs(buffer_text(&script), stdout);
    return EXIT_SUCCESS;
}

const Command ENV_COMMAND = {
    .name = "env",
    .summary = "Print the variables for Berth's and E2B's clients as shell exports",
    .details = "Use it as: eval \"$(berth env)\"",
    .options = OPTIONS(CLIENT_OPTIONS),
    .run = env,
};
