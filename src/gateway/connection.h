#pragma once

/* A thread that accepts the guest's TCP connections, and starts another for each. */
void *connections_serve(void *unused);
