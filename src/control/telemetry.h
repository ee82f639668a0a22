/* What the control layer tells the metrics and the log. */
#pragma once

#include "control/control.h"
#include "node/egress.h"

/* Brings the gauges up to date. It asks no guest anything. */
void telemetry_measure(Control *control);

/* For a worker: its lines name the sandbox, and the request if that is not null, and its stopwatch starts. */
void telemetry_begin_work(const Id *sandbox, const char *request);
/* Does nothing unless it has ended. */
void telemetry_count_operation(const OperationRecord *operation);
void telemetry_count_claim(const OperationRecord *operation, bool is_hit);
void telemetry_count_egress(const EgressBatch *batch);
