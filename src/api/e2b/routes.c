#include "api/e2b/handlers.h"

#define SANDBOX "/sandboxes/{sandbox}"
#define VOLUMES "volumes"

/* The first row that fits is the one. The variant of a create or a connect is its timeout where none is given. */
const E2bRoute E2B_ROUTES[] = {
    {"POST", "/sandboxes", e2b_create_sandbox, .variant = 15},
    {"POST", "/v2/sandboxes", e2b_create_sandbox, .variant = 300},
    {"GET", "/sandboxes", e2b_list_sandboxes, .variant = 1},
    {"GET", "/v2/sandboxes", e2b_list_sandboxes, .variant = 2},
    {"GET", "/sandboxes/metrics", .feature = "the metrics of many sandboxes at once"},
    {"GET", SANDBOX, .handler = e2b_get_sandbox},
    {"DELETE", SANDBOX, .handler = e2b_kill_sandbox},
    {"POST", SANDBOX "/connect", e2b_connect_sandbox, .variant = 300},
    {"POST", "/v2" SANDBOX "/connect", e2b_connect_sandbox, .variant = 300},
    {"POST", SANDBOX "/resume", e2b_connect_sandbox, .variant = 15},
    {"POST", SANDBOX "/pause", .handler = e2b_pause_sandbox},
    {"POST", SANDBOX "/timeout", .handler = e2b_set_timeout},
    {"POST", SANDBOX "/refreshes", .handler = e2b_refresh_sandbox},
    {"PUT", SANDBOX "/paused-retention", .handler = e2b_set_retention},
    {"POST", SANDBOX "/fork", .handler = e2b_fork_sandbox},
    {"POST", SANDBOX "/snapshots", .handler = e2b_create_snapshot},
    {"GET", "/snapshots", .handler = e2b_list_snapshots},

    /* Templates. */
    {"DELETE", "/templates/{template...}", .handler = e2b_delete_snapshot_route},

    /* What Berth lacks. */
    {NULL, "/volumes", .feature = VOLUMES},
    {NULL, "/volumes/{rest...}", .feature = VOLUMES},
    {NULL, "/volumecontent/{rest...}", .feature = VOLUMES},
    {NULL, "/teams", .feature = "teams and logging in: set E2B_API_KEY (berth env)"},

    /* The data plane. */
    {"GET", "/health", e2b_get_health, .access = E2B_TOKEN},
};

const size_t E2B_ROUTE_COUNT = ARRAY_LEN(E2B_ROUTES);
