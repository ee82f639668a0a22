/* The handlers that the route table names, by file, and what those files share. */
#pragma once

#include "api/native/request.h"
#include "control/builds.h"
#include "control/files.h"

/* service.c */
Handler get_health, get_readiness, get_openapi, get_metrics, get_info;

/* sandboxes.c */
Handler create_sandbox, list_sandboxes, get_sandbox, delete_sandboxes, get_stats, stream_stats;
json_t *size_json(MachineSize size);
/* From the body's "resources". */
int read_size(const json_t *body, MachineSize *size, Error *err);

/* lifecycle.c */
Handler act_on_sandbox, update_sandbox, set_timeout, roll_back_sandbox, fork_sandbox;
/* From the body's auto_lifecycle or idle_timeout. The caller owns the result, which is null if it has neither. */
int read_lifecycle(const json_t *body, json_t **lifecycle, Error *err);
void describe_timers(json_t *json, const Caller *caller, const SandboxRecord *record);

/* snapshots.c, pools.c and tenants.c */
Handler create_snapshot, list_snapshots, get_snapshot, delete_snapshot, diff_sandbox;
Handler set_pool, get_pool, list_pools, delete_pool;
Handler set_tenant, get_tenant, list_tenants, erase_tenant;

/* builds.c and dockerfiles.c */
Handler create_build, list_builds, get_build, get_build_log, cancel_build, create_upload;
int reply_build(Request *request, int status, const BuildRecord *record, Error *err);
/* secrets.c and egress.c */
Handler create_secret, rotate_secret, get_secret, list_secrets, delete_secret;
Handler get_network_policy, get_egress_log;

/* operations.c */
json_t *handle_json(const OperationRecord *operation);
Handler get_operation, get_operation_events;
/* Answers 202 with the operation's handle, and with the operation too if it ends within a moment. */
int reply_handle(Request *request, OperationRecord *operation, Error *err);

/* sessions.c */
Handler create_command, create_process_session, create_terminal_session, create_watch_session, attach_to_process,
    list_sessions, get_session, revoke_session;
json_t *session_json(const Request *request, const SessionRecord *session);

/* ports.c */
Handler create_port_session, proxy_session, tunnel_session, list_ports, expose_port;

/* processes.c */
Handler list_processes, get_process, kill_process, signal_process;

/* events.c and socket.c */
Handler stream_session, attach_socket;
/* The one-request form of a command: `command` leads the stream. Takes it. */
int stream_command(Request *request, const SessionRecord *session, json_t *command, Error *err);
/* Goes on with a session's events from where another worker left off. */
int resume_events(Request *request, const json_t *mark, Error *err);

/* files.c, transfers.c and tracking.c */
Handler stat_file, list_files, make_directory, remove_file, rename_file;
Handler read_file, write_file, write_files, download_file, upload_file;
Handler set_tracking, list_modified;
const char *file_type_name(int64_t mode);
/* From the body's "user", and from the field of that name unless it is null. */
int read_target(Request *request, const char *path_name, FileTarget *target, Error *err);

/* templates.c */
Handler list_templates, get_template, import_template, tag_template, delete_template, prune_templates;
