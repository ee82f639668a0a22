/* The guest's DNS server, on port 53 of every address. Any thread may call these. */
#pragma once

#include "base/buffer.h"

enum {
    DNS_PORT = 53,
    DNS_QUERY_MAX = 1024,
};

/* False if the bytes deserve no reply. One that is too long for a datagram is marked as cut. */
bool dns_answer(Bytes query, bool is_datagram, Buffer *reply);
/* Until the guest closes the connection or falls silent. */
void dns_serve_stream(int fd);
