#include "gateway/route.h"

#include "base/text.h"
#include "gateway/audit.h"
#include "gateway/resolver.h"

enum {
    DIAL_TIMEOUT = 30 * 1000,
    DIAL_TIMEOUT_WITH_SPARES = 4 * 1000,
    NAMES_TRIED_MAX = 16,
};

static bool dial(Flow *flow, const Attempt *attempt, int64_t timeout)
{
    Error err;
    bool is_dialled = flow_dial(flow, attempt, wait_for(timeout), &err) == 0;

    flow->failure = is_dialled || err.kind == ERROR_FORBIDDEN ? (Error){0} : err;
    return is_dialled;
}

static bool look_up(const char *name, Lookup *lookup, Error *err)
{
    int result = resolver_look_up(name, lookup, err);

    if (result == 0 && lookup->verdict.is_allowed && lookup->count == 0)
        result = error_set(err, ERROR_NOT_FOUND, "%s has no IPv4 address", name);
    if (!lookup->is_recalled)
        audit_write(&(Entry){.type = "lookup",
                             .protocol = "dns",
                             .attempt = &(Attempt){.name = name},
                             .verdict = &lookup->verdict,
                             .record_type = "A",
                             .reason = result < 0 ? err->message : NULL});
    return result == 0 && lookup->count > 0;
}

/* The guest's own choice comes first, if the name has that address. */
static bool dial_name(Flow *flow, const char *name, Content content)
{
    size_t first = 0;
    Lookup lookup;
    Error err = {0};

    if (!look_up(name, &lookup, &err)) {
        flow->verdict = lookup.verdict;
        flow->failure = lookup.verdict.is_allowed ? err : (Error){0};
        return false;
    }
    for (size_t i = 0; i < lookup.count; i++)
        first = address_equal(&lookup.addresses[i], &flow->aim.address) ? i : first;
    for (size_t i = 0; i < lookup.count && !flow->is_cut; i++) {
        if (dial(flow, &(Attempt){name, &lookup.addresses[(first + i) % lookup.count], .content = content},
                 i + 1 < lookup.count ? DIAL_TIMEOUT_WITH_SPARES : DIAL_TIMEOUT))
            return true;
    }
    return false;
}

bool route_by_name(Flow *flow, const char *name, Content content)
{
    AUTO(config_unref) Config *config = flows_config();
    Attempt by_name = {.name = name, .port = flow->aim.port, .content = CONTENT_HTTP};

    flow_consider(flow, name, CONTENT_HTTP);
    if (name && policy_inspects(config->policy) &&
        policy_decide(config->policy, &config->perimeter, &by_name).is_allowed)
        return dial_name(flow, name, content);
    return flow->verdict.is_allowed &&
           dial(flow, &(Attempt){name, &flow->aim.address, .is_claimed = true, .content = content}, DIAL_TIMEOUT);
}

/* A rule that allows one of the names decides, else one that denies one, else the address. Gives false for the last. */
static bool weigh_names(Flow *flow, Content content)
{
    AUTO_STRINGS Strings names = {0};
    const char *denied = NULL;

    resolver_names_of(&flow->aim.address, &names);
    for (size_t i = 0; i < names.count; i++) {
        bool is_allowed = flow_consider(flow, names.items[i], content);

        if (flow->verdict.grounds == BY_NAME && is_allowed)
            return true;
        if (flow->verdict.grounds == BY_NAME && !denied)
            denied = names.items[i];
    }
    flow_consider(flow, denied ? denied : names.count ? names.items[0] : NULL, content);
    return denied;
}

/* A guest remembers addresses from before a wake or a fork, which this gateway has yet to look up. */
bool route_consider_address(Flow *flow, Content content)
{
    AUTO(config_unref) Config *config = flows_config();
    AUTO_STRINGS Strings names = {0};
    Lookup lookup;
    Error err;

    if (weigh_names(flow, content) || flow->verdict.is_allowed || content == CONTENT_UDP)
        return flow->verdict.is_allowed;
    policy_names_with_port(config->policy, flow->aim.port, &names);
    for (size_t i = 0; i < MIN(names.count, NAMES_TRIED_MAX); i++)
        look_up(names.items[i], &lookup, &err);
    weigh_names(flow, content);
    return flow->verdict.is_allowed;
}

bool route_by_address(Flow *flow, Content content)
{
    return route_consider_address(flow, content) &&
           dial(flow, &(Attempt){flow->attempt.name, &flow->aim.address, .content = content}, DIAL_TIMEOUT);
}
