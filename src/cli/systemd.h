/* What a service tells systemd. */
#pragma once

/* Ends a `systemctl start`. Does nothing unless systemd started this process and waits for that. */
void systemd_report_started(void);
