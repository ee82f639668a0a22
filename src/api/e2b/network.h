/* E2B's network settings, as a policy and as ingress settings, and the other way. Only the native forms are stored. */
#pragma once

#include "api/e2b/request.h"

/* From the body of a create. The caller owns both; the policy stays null if the body asks for none. */
int e2b_read_network(const E2bRequest *request, json_t **policy, json_t **ingress, Error *err);

/* Adds "network" and "allowInternetAccess". What only the native API can say is left out. */
void e2b_describe_network(const Control *control, const SandboxRecord *record, json_t *json);

static inline bool e2b_is_public(const SandboxRecord *record)
{
    return json_is_true(json_object_get(record->ingress, "public"));
}
