/* One thread answers every gateway's control socket, and another reads every log, so that neither waits for the other.
 */
#include "node/gateways.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

enum {
    CONFIGURE_TIMEOUT = 5000,
};

static void gateway_unref(Gateway *gateway)
{
    if (--gateway->references > 0)
        return;
    fd_close(&gateway->control);
    fd_close(&gateway->log);
    fd_close(&gateway->counters);
    fd_close(&gateway->config);
    free(gateway);
}

DEFINE_AUTO(Gateway, gateway_unref)

/* A gateway that does not read loses the message. */
static void send_config_locked(const Gateways *gateways, const Gateway *gateway)
{
    GatewayMessage message = {.type = GATEWAY_CONFIGURE, .serial = gateway->serial};
    Error full;

    if (gateway->config >= 0)
        packet_send(gateway->control, (Bytes){&message, GATEWAY_HEAD_SIZE},
                    &(Descriptors){{gateway->config, gateways->anchors}, 2}, wait_for(0), &full);
}

static void hear(const Gateways *gateways, Gateway *gateway, const GatewayMessage *message)
{
    LOCK(&gateway->lock);

    if (!message) {
        gateway->is_gone = true;
    } else if (message->type == GATEWAY_HELLO) {
        gateway->applied = 0;
        send_config_locked(gateways, gateway);
    } else if (message->type == GATEWAY_CONFIGURED && message->serial == gateway->serial) {
        gateway->applied = message->serial;
        TEXT_FORMAT(gateway->refusal, "%.*s", (int)message->size, message->body);
        text_flatten(gateway->refusal);
    }
    notifier_notify(&gateway->changed);
}

/* One message at a time, so that each gateway gets its turn. Gives -1 when the socket is of no more use. */
static int answer_one(Gateways *gateways, Gateway *gateway)
{
    GatewayMessage message = {0}, answer;
    ssize_t size = recv(gateway->control, &message, sizeof message, MSG_DONTWAIT);
    Error full;

    if (size < 0 && errno == EAGAIN)
        return 0;
    if (size <= 0) {
        hear(gateways, gateway, NULL);
        return -1;
    }
    message.size = MIN(message.size, sizeof message.body);
    if (message.type == GATEWAY_SIGN) {
        authority_sign(gateways, &message, &answer);
        packet_send(gateway->control, (Bytes){&answer, GATEWAY_HEAD_SIZE + answer.size}, NULL, wait_for(0), &full);
    } else {
        hear(gateways, gateway, &message);
    }
    return 0;
}

/* Taking the event under the lock keeps its gateway from being freed in between. */
static Gateway *take_ready(Gateways *gateways, int epoll)
{
    LOCK(&gateways->lock);
    struct epoll_event event;

    if (epoll_wait(epoll, &event, 1, 0) != 1)
        return NULL;

    Gateway *gateway = event.data.ptr;

    gateway->references++;
    return gateway;
}

static void serve_ready(Gateways *gateways, int epoll, int (*serve)(Gateways *gateways, Gateway *gateway))
{
    struct pollfd fds[] = {{gateways->stop_fd, POLLIN, 0}, {epoll, POLLIN, 0}};
    Error err;

    while (wait_any(fds, ARRAY_LEN(fds), WAIT_FOREVER, &err) == 0 && !fds[0].revents) {
        AUTO(gateway_unref) Gateway *gateway = take_ready(gateways, epoll);

        if (gateway && serve(gateways, gateway) < 0)
            epoll_ctl(epoll, EPOLL_CTL_DEL, epoll == gateways->logs ? gateway->log : gateway->control, NULL);
    }
}

static void *answer_gateways(void *gateways)
{
    serve_ready(gateways, ((Gateways *)gateways)->controls, answer_one);
    return NULL;
}

static void *read_logs(void *gateways)
{
    serve_ready(gateways, ((Gateways *)gateways)->logs, gateway_record_some);
    return NULL;
}

