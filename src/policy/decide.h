/*
 * What a policy says about one attempt to reach the outside.
 *
 * The order: the perimeter, deny rules, allow rules, the default. The gateway asks again whenever it learns more: first
 * with a name alone, then with each address that it might dial, then with each request.
 */
#pragma once

#include "policy/address.h"
#include "policy/name.h"
#include "policy/policy.h"

enum {
    PERIMETER_RANGES_MAX = 64,
    PERIMETER_PORTS_MAX = 8,
    RULE_NAME_MAX = 96,
    INJECTIONS_MAX = 64,
    PORT_HTTP = 80,
    PORT_HTTPS = 443,
};

/* The operator's say, which no policy can widen. */
typedef struct {
    Range opened[PERIMETER_RANGES_MAX];
    Range closed[PERIMETER_RANGES_MAX];      /* even if public, or opened */
    uint16_t own_ports[PERIMETER_PORTS_MAX]; /* Berth's */
    size_t opened_count, closed_count, own_port_count;
} Perimeter;

/* The widest scope that a connection to the address has, given the operator's ranges: SCOPE_NONE if it is closed. */
Scope perimeter_scope(const Perimeter *perimeter, const Address *address, bool is_own);

typedef enum {
    CONTENT_HTTP, /* whose requests the gateway reads */
    CONTENT_TLS,  /* that it does not open */
    CONTENT_SSH,
    CONTENT_OTHER, /* any other TCP */
    CONTENT_UDP,
} Content;

typedef struct {
    const char *name;       /* in normal form, or null */
    const Address *address; /* null before the name is looked up */
    bool is_own;            /* the address is one of the host's */
    bool is_claimed;        /* only the guest says that the name leads to the address, so the name allows nothing */
    uint16_t port;
    Content content;
    const char *method, *path; /* both null to ask whether any request could pass */
} Attempt;

typedef enum {
    BY_DEFAULT,
    BY_NAME,
    BY_ADDRESS,
    BY_PLATFORM,
} Grounds;

typedef struct {
    bool is_allowed;
    Grounds grounds;
    char rule[RULE_NAME_MAX]; /* such as "egress.allow[2]" */
} Verdict;

/* A denial that is not the policy's. */
Verdict verdict_of_platform(const char *rule);

Verdict policy_decide(const Policy *policy, const Perimeter *perimeter, const Attempt *attempt);
/* Whether the name may be looked up at all. */
Verdict policy_decide_lookup(const Policy *policy, const char *name);
/* Whether an address that an allowed name led to could be reached on some port. */
Verdict policy_decide_answer(const Policy *policy, const Perimeter *perimeter, const Attempt *attempt);

/* Adds the names, but no wildcards, that are allowed on a port that their rule names. */
void policy_names_with_port(const Policy *policy, uint16_t port, Strings *names);

/* True if a decision can depend on what a connection carries. */
bool policy_inspects(const Policy *policy);
bool policy_opens_tls(const Policy *policy, const Attempt *attempt);

/* One header to set. Either `reference` or `value` is null. */
typedef struct {
    const char *header;
    const char *reference, *format, *basic_username;
    const char *value;
} Injection;

/* For a request over verified TLS. Fills at most INJECTIONS_MAX, and gives their number. */
size_t policy_injections(const Policy *policy, const Attempt *attempt, Injection *injections);
/* True if some request to this name may carry a secret, so that any response from it may echo one. */
bool policy_gives_secrets_to(const Policy *policy, const char *name);
/* Calls `visit` on every binding of every rule. */
void policy_each_injection(const Policy *policy, void (*visit)(void *context, const Injection *injection),
                           void *context);
