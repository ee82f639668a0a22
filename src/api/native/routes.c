#include "api/native/handlers.h"

#define SANDBOX "/v1/sandboxes/{sandbox_id}"

const Route ROUTES[] = {
    {"GET", "/healthz", get_health, .access = ACCESS_PUBLIC},
    {"GET", "/readyz", get_readiness, .access = ACCESS_PUBLIC},
    {"GET", "/openapi.json", get_openapi, .access = ACCESS_PUBLIC},
    {"GET", "/v1/info", .handler = get_info},

    {"POST", "/v1/sandboxes", .handler = create_sandbox},
    {"GET", "/v1/sandboxes", .handler = list_sandboxes},
    {"GET", SANDBOX, .handler = get_sandbox},
    {"DELETE", SANDBOX, act_on_sandbox, .variant = ACTION_DELETE},
    {"DELETE", "/v1/sandboxes", .handler = delete_sandboxes},
    {"PATCH", SANDBOX, .handler = update_sandbox},
    {"POST", SANDBOX ":pause", act_on_sandbox, .variant = ACTION_PAUSE},
    {"POST", SANDBOX ":suspend", act_on_sandbox, .variant = ACTION_SUSPEND},
    {"POST", SANDBOX ":wake", act_on_sandbox, .variant = ACTION_WAKE},
    {"POST", SANDBOX ":resume", act_on_sandbox, .variant = ACTION_RESUME},
    {"POST", SANDBOX ":restore", act_on_sandbox, .variant = ACTION_RESTORE},
    {"POST", SANDBOX ":stop", act_on_sandbox, .variant = ACTION_STOP},
    {"POST", SANDBOX ":start", act_on_sandbox, .variant = ACTION_START},
    {"POST", SANDBOX ":kill", act_on_sandbox, .variant = ACTION_KILL},
    {"POST", SANDBOX ":set_timeout", .handler = set_timeout},
    {"POST", SANDBOX ":checkpoint", .handler = create_snapshot},
    {"POST", SANDBOX ":rollback", .handler = roll_back_sandbox},
    {"POST", SANDBOX ":fork", .handler = fork_sandbox},
    {"GET", SANDBOX "/diff", .handler = diff_sandbox},
    {"GET", SANDBOX "/stats", .handler = get_stats},
    {"GET", SANDBOX "/metrics-stream", .handler = stream_stats},

    {"GET", "/v1/operations/{operation_id}", .handler = get_operation},
    {"GET", "/v1/operations/{operation_id}/events", .handler = get_operation_events},

    {"POST", SANDBOX "/commands", .handler = create_command},
    {"POST", SANDBOX "/process-sessions", .handler = create_process_session},
    {"POST", SANDBOX "/terminal-sessions", .handler = create_terminal_session},
    {"POST", SANDBOX "/file-watch-sessions", .handler = create_watch_session},
    {"GET", SANDBOX "/sessions", .handler = list_sessions},
    {"GET", SANDBOX "/sessions/{session_id}", .handler = get_session},
    {"DELETE", SANDBOX "/sessions/{session_id}", .handler = revoke_session},
    {"GET", "/v1/sessions/{session_id}/events", stream_session, .access = ACCESS_SESSION},
    {"GET", "/v1/sessions/{session_id}/attach", attach_socket, .access = ACCESS_SESSION},

    {"GET", SANDBOX "/processes", .handler = list_processes},
    {"GET", SANDBOX "/processes/{process_id}", .handler = get_process},
    {"POST", SANDBOX "/processes/{process_id}:kill", .handler = kill_process},
    {"POST", SANDBOX "/processes/{process_id}:signal", .handler = signal_process},
    {"POST", SANDBOX "/processes/{process_id}:attach", .handler = attach_to_process},

    {"GET", SANDBOX "/files", .handler = download_file},
    {"PUT", SANDBOX "/files", upload_file, .body = BODY_STREAM},
    {"POST", SANDBOX "/files:stat", .handler = stat_file},
    {"POST", SANDBOX "/files:list", .handler = list_files},
    {"POST", SANDBOX "/files:read", .handler = read_file},
    {"POST", SANDBOX "/files:write", write_file, .body = BODY_LARGE_JSON},
    {"POST", SANDBOX "/files:write_batch", write_files, .body = BODY_LARGE_JSON},
    {"POST", SANDBOX "/files:mkdir", .handler = make_directory},
    {"POST", SANDBOX "/files:remove", .handler = remove_file},
    {"POST", SANDBOX "/files:rename", .handler = rename_file},
    {"POST", SANDBOX "/files:changes_enable", set_tracking, .variant = true},
    {"POST", SANDBOX "/files:changes_disable", set_tracking, .variant = false},
    {"POST", SANDBOX "/files:modified", .handler = list_modified},

    {"POST", SANDBOX "/snapshots", .handler = create_snapshot},
    {"GET", SANDBOX "/snapshots", .handler = list_snapshots},
    {"GET", SANDBOX "/snapshots/{snapshot_id}", .handler = get_snapshot},
    {"DELETE", SANDBOX "/snapshots/{snapshot_id}", .handler = delete_snapshot},
    {"GET", "/v1/snapshots", .handler = list_snapshots},
    {"GET", "/v1/snapshots/{snapshot_id}", .handler = get_snapshot},
    {"DELETE", "/v1/snapshots/{snapshot_id}", .handler = delete_snapshot},

    {"POST", "/v1/uploads", create_upload, .body = BODY_STREAM},
    {"GET", "/v1/builds", .handler = list_builds},
    {"GET", "/v1/builds/{build_id}", .handler = get_build},
    {"GET", "/v1/builds/{build_id}/log", .handler = get_build_log},
    {"POST", "/v1/builds/{build_id}:cancel", .handler = cancel_build},

    {"GET", "/v1/pools", .handler = list_pools},
    {"PUT", "/v1/pools/{template}", .handler = set_pool},
    {"GET", "/v1/pools/{template}", .handler = get_pool},
    {"DELETE", "/v1/pools/{template}", .handler = delete_pool},

    {"GET", "/v1/tenants", .handler = list_tenants},
    {"PUT", "/v1/tenants/{tenant}", .handler = set_tenant},
    {"GET", "/v1/tenants/{tenant}", .handler = get_tenant},
    {"DELETE", "/v1/tenants/{tenant}", .handler = erase_tenant},

    {"GET", "/v1/templates", .handler = list_templates},
    {"GET", "/v1/templates/{template_name}", .handler = get_template},
};

const size_t ROUTE_COUNT = ARRAY_LEN(ROUTES);