int gateways_open(Node *node, Error *err)
{
    static void *(*const services[])(void *) = {answer_gateways, read_logs};
    Gateways *gateways = node->gateways = allocate(sizeof *gateways);

    *gateways = (Gateways){
        .anchors = -1,
        .controls = epoll_create1(EPOLL_CLOEXEC),
        .logs = epoll_create1(EPOLL_CLOEXEC),
        .stop_fd = eventfd(0, EFD_CLOEXEC),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .recording = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
    };
    if (gateways->controls < 0 || gateways->logs < 0 || gateways->stop_fd < 0)
        return error_system(err, "prepare to hear the gateways");
    if (authority_open(node, err) < 0)
        return -1;
    FOR_EACH (service, services) {
        if (thread_start(&gateways->threads[gateways->thread_count], *service, gateways, err) < 0)
            return -1;
        gateways->thread_count++;
    }
    return 0;
}

void gateways_close(Node *node)
{
    AUTO(free) Gateways *gateways = TAKE(node->gateways);

    if (!gateways)
        return;
    eventfd_write(gateways->stop_fd, 1);
    while (gateways->thread_count > 0)
        pthread_join(gateways->threads[--gateways->thread_count], NULL);
    identity_free(&gateways->authority);
    fd_close(&gateways->anchors);
    fd_close(&gateways->controls);
    fd_close(&gateways->logs);
    fd_close(&gateways->stop_fd);
}

static int listen_to(Gateways *gateways, Gateway *gateway, int epoll, int fd, Error *err)
{
    LOCK(&gateways->lock);

    if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.ptr = gateway}}) < 0 && errno != EEXIST)
        return error_system(err, "listen to the gateway");
    return 0;
}

int gateway_attach(Machine *machine, bool is_new, Error *err)
{
    TIMED(PHASE_GATEWAY);
    Gateways *gateways = machine->node->gateways;
    AUTO_DESCRIPTORS Descriptors fds = {0};

    /* The keeper of a release without gateways has none, and its sandbox no network until it is next suspended. */
    if (keeper_ask(&machine->id, KEEPER_GET_GATEWAY, 3, &fds, wait_for(VMM_TIMEOUT), err) < 0)
        return err->errnum == ENOSYS ? 0 : -1;

    Gateway *gateway = machine->gateway = allocate(sizeof *gateway);

    *gateway = (Gateway){
        .references = 1,
        .machine = machine->id,
        .control = fd_take(&fds.fds[0]),
        .log = fd_take(&fds.fds[1]),
        .counters = fd_take(&fds.fds[2]),
        .reading = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .config = -1,
        .is_new = is_new,
    };
    /* An answer to an earlier server must not pass for one to us. */
    random_fill(&gateway->serial, sizeof gateway->serial);
    return listen_to(gateways, gateway, gateways->controls, gateway->control, err);
}

void gateway_detach(Machine *machine)
{
    Gateways *gateways = machine->node->gateways;
    AUTO(gateway_unref) Gateway *gateway = TAKE(machine->gateway);

    if (!gateway)
        return;

    LOCK(&gateways->lock);

    epoll_ctl(gateways->controls, EPOLL_CTL_DEL, gateway->control, NULL);
    epoll_ctl(gateways->logs, EPOLL_CTL_DEL, gateway->log, NULL);
}

static int write_config(const EgressSettings *settings, const Egress *egress, Error *err)
{
    const Perimeter *perimeter = &settings->perimeter;
    json_t *dns = json_array(), *opened = json_array(), *closed = json_array(), *ports = json_array();

    for (size_t i = 0; i < settings->dns_count; i++)
        json_array_append_new(dns, json_pack("{ss si}", "address", address_text(&settings->dns[i].address).text, "port",
                                             settings->dns[i].port));
    for (size_t i = 0; i < perimeter->opened_count; i++)
        json_array_append_new(opened, json_string(range_text(&perimeter->opened[i]).text));
    for (size_t i = 0; i < perimeter->closed_count; i++)
        json_array_append_new(closed, json_string(range_text(&perimeter->closed[i]).text));
    for (size_t i = 0; i < perimeter->own_port_count; i++)
        json_array_append_new(ports, json_integer(perimeter->own_ports[i]));

    AUTO(json_decref)
    json_t *config = json_pack("{sO sO? so so so so sI sI}", "policy", egress->policy, "secrets", egress->secrets,
                               "dns", dns, "opened_ranges", opened, "closed_ranges", closed, "own_ports", ports,
                               "connections_max", (json_int_t)settings->connections_max, "bytes_per_second",
                               (json_int_t)settings->bandwidth_mib * (json_int_t)MIB);
    AUTO_BUFFER Buffer text = {0};

    if (!config)
        return error_set(err, ERROR_INTERNAL, "the sandbox has no policy");
    json_append(&text, config);

    int file = files_seal(buffer_bytes(&text), err);

    explicit_bzero(text.data, text.size);
    return file;
}

