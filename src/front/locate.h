/* Turns what a request is about into the workers that could serve it, by the records. */
#pragma once

#include "front/route.h"
#include "store/fleet.h"

enum {
    WORKERS_ASKED_MAX = 16, /* for one request */
};

/* Starts zeroed, but for the first two. */
typedef struct {
    Database *store;
    Destination destination;
    Id key, tenant; /* the digest of the request's key, and whose it is once that is known */
    char *template;
    size_t tries;
} Locator;

void locator_free(Locator *locator);
/* Takes the hints that the request has. `operator_key` is a digest. */
void locator_read(Locator *locator, const HttpHead *head, Bytes body, const Id *operator_key);
/* Appends live workers (WorkerRecord), the best first, and perhaps one twice. Each call reads the records afresh. */
int locate(Locator *locator, Records *workers, Error *err);

/* True if the request carries the key that has this digest. */
bool carries_key(const HttpHead *head, const Id *digest);
