#include "api/e2b/handlers.h"

#define SANDBOX "/sandboxes/{sandbox}"
#define VOLUMES "volumes"
#define PROCESS "/process.Process/"
#define FILESYSTEM "/filesystem.Filesystem/"
#define INTERPRETER(access) e2b_relay_to_interpreter, access, E2B_RAW, .variant = INTERPRETER_PORT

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
    {"PUT", SANDBOX "/network", .handler = e2b_update_network},
    {"POST", SANDBOX "/fork", .handler = e2b_fork_sandbox},
    {"GET", SANDBOX "/metrics", .handler = e2b_get_metrics},
    {"GET", SANDBOX "/logs", .handler = e2b_get_logs},
    {"POST", SANDBOX "/snapshots", .handler = e2b_create_snapshot},
    {"GET", "/snapshots", .handler = e2b_list_snapshots},

    {"POST", "/secrets", .handler = e2b_create_secret},
    {"GET", "/secrets", .handler = e2b_list_secrets},
    {"GET", "/secrets/{secret}", .handler = e2b_get_secret},
    {"POST", "/secrets/{secret}", .handler = e2b_update_secret},
    {"DELETE", "/secrets/{secret}", .handler = e2b_delete_secret},

    /* Templates. */
    {"POST", "/v3/templates", .handler = e2b_reserve_build},
    {"GET", "/templates/{template}/files/{hash}", .handler = e2b_get_upload_link},
    {"PUT", "/templates/uploads", e2b_take_build_files, E2B_OWN_CHECK, .body = E2B_RAW},
    {"POST", "/v2/templates/{template}/builds/{build}", .handler = e2b_start_build},
    {"GET", "/templates/{template}/builds/{build}/status", .handler = e2b_get_build_status},
    {"GET", "/templates", e2b_list_templates, .variant = 1},
    {"GET", "/v2/templates", e2b_list_templates, .variant = 2},
    {"GET", "/templates/aliases/{template...}", .handler = e2b_get_alias},
    {"POST", "/templates/tags", .handler = e2b_assign_tags},
    {"DELETE", "/templates/tags", .handler = e2b_remove_tags},
    {"GET", "/templates/{template...}/builds", .handler = e2b_list_builds},
    {"GET", "/templates/{template...}/tags", .handler = e2b_list_tags},
    {"GET", "/v2/templates/{template...}", .handler = e2b_get_template},
    {"PATCH", "/v2/templates/{template...}", .handler = e2b_update_template},
    {"DELETE", "/templates/{template...}", .handler = e2b_delete_template},

    /* What Berth lacks. */
    {NULL, "/volumes", .feature = VOLUMES},
    {NULL, "/volumes/{rest...}", .feature = VOLUMES},
    {NULL, "/volumecontent/{rest...}", .feature = VOLUMES},
    {NULL, "/v2" SANDBOX "/logs", .feature = "searching logs: use GET /sandboxes/{id}/logs"},
    {NULL, "/teams", .feature = "teams and logging in: set E2B_API_KEY (berth env)"},

    /* The data plane. */
    {"GET", "/health", e2b_get_health, .access = E2B_TOKEN},
    {"GET", "/files", e2b_download_file, .access = E2B_TOKEN_OR_SIGNATURE},
    {"POST", "/files", e2b_upload_files, E2B_TOKEN_OR_SIGNATURE, .body = E2B_RAW},

    {"POST", PROCESS "Start", e2b_start_process, E2B_TOKEN, .body = E2B_SERVER_STREAM},
    {"POST", PROCESS "Connect", e2b_connect_process, E2B_TOKEN, .body = E2B_SERVER_STREAM},
    {"POST", PROCESS "List", e2b_list_processes, E2B_TOKEN, .body = E2B_UNARY},
    {"POST", PROCESS "SendInput", e2b_send_input, E2B_TOKEN, .body = E2B_UNARY},
    {"POST", PROCESS "StreamInput", e2b_stream_input, E2B_TOKEN, .body = E2B_CLIENT_STREAM},
    {"POST", PROCESS "CloseStdin", e2b_close_input, E2B_TOKEN, .body = E2B_UNARY},
    {"POST", PROCESS "SendSignal", e2b_signal_process, E2B_TOKEN, .body = E2B_UNARY},
    {"POST", PROCESS "Update", e2b_update_process, E2B_TOKEN, .body = E2B_UNARY},

    {"POST", FILESYSTEM "Stat", e2b_stat_file, E2B_TOKEN, .body = E2B_UNARY},
    {"POST", FILESYSTEM "ListDir", e2b_list_directory, E2B_TOKEN, .body = E2B_UNARY},
    {"POST", FILESYSTEM "MakeDir", e2b_make_directory, E2B_TOKEN, .body = E2B_UNARY},
    {"POST", FILESYSTEM "Remove", e2b_remove_file, E2B_TOKEN, .body = E2B_UNARY},
    {"POST", FILESYSTEM "Move", e2b_move_file, E2B_TOKEN, .body = E2B_UNARY},
    {"POST", FILESYSTEM "WatchDir", e2b_watch_directory, E2B_TOKEN, .body = E2B_SERVER_STREAM},
    {"POST", FILESYSTEM "CreateWatcher", e2b_create_watcher, E2B_TOKEN, .body = E2B_UNARY},
    {"POST", FILESYSTEM "GetWatcherEvents", e2b_poll_watcher, E2B_TOKEN, .body = E2B_UNARY},
    {"POST", FILESYSTEM "RemoveWatcher", e2b_remove_watcher, E2B_TOKEN, .body = E2B_UNARY},

    {"POST", "/execute", INTERPRETER(E2B_TOKEN)},
    {"GET", "/health", INTERPRETER(E2B_TOKEN_OR_ID)},
    {"GET", "/contexts", INTERPRETER(E2B_TOKEN_OR_ID)},
    {"POST", "/contexts", INTERPRETER(E2B_TOKEN_OR_ID)},
    {"POST", "/contexts/{context}/restart", INTERPRETER(E2B_TOKEN_OR_ID)},
    {"DELETE", "/contexts/{context}", INTERPRETER(E2B_TOKEN_OR_ID)},
};

const size_t E2B_ROUTE_COUNT = ARRAY_LEN(E2B_ROUTES);
