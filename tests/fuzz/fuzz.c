#include "fuzz.h"

#include <signal.h>
#include <sys/socket.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz((Bytes){data, size});
    return 0;
}

Bytes take(Bytes *input, size_t size)
{
    Bytes taken = {input->data, MIN(size, input->size)};

    *input = (Bytes){(const char *)input->data + taken.size, input->size - taken.size};
    return taken;
}

Bytes take_until(Bytes *input, const char *separator)
{
    const char *end = memmem(input->data, input->size, separator, strlen(separator));
    Bytes taken = take(input, end ? (size_t)(end - (const char *)input->data) : input->size);

    take(input, strlen(separator));
    return taken;
}

bool bytes_equal(Bytes a, Bytes b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

bool bytes_contain(Bytes bytes, const char *text)
{
    return bytes.size > 0 && memmem(bytes.data, bytes.size, text, strlen(text));
}

char *text_of(Bytes bytes)
{
    return strndup(bytes.data, bytes.size);
}

int socket_of(Bytes bytes, int *peer)
{
    int pair[2];

    signal(SIGPIPE, SIG_IGN);
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    REQUIRE(send(pair[1], bytes.data, bytes.size, 0) >= 0 && shutdown(pair[1], SHUT_WR) == 0);
    *peer = pair[1];
    return pair[0];
}
