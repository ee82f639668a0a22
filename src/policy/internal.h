/* A policy as its files share it. Its texts and lists are borrowed from its normal form. */
#pragma once

#include "policy/decide.h"

typedef enum {
    TARGET_NAME,
    TARGET_BELOW, /* *.name */
    TARGET_RANGE,
} TargetKind;

typedef struct {
    TargetKind kind;
    const char *name;
    Range range;
} Target;

/* A list that is null does not restrict. */
typedef struct {
    Target target;
    const json_t *ports, *protocols, *methods, *path_prefixes;
} Rule;

typedef struct {
    Target target;
    uint16_t port; /* or 0 for all */
} Exemption;

typedef struct {
    Target target;
    uint16_t port;
    const char *path_prefix;
    const json_t *methods, *bindings;
    bool is_final;
} CredentialRule;

typedef struct {
    Rule *items;
    size_t count;
} Rules;

struct Policy {
    json_t *json;
    bool allows_by_default, allow_overrides_deny, inspects, opens_tls;
    Rules allow, deny;
    Exemption *exemptions;
    CredentialRule *credential_rules;
    size_t exemption_count, credential_rule_count;
};

/* normalize.c. Checks what a user wrote, and gives the normal form. */
json_t *policy_normalize(const json_t *object, Error *err);

/* target.c. The normal spelling of a destination under that key, such as "domain" or "cidr". */
json_t *target_normalize(const char *key, const char *text, Error *err);
/* From the one destination key of an object in normal form. */
Target target_of(const json_t *object);
bool target_matches(const Target *target, const char *name, const Address *address);
