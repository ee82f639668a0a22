/* What Berth needs of the machine. Where it can, a check does the real thing, in a child that is then thrown away. */
#pragma once

#include "cli/doctor/finding.h"

/* As root, and before there are threads. The data directory need not exist. */
void checks_run(Report *report, const char *data_dir, bool requires_kvm);
