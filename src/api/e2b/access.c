/*
 * Who asks, and about which sandbox.
 *
 * A data request may name its sandbox by its host name or by a header, and some clients do neither. So the token names
 * it too, and must agree with the others. Only a signed URL can leave no clue at all.
 */
#include "api/e2b/request.h"
#include "base/digest.h"
#include "base/text.h"
#include "control/keys.h"
#include "control/tokens.h"

Id e2b_access_token(const Control *control, const Id *sandbox)
{
    return sandbox_token(control, sandbox, PURPOSE_ENVD);
}

static int check_key(E2bRequest *request, Error *err)
{
    const HttpHead *head = request->exchange->head;
    const char *key = http_header(head, "X-API-Key"), *named = e2b_parameter(request, "sandbox");

    if (!key && !(key = http_credentials(head, "Bearer")))
        return error_set(err, ERROR_UNAUTHORIZED, "send an API key as X-API-Key (berth env)");
    if (key_authenticate(request->caller.control, key, &request->caller, err) < 0 ||
        http_trust_as(request->exchange, request->caller.tenant.text, err) < 0)
        return -1;
    if (named && (request->sandbox = e2b_native_id(named), !id_is_set(&request->sandbox)))
        return error_set(err, ERROR_NOT_FOUND, "sandbox \"%.80s\" not found", named);
    return 0;
}

static int check_token(E2bRequest *request, const char *token, Error *err)
{
    Id sandbox;

    if (sandbox_token_check(request->caller.control, token, PURPOSE_ENVD, &sandbox, err) < 0)
        return -1;
    if (id_is_set(&request->sandbox) && !text_equal(request->sandbox.text, sandbox.text))
        return error_set(err, ERROR_UNAUTHORIZED, "the access token is another sandbox's");
    request->sandbox = sandbox;
    request->has_token = true;
    return 0;
}

typedef struct {
    const char *path, *operation, *user, *expiry;
    char *signature;
} Signed;

static bool signature_fits(void *context, const Id *token)
{
    const Signed *url = context;
    AUTO_BUFFER Buffer message = {0}, expected = {0};

    buffer_printf(&message, "%s:%s:%s:%s", url->path ? url->path : "", url->operation, url->user ? url->user : "",
                  token->text);
    if (url->expiry)
        buffer_printf(&message, ":%s", url->expiry);

    Digest digest = digest_of(buffer_bytes(&message));

    buffer_append_text(&expected, "v1_");
    base64_encode((Bytes){digest.bytes, DIGEST_SIZE}, &expected);
    expected.size--; /* its padding */
    return secrets_equal(buffer_text(&expected), url->signature);
}

static int check_signature(E2bRequest *request, Error *err)
{
    Control *control = request->caller.control;
    AUTO(free) char *signature = text_duplicate(e2b_query(request, "signature"));
    Signed url = {e2b_query(request, "path"), text_equal(request->route->method, "GET") ? "read" : "write",
                  e2b_query(request, "username"), e2b_query(request, "signature_expiration"), signature};
    int64_t expires_at = INT64_MAX;
    int found;

    /* A "+" that was not escaped on its way here. */
    for (char *space = signature; (space = strchr(space, ' '));)
        *space = '+';
    if (check_path(url.path, "path", err) < 0 || check_path(url.user, "username", err) < 0 ||
        pairs_number(&request->query, "signature_expiration", INT64_MAX, &expires_at, err) < 0)
        return -1;
    if (expires_at < clock_wall() / SECONDS(1))
        return error_set(err, ERROR_UNAUTHORIZED, "signature is already expired");
    if (id_is_set(&request->sandbox)) {
        Id token = e2b_access_token(control, &request->sandbox);

        found = signature_fits(&url, &token);
    } else {
        found = sandbox_token_search(control, request->exchange->peer, PURPOSE_ENVD, signature_fits, &url,
                                     &request->sandbox, err);
    }
    return found == 0 ? error_set(err, ERROR_UNAUTHORIZED, "invalid signature") : MIN(found, 0);
}

/* Files name their user in the query, which a signature covers. Calls send it as a login with no password. */
static int read_user(E2bRequest *request, Error *err)
{
    const char *login = http_credentials(request->exchange->head, "Basic");
    AUTO_BUFFER Buffer decoded = {0};

    if (request->route->body < E2B_UNARY) {
        request->user = text_duplicate(e2b_query(request, "username"));
        return 0;
    }
    if (login && !base64_decode(bytes_of_text(login), &decoded))
        return error_set(err, ERROR_UNAUTHORIZED, "the Authorization header is not base64");

    int size = (int)strcspn(buffer_text(&decoded), ":");

    request->user = size ? text_printf("%.*s", size, decoded.data) : NULL;
    return 0;
}

static int check_data_access(E2bRequest *request, Error *err)
{
    const HttpHead *head = request->exchange->head;
    const char *token = http_header(head, "X-Access-Token"), *named = http_header(head, "E2b-Sandbox-Id");
    E2bAccess access = request->route->access;

    if (named && !id_is_set(&request->sandbox))
        request->sandbox = e2b_native_id(named);
    if (token && *token)
        return check_token(request, token, err);
    if (access == E2B_TOKEN_OR_SIGNATURE && e2b_query(request, "signature"))
        return check_signature(request, err);
    if (access == E2B_TOKEN_OR_ID && id_is_set(&request->sandbox))
        return 0;
    return error_set(err, ERROR_UNAUTHORIZED, "send the sandbox's access token as X-Access-Token");
}

int e2b_authenticate(E2bRequest *request, Error *err)
{
    E2bAccess access = request->route->access;

    if (access == E2B_OWN_CHECK)
        return 0;
    if (access == E2B_API_KEY)
        return check_key(request, err);
    if (check_data_access(request, err) < 0 ||
        sandbox_find_owner(request->caller.control, &request->sandbox, &request->caller, err) < 0)
        return -1;
    if ((access != E2B_TOKEN_OR_ID || request->has_token) &&
        http_trust_as(request->exchange, request->caller.tenant.text, err) < 0)
        return -1;
    return read_user(request, err);
}
