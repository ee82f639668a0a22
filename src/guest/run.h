/*
 * /run is in memory. But images are made for containers, where it is not, and their servers count on what they have
 * there, such as /run/postgresql.
 */
#pragma once

/* Copies the image's directories, links and small files. What cannot be made is left out. */
void run_seed(void);
