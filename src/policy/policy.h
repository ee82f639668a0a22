/*
 * A sandbox's egress policy, read from the object that users write (docs/network.md). decide.h applies it.
 *
 * Nothing in this folder does I/O. A policy never changes, so any thread may read it.
 */
#pragma once

#include "base/json.h"

enum {
    POLICY_RULES_MAX = 1000, /* in each list */
    POLICY_CREDENTIAL_RULES_MAX = 64,
    POLICY_BINDINGS_MAX = 20, /* in one credential rule */
    POLICY_SECRET_LENGTH_MAX = 16 * 1024,
};

typedef struct Policy Policy;

/* An error names the field, from "network_policy" down. */
Policy *policy_parse(const json_t *object, Error *err);
void policy_free(Policy *policy);
DEFINE_AUTO(Policy, policy_free)

/* The normal form, to store and to show. It parses to the same policy. */
const json_t *policy_json(const Policy *policy);

/* A rule from "host", "*.host:22", "host:80,8080", "203.0.113.7:53/udp" or "203.0.113.0/24". */
json_t *policy_rule_from_text(const char *text, Error *err);

/* Adds each credential_reference_id, once. */
void policy_secret_references(const Policy *policy, Strings *references);

/* Fails unless the value can stand in a header. The message never quotes it. */
int policy_check_secret(const char *value, Error *err);
