/* Bytes both ways, with each end's half-close passed on. */
#pragma once

#include "gateway/body.h"
#include "gateway/pump.h"
#include "gateway/sniff.h"

/* Both may be null. */
typedef struct {
    Watch *watch;     /* over what the guest sends */
    Body *downstream; /* for what it receives to pass through */
} Relay;

/* Its state is a Relay. */
Step relay_step;
