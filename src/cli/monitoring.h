/* The options by which a service is watched: its log, and a listener for its metrics. */
#pragma once

#include "cli/command.h"
#include "control/control.h"
#include "http/server.h"

extern const Option LOG_FORMAT_OPTION, LOG_LEVEL_OPTION, METRICS_LISTEN_OPTION;

#define LOG_OPTIONS &LOG_FORMAT_OPTION, &LOG_LEVEL_OPTION

/* They take effect with log_as_service. */
int monitoring_configure_log(const Invocation *invocation, Error *err);

/* Leaves the listener alone if none is asked for. Its port is closed to sandboxes, unless `egress` is null. */
int monitoring_listen(const Invocation *invocation, EgressSettings *egress, int *listener, Error *err);
/* These do nothing for a listener of -1 and a null server. The control may be null, and must outlive the server. */
int monitoring_start(int listener, Control *control, HttpServer **server, Error *err);
int monitoring_stop(HttpServer *server, Wait wait, Error *err);
