/* The server's process: wires the API to the control layer, and runs until it is told to stop. */
#pragma once

#include "cli/choice.h"
#include "cli/site.h"
#include "control/image_settings.h"
#include "http/server.h"
#include "node/egress_settings.h"

/* `berth run` sets this in its sandbox's metadata. A private server deletes those that are left when it exits. */
#define RUN_MARKER "berth.run"

typedef struct {
    ControlConfig control;
    EgressSettings egress;
    ImageSettings images;
    Site site;
    const Choice *choice;
    uint32_t connections_max;
    char *secrets_key_path; /* or null for the data directory's */
    SSL_CTX *tls;
    bool is_private;
    int clients_lock;
    int metrics_listener; /* or -1 */
} ServerSettings;

#define SERVER_SETTINGS_NONE ((ServerSettings){.site = SITE_NONE, .clients_lock = -1, .metrics_listener = -1})
#define AUTO_SERVER_SETTINGS __attribute__((cleanup(server_settings_free)))

void server_settings_free(ServerSettings *settings);

/* A MonitorChild, whose context is the settings. Keys are read here, so that they are never in a keeper's memory. */
int server_prepare(void *context, Error *err);
int server_run(void *context, int monitor_fd);

/* The parts of server_run, for a worker's own. */
void server_wire(ServerSettings *settings, int monitor_fd);
void server_handle(void *control, HttpExchange *exchange);
/* False if SIGTERM or SIGINT has not come in that time, which is endless if it is negative. */
bool server_wait_for_stop(int64_t timeout);
/* Frees all three, of which the last may be null. The process exits instead if some work will not end. */
void server_stop(Control *control, HttpServer *api, HttpServer *monitoring);
