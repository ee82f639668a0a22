#include "kube/election.h"

#include "base/text.h"

#define LEASES "/apis/coordination.k8s.io/v1/namespaces/%s/leases"

void election_free(Election *election)
{
    json_decref(TAKE(election->lease));
}

/* A Lease takes its times with six decimals, and no other number. */
static json_t *now_json(void)
{
    int64_t now = clock_wall();

    return json_sprintf("%.19s.%03d000Z", time_format(now).text, (int)(now % SECONDS(1)));
}

static int exchange(Election *election, const char *method, const json_t *body, Wait wait, Error *err)
{
    AUTO(free)
    char *path = text_equal(method, "POST") ? text_printf(LEASES, election->namespace)
                                            : text_printf(LEASES "/%s", election->namespace, election->name);
    json_t *lease = kube_call(election->client, method, path, body, wait, err);

    if (!lease)
        return -1;
    if (!json_equal(kube_get(lease, "spec"), kube_get(election->lease, "spec")))
        election->seen_at = clock_monotonic();
    json_decref(election->lease);
    election->lease = lease;
    return 0;
}

static bool is_ours(const Election *election)
{
    return text_equal(kube_text(election->lease, "spec.holderIdentity"), election->identity);
}

static bool is_free(const Election *election)
{
    const char *holder = kube_text(election->lease, "spec.holderIdentity");
    int64_t length = SECONDS(kube_number(election->lease, "spec.leaseDurationSeconds"));

    return !holder || !*holder || clock_monotonic() > election->seen_at + length;
}

static int write_holder(Election *election, const char *method, const char *holder, Wait wait, Error *err)
{
    const json_t *old = election->lease;
    AUTO(json_decref)
    json_t *lease = json_pack(
        "{s{ss ss*} s{ss sI so so sI}}", "metadata", "name", election->name, "resourceVersion",
        text_equal(method, "PUT") ? kube_text(old, "metadata.resourceVersion") : NULL, "spec", "holderIdentity", holder,
        "leaseDurationSeconds", (json_int_t)howmany(election->length, SECONDS(1)), "renewTime", now_json(),
        "acquireTime",
        is_ours(election) && kube_get(old, "spec.acquireTime") ? json_incref(kube_get(old, "spec.acquireTime"))
                                                               : now_json(),
        "leaseTransitions", (json_int_t)kube_number(old, "spec.leaseTransitions") + (old && !is_ours(election)));

    return exchange(election, method, lease, wait, err);
}

int64_t election_try(Election *election, Wait wait, Error *err)
{
    int64_t began = clock_monotonic();
    bool exists = exchange(election, "GET", NULL, wait, err) == 0;

    if (!exists && err->kind != ERROR_NOT_FOUND)
        return -1;
    /* A Lease that someone has deleted is waited out like any other, if we knew of it. */
    if (!is_ours(election) && !is_free(election))
        return 0;
    if (write_holder(election, exists ? "PUT" : "POST", election->identity, wait, err) < 0)
        return err->kind == ERROR_CONFLICT ? 0 : -1;
    return began + election->length * 2 / 3;
}

int election_resign(Election *election, Wait wait, Error *err)
{
    if (!is_ours(election))
        return 0;
    /* A renewal that was cut short may have been made all the same. */
    if (exchange(election, "GET", NULL, wait, err) < 0)
        return -1;
    return is_ours(election) ? write_holder(election, "PUT", "", wait, err) : 0;
}
