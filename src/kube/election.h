/*
 * One leader among the controllers, by a Lease. Every write of it is conditional on the version that was read, so only
 * one can take it. No two clocks are compared: a candidate takes a Lease that it has seen stand still for its whole
 * length, and a leader stops after two thirds of that.
 */
#pragma once

#include "kube/client.h"

/* Starts zeroed, but for the first five, which it borrows. */
typedef struct {
    KubeClient *client;
    const char *namespace, *name, *identity;
    int64_t length;

    json_t *lease;   /* as last seen */
    int64_t seen_at; /* when it last changed */
} Election;

#define AUTO_ELECTION __attribute__((cleanup(election_free)))

void election_free(Election *election);

/* Takes or renews the Lease. Gives the time on clock_monotonic until which we lead, or 0 if another does. */
int64_t election_try(Election *election, Wait wait, Error *err);
/* Lets the next take it at once. Only after the last act as leader. */
int election_resign(Election *election, Wait wait, Error *err);
