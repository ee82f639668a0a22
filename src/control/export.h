/* Takes what a build has changed out of its guest. The host only wraps it; the jail that makes the image judges it. */
#pragma once

#include "control/artifacts.h"
#include "control/builds.h"

/* What the guest has changed so far is not the build's. */
int export_mark(Machine *machine, Error *err);
/* Appends all that it has changed since, as a tar with OCI's whiteouts. */
int export_layer(Build *build, Machine *machine, Draft *layer, Error *err);
