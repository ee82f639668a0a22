/* Reads off a request's head what decides its worker. It checks no credential, and does no I/O. */
#pragma once

#include "base/id.h"
#include "http/message.h"

typedef enum {
    TO_ANY,
    TO_SELF,    /* the API pod's own health, and its readiness */
    TO_METRICS, /* its own too, for the operator */
    TO_SANDBOX,
    TO_SESSION,
    TO_OPERATION,
    TO_BUILD,
    TO_CREATE,
    TO_BUILDER, /* the worker that has the tenant's uploads and cached steps */
    TO_SEARCH,  /* a signed URL that does not name its sandbox, which only that sandbox's worker accepts */
    TO_EVERY,   /* a request about many sandboxes */
    DESTINATION_KINDS,
} DestinationKind;

extern const char *const DESTINATION_NAMES[DESTINATION_KINDS];

typedef struct {
    DestinationKind kind;
    Id id; /* of the sandbox, session, operation or build, in its native form; or a tenant that the request names */
} Destination;

/* A request that names nothing that could exist goes to any worker, which says what is wrong with it. */
Destination route_find(const HttpHead *head, const char *domain);

/* The native name of the template that a create's body asks for, or null. The caller frees it. */
char *route_template(Bytes body);
