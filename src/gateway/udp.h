#pragma once

/* A thread that takes the guest's datagrams. It starts another for each DNS query, and for each peer's replies. */
void *udp_serve(void *unused);
