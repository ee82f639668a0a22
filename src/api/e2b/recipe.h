/* From the request that starts one of E2B's builds, to the builder's order. */
#pragma once

#include "api/e2b/request.h"
#include "control/builder.h"

int e2b_read_order(const E2bRequest *request, BuildOrder *order, Error *err);

/* The upload that holds the files which a client knows by that hash. */
Id e2b_upload_id(const char *hash);
