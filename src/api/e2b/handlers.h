/* The handlers that the route table names, by file, and what those files share. */
#pragma once

#include "api/e2b/request.h"
#include "control/builds.h"
#include "control/files.h"
#include "control/sandboxes.h"

/* sandboxes.c */
E2bHandler e2b_create_sandbox, e2b_get_sandbox, e2b_list_sandboxes;
/* What a client needs to use the sandbox. Null if it is gone. */
json_t *e2b_sandbox_handle(const E2bRequest *request, const char *id, Error *err);
/* From the body's cpuCount and memoryMB. */
int e2b_read_size(const json_t *body, MachineSize *size, Error *err);
/* A field in seconds, as a duration. It is left alone if the field is absent. */
int e2b_read_seconds(const json_t *body, const char *name, int64_t least, int64_t *duration, Error *err);

/* lifecycle.c */
E2bHandler e2b_kill_sandbox, e2b_connect_sandbox, e2b_pause_sandbox, e2b_set_timeout, e2b_refresh_sandbox,
    e2b_set_retention, e2b_fork_sandbox;

/* snapshots.c */
E2bHandler e2b_create_snapshot, e2b_list_snapshots;
/* Gives 1, or 0 if the reference means no snapshot. */
int e2b_delete_snapshot(E2bRequest *request, const char *reference, Error *err);

/* network.c and secrets.c */
#define SECRET_PLACEHOLDER "${e2b.secrets."
E2bHandler e2b_update_network;
E2bHandler e2b_create_secret, e2b_update_secret, e2b_get_secret, e2b_delete_secret, e2b_list_secrets;

/* builds.c */
E2bHandler e2b_reserve_build, e2b_get_upload_link, e2b_take_build_files, e2b_start_build, e2b_get_build_status;
/* A UUID, of the first 32 of the hexadecimal digits. */
json_t *e2b_build_id(const char *digits);
const char *e2b_build_status(BuildState state);

/* templates.c */
E2bHandler e2b_list_templates, e2b_list_builds, e2b_get_template, e2b_get_alias, e2b_update_template,
    e2b_delete_template, e2b_list_tags, e2b_assign_tags, e2b_remove_tags;
/* The native NAME:TAG for the name in a reference and one of a client's tags. The caller frees it. */
char *e2b_tagged(const char *reference, const char *tag);
int e2b_check_tags(const Caller *caller, const char *reference, const json_t *tags, Error *err);
/* The fields that name a template. */
json_t *e2b_template_names(const Caller *caller, const char *native);

/* monitoring.c */
E2bHandler e2b_get_health, e2b_get_metrics, e2b_get_logs;

/* processes.c */
E2bHandler e2b_start_process, e2b_connect_process, e2b_list_processes, e2b_send_input, e2b_stream_input,
    e2b_close_input, e2b_signal_process, e2b_update_process;

/* filesystem.c, watches.c, download.c and upload.c */
E2bHandler e2b_stat_file, e2b_list_directory, e2b_make_directory, e2b_remove_file, e2b_move_file;
E2bHandler e2b_watch_directory, e2b_create_watcher, e2b_poll_watcher, e2b_remove_watcher;
E2bHandler e2b_download_file, e2b_upload_files;
FileTarget e2b_file_target(const E2bRequest *request, const char *path);
/* From the body's "path". */
int e2b_read_target(const E2bRequest *request, FileTarget *target, Error *err);
/* The name, the path, and the metadata if there is any. */
json_t *e2b_file_json(const char *path, json_t *metadata);
json_t *e2b_entry_json(const FileEntry *entry);

/* interpreter.c */
E2bHandler e2b_relay_to_interpreter;
