/* The last hour of the machine's load. It is measured here, so it costs the host nothing until somebody asks. */
#pragma once

#include "guest/server.h"

int samples_start(Error *err);

Handler handle_samples;
