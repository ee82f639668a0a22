/*
 * The gateway's own lookups, and its memory of which name led to which address. Nothing else ties the two together.
 * Any thread may call these.
 */
#pragma once

#include "gateway/config.h"

enum {
    LOOKUP_ADDRESSES_MAX = 12, /* with the longest name, that many fit the smallest DNS message */
};

typedef struct {
    Verdict verdict; /* of the name, or of an alias that it led to */
    bool exists, is_recalled;
    Address addresses[LOOKUP_ADDRESSES_MAX];
    size_t count;
    uint32_t seconds_left;
} Lookup;

/* These send nothing upstream for a name that the policy does not allow. That is no failure: the verdict says it. */
int resolver_look_up(const char *name, Lookup *lookup, Error *err);
/* For the other types of record. Gives upstream's message to the end of its answers, or without any only its header. */
int resolver_fetch(const char *name, int type, Verdict *verdict, Buffer *reply, Error *err);

/* Adds the names that led to this address lately, the latest first. */
void resolver_names_of(const Address *address, Strings *names);
/* Has every name looked up afresh, as under a new policy its aliases may be denied. */
void resolver_expire(void);
