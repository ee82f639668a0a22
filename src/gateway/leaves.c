#include "gateway/leaves.h"

#include "base/text.h"
#include "base/thread.h"
#include "gateway/channel.h"
#include "policy/name.h"

enum {
    LEAVES_MAX = 128,
    RENEW_BEFORE_SECONDS = 24 * 60 * 60,
    SIGN_TIMEOUT = 30 * 1000, /* long enough for the server to be restarted */
};

static struct {
    pthread_mutex_t lock;
    EVP_PKEY *key;
    struct {
        HostName name;
        X509 *certificate;
    } kept[LEAVES_MAX];
    size_t next;
} leaves = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int recall(const char *name, Identity *leaf, Error *err)
{
    time_t soon = time(NULL) + RENEW_BEFORE_SECONDS;

    LOCK(&leaves.lock);

    if (!leaves.key && !(leaves.key = private_key_generate(err)))
        return -1;
    EVP_PKEY_up_ref(leaf->key = leaves.key);
    FOR_EACH (kept, leaves.kept) {
        if (text_equal(kept->name.text, name) && X509_cmp_time(X509_get0_notAfter(kept->certificate), &soon) > 0) {
            X509_up_ref(leaf->certificate = kept->certificate);
            break;
        }
    }
    return 0;
}

static void keep(const char *name, X509 *certificate)
{
    LOCK(&leaves.lock);

    size_t place = leaves.next++ % LEAVES_MAX;

    X509_free(leaves.kept[place].certificate);
    X509_up_ref(leaves.kept[place].certificate = certificate);
    TEXT_COPY(leaves.kept[place].name.text, name);
}

int leaf_for(const char *name, Identity *leaf, Error *err)
{
    AUTO_BUFFER Buffer request = {0};
    GatewayMessage answer;

    if (recall(name, leaf, err) < 0)
        return -1;
    if (leaf->certificate)
        return 0;
    buffer_append(&request, name, strlen(name) + 1);
    request.size += (size_t)i2d_PUBKEY(leaf->key, &(uint8_t *){buffer_reserve(&request, GATEWAY_BODY_MAX)});
    if (channel_ask(GATEWAY_SIGN, buffer_bytes(&request), &answer, wait_for(SIGN_TIMEOUT), err) < 0)
        return error_wrap(err, "get a certificate for %s", name);
    if (!(leaf->certificate = d2i_X509(NULL, &(const uint8_t *){(const uint8_t *)answer.body}, answer.size)))
        return openssl_error(err, "get a certificate");
    keep(name, leaf->certificate);
    return 0;
}
