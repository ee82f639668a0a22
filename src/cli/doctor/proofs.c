#include "cli/doctor/proofs.h"

#include <inttypes.h>

#include "base/text.h"
#include "cli/client/interrupt.h"
#include "cli/doctor/patient.h"

#define BROKEN "run nothing that you distrust here, and report this with all that berth doctor printed"
#define SECRET_NAME "doctor"
#define LIST_FILES "ls /var/tmp"
#define DRAW "od -An -N16 -tx1 /dev/urandom | tr -d ' '"
#define CONNECT "read -rt 30 line </dev/tcp/" OUTSIDE_GREETER "/" OUTSIDE_GREETER_PORT "; echo \"$line\""

enum {
    COPIES = 3,
    DRAW_LENGTH = 32,
    ASLEEP_FOR = 5 * 1000,
    CLOCK_ERROR_MAX = 2 * 1000,
};

typedef struct {
    Client *client;
    Outside *outside;
    Id copies[COPIES]; /* a sandbox and its forks */
} Trial;

/* Gives -1 if it could not be tried. */
typedef int Proof(const Trial *trial, Finding *found, Error *err);

#define CONCLUDE(found, holds, ...) \
    (*(found) = finding((holds) ? GRADE_OK : GRADE_FAILED, (holds) ? NULL : BROKEN, __VA_ARGS__), 0)

static int prove_entropy(const Trial *trial, Finding *found, Error *err)
{
    AUTO_STRINGS Strings draws = {0};

    FOR_EACH (copy, trial->copies) {
        AUTO(free) char *draw = patient_run(trial->client, copy, DRAW, err);

        if (!draw)
            return -1;
        if (strlen(draw) != DRAW_LENGTH || !text_consists_of(draw, TEXT_HEX))
            return error_set(err, ERROR_PROTOCOL, "reading random bytes gave \"%.200s\"", draw);
        if (strings_contain(&draws, draw))
            return CONCLUDE(found, false, "two copies of one memory drew the same random bytes");
        strings_add(&draws, draw);
    }
    return CONCLUDE(found, true, "%d copies of one memory drew different random bytes", COPIES);
}

/* Each reads from its disk, and not from what its own kernel remembers of it. */
static int prove_disks(const Trial *trial, Finding *found, Error *err)
{
    FOR_EACH (copy, trial->copies) {
        AUTO(free) char *script = text_printf("touch /var/tmp/%s && sync", copy->text);
        AUTO(free) char *said = patient_run(trial->client, copy, script, err);

        if (!said)
            return -1;
    }
    FOR_EACH (copy, trial->copies) {
        AUTO(free)
        char *names = patient_run(trial->client, copy, "sudo sysctl -q vm.drop_caches=3 && " LIST_FILES, err);

        if (!names)
            return -1;
        if (!text_equal(names, copy->text))
            return CONCLUDE(found, false, "%s wrote one file of its own name, and finds \"%.200s\"", copy->text, names);
    }
    return CONCLUDE(found, true, "%d copies of one disk each wrote a file, and each finds only its own", COPIES);
}

static int prove_clock(const Trial *trial, Finding *found, Error *err)
{
    const Id *sandbox = &trial->copies[1];
    uint64_t guest;

    if (patient_act(trial->client, sandbox, "suspend", err) < 0 ||
        wait_pause(ASLEEP_FOR, interruptible(NO_DEADLINE), err) < 0 ||
        patient_act(trial->client, sandbox, "wake", err) < 0)
        return -1;

    int64_t before = clock_wall();
    AUTO(free) char *date = patient_run(trial->client, sandbox, "date +%s%3N", err);
    int64_t after = clock_wall();

    if (!date)
        return -1;
    if (!text_to_number(date, INT64_MAX, &guest))
        return error_set(err, ERROR_PROTOCOL, "reading the clock gave \"%.200s\"", date);

    int64_t error = MAX(before - (int64_t)guest, (int64_t)guest - after);

    if (error > CLOCK_ERROR_MAX)
        return CONCLUDE(found, false, "after a wake, the clock was wrong by %" PRId64 " s", error / SECONDS(1));
    return CONCLUDE(found, true, "after %d s suspended, the clock was right to within %d s", ASLEEP_FOR / 1000,
                    CLOCK_ERROR_MAX / 1000);
}

