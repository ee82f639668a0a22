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

    {"GET", "/v1/templates", .handler = list_templates},
    {"GET", "/v1/templates/{template_name}", .handler = get_template},
};

const size_t ROUTE_COUNT = ARRAY_LEN(ROUTES);
