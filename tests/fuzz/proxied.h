/*
 * A connection through the gateway that is open already, for the targets of its two proxies. The input is what the
 * guest sends, then TURN, then what upstream sends, and so on in turns. The linker puts functions of proxied.c in place
 * of those that do I/O.
 */
#pragma once

#include "gateway/flow.h"
#include "gateway/headers.h"

#define TURN "\n--\n"
#define HOST "api.test"
#define SECRET "s3cr3t"

typedef struct {
    Buffer from_guest, from_upstream, to_guest, to_upstream;
} Traffic;

#define AUTO_TRAFFIC __attribute__((cleanup(traffic_free)))

void traffic_free(Traffic *traffic);

/* Each side first sends its greeting. */
Traffic run_proxy(void (*proxy)(Flow *flow), Bytes input, Bytes guests_greeting, Bytes upstreams_greeting);

/* A request that reached upstream is one that the policy allows, and has the secret only where its rule says. */
void check_request(const char *method, const char *authority, const char *path, const Headers *headers,
                   bool may_be_guests_own);