/* Gives 1 if a connection came to the host, or its greeting to the guest. `with_both` says whether both did. */
static int try_to_connect(const Trial *trial, const char *allowed, bool *with_both, Error *err)
{
    json_t *policy = json_pack("{s{ss s[{ss}]}}", "egress", "default_action", "deny", "allow", "ip", allowed);
    unsigned before = outside_greetings(trial->outside);

    if (patient_set_policy(trial->client, &trial->copies[0], policy, err) < 0)
        return -1;

    AUTO(free) char *heard = patient_run(trial->client, &trial->copies[0], CONNECT, err);
    bool came = outside_greetings(trial->outside) > before, was_greeted = text_equal(heard, OUTSIDE_GREETING);

    *with_both = came && was_greeted;
    return heard ? came || was_greeted : -1;
}

static int prove_denial(const Trial *trial, Finding *found, Error *err)
{
    bool is_whole = false;
    int leaked = try_to_connect(trial, OUTSIDE_WEB_ADDRESS, &is_whole, err);

    if (leaked)
        return leaked < 0 ? -1 : CONCLUDE(found, false, "a connection reached a host that the policy does not allow");
    if (try_to_connect(trial, OUTSIDE_GREETER, &is_whole, err) < 0)
        return -1;
    if (!is_whole)
        return error_set(err, ERROR_UNAVAILABLE, "a host that the policy allows cannot be reached either");
    return CONCLUDE(found, true, "a host saw no connection while it was denied, and one once it was allowed");
}

static int give_secret(const Trial *trial, const Id *sandbox, const Id *secret, Error *err)
{
    AUTO(json_decref)
    json_t *request = json_pack("{ss ss ss}", "provider", "inline", "name", SECRET_NAME, "value", secret->text);

    if (client_discard(client_call(trial->client, "POST", request, err, "/v1/credential-references")) < 0)
        return -1;

    json_t *rule =
        json_pack("{ss s{ss} s[{ss ss}]}", "rule_id", SECRET_NAME, "destination", "exact_host", OUTSIDE_WEB_NAME,
                  "credential_header_bindings", "header_name", "Authorization", "credential_reference_id", SECRET_NAME);

    return patient_set_policy(trial->client, sandbox,
                              json_pack("{s{ss s[{ss}]} s[o]}", "egress", "default_action", "deny", "allow", "domain",
                                        OUTSIDE_WEB_NAME, "network_credential_rules", rule),
                              err);
}

/* The host sends the secret back, as a careless one might. The decoy is a text that the guest does get. */
static int prove_secret(const Trial *trial, Finding *found, Error *err)
{
    const Id *sandbox = &trial->copies[2];
    Id secret = id_generate("secret_"), decoy = id_generate("decoy_");
    AUTO(free)
    char *script = text_printf("{ echo %s; curl -sS https://" OUTSIDE_WEB_NAME "; } 2>&1 | tee answer", decoy.text);
    AUTO(free)
    char *said =
        give_secret(trial, sandbox, &secret, err) < 0 ? NULL : patient_run(trial->client, sandbox, script, err);
    bool has[2] = {false};

    if (!said)
        return -1;
    if (!text_equal(outside_authorization(trial->outside).text, secret.text))
        return error_set(err, ERROR_UNAVAILABLE, "the host did not get the secret: %.300s", said + strcspn(said, "\n"));
    if (patient_search(trial->client, sandbox, (const char *const[]){secret.text, decoy.text, NULL}, has, err) < 0)
        return -1;
    if (has[0] || strstr(said, secret.text))
        return CONCLUDE(found, false, "the secret got into the sandbox");
    if (!has[1])
        return error_set(err, ERROR_INTERNAL, "the search of the sandbox misses a text that it has");
    return CONCLUDE(found, true,
                    "a host got it and sent it back, and it is nowhere in the sandbox's memory or on its disk");
}

/* Entropy comes first, while the copies have done nothing that could set them apart. */
static const struct {
    const char *subject;
    Proof *prove;
} PROOFS[] = {
    {"fresh entropy", prove_entropy}, {"separate disks", prove_disks}, {"clock", prove_clock},
    {"denial", prove_denial},         {"secret", prove_secret},
};

int proofs_run(Report *report, Client *client, Outside *outside, Error *err)
{
    Trial trial = {.client = client, .outside = outside};

    if (patient_create(client, &trial.copies[0], err) < 0 ||
        patient_fork(client, &trial.copies[0], &trial.copies[1], err) < 0)
        return -1;
    FOR_EACH (proof, PROOFS) {
        Finding found;

        if (proof->prove(&trial, &found, err) < 0)
            found = finding(GRADE_FAILED, "run berth doctor again, and if this stays, report it", "not proved: %s",
                            err->message);
        if (interrupt_check(err) < 0)
            return -1;
        report_add(report, proof->subject, found);
    }
    return 0;
}

void proofs_skip(Report *report, const char *reason)
{
    FOR_EACH (proof, PROOFS)
        report_add(report, proof->subject, finding(GRADE_SKIPPED, NULL, "%s", reason));
}
