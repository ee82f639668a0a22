/*
 * /run is in memory, and empty at each boot. But images are made for containers, where it is not, and their servers
 * count on directories such as /run/postgresql. So its directories, and only those, carry over both ways.
 */
#pragma once

#include "guest/entries.h"

/* From the image into memory. What cannot be made is left out. */
void run_seed(void);
/* From memory into a layer: those that the image lacks, or has otherwise. */
int run_export(Sender *sender, Error *err);
