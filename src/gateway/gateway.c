#include "gateway/gateway.h"

#include <malloc.h>
#include <openssl/crypto.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/log.h"
#include "gateway/audit.h"
#include "gateway/channel.h"
#include "gateway/confine.h"
#include "gateway/connection.h"
#include "gateway/flow.h"
#include "gateway/host.h"
#include "gateway/udp.h"

enum {
    STOP_TIMEOUT = 1000, /* for connections to write their last entries */
    MALLOC_ARENAS = 2,
};

/* Until the first configuration, what the guest sends waits in the kernel. */
static int start_serving(Error *err)
{
    static bool is_serving;

    if (is_serving)
        return 0;
    is_serving = true;
    return thread_start(NULL, connections_serve, NULL, err) < 0 ? -1 : thread_start(NULL, udp_serve, NULL, err);
}

/* What cannot be understood, as from a much newer server, must not leave the old policy in force. */
static int configure(const GatewayMessage *message, const Descriptors *files, Error *err)
{
    Error refusal = {0};
    Config *config = files->count == 2 ? config_read(files->fds[0], files->fds[1], &refusal) : NULL;

    flows_reconfigure(config ? config : config_closed());
    if (start_serving(err) < 0)
        return -1;
    return channel_send(GATEWAY_CONFIGURED, message->serial, bytes_of_text(config ? "" : refusal.message), err);
}

static int serve_server(int signals, Error *err)
{
    for (;;) {
        struct pollfd fds[] = {{signals, POLLIN, 0}, {GATEWAY_FD_CONTROL, POLLIN, 0}};
        AUTO_DESCRIPTORS Descriptors files = {0};
        GatewayMessage message;

        if (wait_any(fds, ARRAY_LEN(fds), WAIT_FOREVER, err) < 0)
            return -1;
        if (fds[0].revents)
            return 0;
        if (channel_receive(&message, &files, err) < 0 ||
            (message.type == GATEWAY_CONFIGURE && configure(&message, &files, err) < 0))
            return -1;
    }
}

static int run(Error *err)
{
    sigset_t stop;

    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);

    AUTO_FD int signals = signalfd(-1, &stop, SFD_NONBLOCK);

    if (signals < 0)
        return error_system(err, "watch for signals");
    mallopt(M_ARENA_MAX, MALLOC_ARENAS);
    json_object_seed((size_t)clock_monotonic_ns());
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
    if (audit_open(err) < 0 || host_open(err) < 0 || confine(err) < 0 || channel_open(err) < 0 ||
        serve_server(signals, err) < 0)
        return -1;
    flows_stop(wait_for(STOP_TIMEOUT));
    return 0;
}

void gateway_run(void)
{
    Error err;

    if (run(&err) == 0)
        _exit(EXIT_SUCCESS);
    log_error("%s", err.message);
    _exit(EXIT_FAILURE);
}