/* Takes the file, or -1 for none. True if an older configuration may be in force. */
static bool replace_config(const Gateways *gateways, Gateway *gateway, const Egress *egress, int config)
{
    LOCK(&gateway->lock);
    bool was_new = gateway->is_new;

    fd_close(&gateway->config);
    gateway->config = config;
    gateway->tenant = egress->tenant;
    gateway->sandbox = egress->sandbox;
    gateway->serial++;
    gateway->is_new = false;
    gateway->refusal[0] = '\0';
    send_config_locked(gateways, gateway);
    return !was_new;
}

/* Gives 1 once no older configuration can be in force. */
static int check_applied(Gateway *gateway, Error *err)
{
    LOCK(&gateway->lock);

    if (*gateway->refusal)
        return error_set(
            err, ERROR_PRECONDITION,
            "the sandbox's gateway denies everything until it is next suspended, since it cannot read the policy: %s",
            gateway->refusal);
    return gateway->is_gone || gateway->applied == gateway->serial;
}

/* The next gateway starts with nothing, and asks for the newest. */
static int kill_gateway(const Machine *machine, Error *err)
{
    AUTO_DESCRIPTORS Descriptors none = {0};

    if (keeper_ask(&machine->id, KEEPER_KILL_GATEWAY, 0, &none, wait_for(VMM_TIMEOUT), err) < 0 &&
        err->kind != ERROR_CLOSED)
        return error_wrap(err, "the gateway does not answer");
    return 0;
}

int machine_set_egress(Machine *machine, const Egress *egress, Error *err)
{
    Gateways *gateways = machine->node->gateways;
    Gateway *gateway = machine->gateway;
    AUTO_LISTENER Listener listener = {0};
    Wait wait = machine_wait(machine, CONFIGURE_TIMEOUT);
    Error ignored;
    int result = 0;

    if (!gateway)
        return 0;

    int config = write_config(machine->node->config.egress, egress, err);
    bool must_wait = replace_config(gateways, gateway, egress, config);

    /* Its entries wait in their socket until it is known whose they are. */
    if (config < 0 || listen_to(gateways, gateway, gateways->logs, gateway->log, err) < 0 ||
        listener_open(&listener, &gateway->changed, err) < 0) {
        kill_gateway(machine, &ignored);
        return -1;
    }
    while (must_wait && (result = check_applied(gateway, err)) == 0) {
        if (listener_wait(&listener, wait, err) < 0)
            return kill_gateway(machine, err);
    }
    return MIN(result, 0);
}

EgressCounters machine_egress_counters(Machine *machine)
{
    Gateway *gateway = machine->gateway;
    GatewayCounters counted;
    Error unreadable;

    if (!gateway || file_read_at(gateway->counters, &counted, sizeof counted, 0, &unreadable) < 0)
        return (EgressCounters){0};

    LOCK(&gateway->lock);

    return (EgressCounters){
        .is_ready = gateway->config >= 0 && !gateway->is_gone && !*gateway->refusal,
        .bytes_sent = counted.bytes_sent & INT64_MAX,
        .bytes_received = counted.bytes_received & INT64_MAX,
        .connections = counted.connections & INT64_MAX,
        .denied = counted.denied & INT64_MAX,
        .open_connections = counted.open_connections & INT64_MAX,
        .open_udp_flows = counted.open_udp_flows & INT64_MAX,
    };
}
