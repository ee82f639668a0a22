/* Commands and files, through the API and past it, in one and the same guest. */
#include <sys/socket.h>

#include "base/process.h"
#include "base/text.h"
#include "cli/bench/bench.h"
#include "cli/bench/calls.h"
#include "cli/client/interrupt.h"
#include "wire/hardware.h"

#define GUEST_FILE "/home/user/transferred"

enum {
    RAW_PORT = 9000,
    PIECE_SIZE = 256 * 1024,
};

/* After a "d" it sends the file, and after anything else it takes it. It listens by the time the command ends. */
static const char RAW_SERVICE[] =
    "import os, socket, sys\n"
    "path, listener = sys.argv[1], socket.create_server(('', int(sys.argv[2])))\n"
    "if os.fork():\n"
    "    sys.exit()\n"
    "os.closerange(0, 3)\n"
    "piece = memoryview(bytearray(1 << 18))\n"
    "while True:\n"
    "    with listener.accept()[0] as peer:\n"
    "        sends = peer.recv(1) == b'd'\n"
    "        with open(path, 'rb' if sends else 'wb', buffering=0) as file:\n"
    "            if sends:\n"
    "                peer.sendfile(file)\n"
    "            while not sends and (size := peer.recv_into(piece, 0, socket.MSG_WAITALL)):\n"
    "                file.write(piece[:size])\n";

typedef struct {
    Client *client;
    Id sandbox;
    int network;
    size_t size;
    Buffer piece;
} Guest;

#define AUTO_GUEST __attribute__((cleanup(guest_close)))

static void guest_close(Guest *guest)
{
    fd_close(&guest->network);
    buffer_free(&guest->piece);
}

static int guest_open(Guest *guest, Bench *bench, Error *err)
{
    *guest = (Guest){.client = &bench->rig.client, .network = -1, .size = bench->scale.transfer_mib * MIB};
    random_fill(buffer_reserve(&guest->piece, PIECE_SIZE), PIECE_SIZE);
    guest->piece.size = PIECE_SIZE;
    if (api_create(guest->client, NULL, &guest->sandbox, err) < 0)
        return -1;
    return (guest->network = rig_open_network(&bench->rig, err)) < 0 ? -1 : 0;
}

static int time_command(void *context, double *elapsed, Error *err)
{
    const Guest *guest = context;
    int64_t start = clock_monotonic_ns();
    ssize_t size = api_run(guest->client, &guest->sandbox, ARGV(FIRST_COMMAND), err);

    *elapsed = milliseconds_since(start);
    return size < 0 ? -1 : 0;
}

static int time_direct_command(void *context, double *elapsed, Error *err)
{
    const Guest *guest = context;
    int64_t start = clock_monotonic_ns();
    int result = direct_run(guest->network, ARGV(FIRST_COMMAND), err);

    *elapsed = milliseconds_since(start);
    return result;
}

int measure_command(Bench *bench, Error *err)
{
    AUTO_GUEST Guest guest;
    Contender pair[] = {{.trial = time_command, .context = &guest}, {.trial = time_direct_command, .context = &guest}};

    if (guest_open(&guest, bench, err) < 0 ||
        take_turns(bench, bench->scale.light_rounds, pair, ARRAY_LEN(pair), err) < 0)
        return -1;
    report(bench, &(Row){"command", "a command's round trip", "straight to the agent", "ms", .at_most = 1.2}, &pair[0],
           &pair[1]);
    return 0;
}

/* `moved` is the number of bytes, or -1. */
static int rate_since(int64_t start, const Guest *guest, ssize_t moved, double *rate, Error *err)
{
    *rate = per_second((double)guest->size / MIB, milliseconds_since(start));
    if (moved >= 0 && (size_t)moved < guest->size)
        return error_set(err, ERROR_INTERNAL, "only %zd of %zu bytes arrived", moved, guest->size);
    return moved < 0 ? -1 : 0;
}

static int send_file_request(const Guest *guest, const char *method, bool has_body, Error *err)
{
    AUTO(free) char *target = text_printf("/v1/sandboxes/%s/files?path=" GUEST_FILE, guest->sandbox.text);

    return client_send(guest->client, (HttpRequest){method, target, .is_chunked = has_body}, err);
}

static int rate_upload(void *context, double *rate, Error *err)
{
    const Guest *guest = context;
    int64_t start = clock_monotonic_ns();
    Wait wait = interruptible(PATIENCE);
    int result = send_file_request(guest, "PUT", true, err);

    for (size_t sent = 0; result == 0 && sent < guest->size; sent += PIECE_SIZE)
        result = http_client_send_chunk(guest->client->connection, buffer_bytes(&guest->piece), wait, err);
    if (result < 0 || http_client_send_chunk(guest->client->connection, (Bytes){0}, wait, err) < 0)
        return -1;

    AUTO(json_decref) json_t *answer = client_receive_json(guest->client, err);

    return rate_since(start, guest, answer ? json_get_number(answer, "bytes_written") : -1, rate, err);
}

static int rate_download(void *context, double *rate, Error *err)
{
    const Guest *guest = context;
    int64_t start = clock_monotonic_ns();

    if (send_file_request(guest, "GET", false, err) < 0 || client_receive_head(guest->client, err) < 0)
        return -1;
    return rate_since(start, guest, body_discard(guest->client->connection, err), rate, err);
}

/* The stream holds the output as base64. */
static int rate_output(void *context, double *rate, Error *err)
{
    const Guest *guest = context;
    int64_t start = clock_monotonic_ns();
    ssize_t size = api_run(guest->client, &guest->sandbox, ARGV("cat", GUEST_FILE), err);

    return rate_since(start, guest, size < 0 ? -1 : size / 4 * 3, rate, err);
}

static int dial_service(const Guest *guest, const char *order, Wait wait, Error *err)
{
    AUTO_FD int fd = namespace_connect(guest->network, WORKLOAD_LINK.guest.address, RAW_PORT, wait, err);

    return fd < 0 || io_write(fd, bytes_of_text(order), wait, err) < 0 ? -1 : fd_take(&fd);
}

static ssize_t read_to_end(Guest *guest, int fd, Wait wait, Error *err)
{
    ssize_t total = 0, size;

    while ((size = io_read(fd, guest->piece.data, PIECE_SIZE, wait, err)) > 0)
        total += size;
    return size < 0 ? -1 : total;
}

static int rate_raw_upload(void *context, double *rate, Error *err)
{
    Guest *guest = context;
    int64_t start = clock_monotonic_ns();
    Wait wait = interruptible(PATIENCE);
    AUTO_FD int fd = dial_service(guest, "u", wait, err);
    size_t sent = 0;

    while (fd >= 0 && sent < guest->size && io_write(fd, buffer_bytes(&guest->piece), wait, err) == 0)
        sent += PIECE_SIZE;
    if (sent < guest->size)
        return -1;
    shutdown(fd, SHUT_WR);
    return rate_since(start, guest, read_to_end(guest, fd, wait, err) < 0 ? -1 : (ssize_t)sent, rate, err);
}

static int rate_raw_download(void *context, double *rate, Error *err)
{
    Guest *guest = context;
    int64_t start = clock_monotonic_ns();
    Wait wait = interruptible(PATIENCE);
    AUTO_FD int fd = dial_service(guest, "d", wait, err);

    return rate_since(start, guest, fd < 0 ? -1 : read_to_end(guest, fd, wait, err), rate, err);
}

static void report_rate(Bench *bench, const char *name, const char *what, const Contender *api, const Contender *raw)
{
    AUTO(free) char *measure = text_printf("%s, %u MiB", what, bench->scale.transfer_mib);

    report(bench, &(Row){name, measure, "raw TCP", "MiB/s", .at_least = 0.7, .is_rate = true}, api, raw);
}

int measure_transfers(Bench *bench, Error *err)
{
    AUTO(free) char *port = text_printf("%d", RAW_PORT);
    AUTO_GUEST Guest guest;
    Contender in[] = {{.trial = rate_upload, .context = &guest}, {.trial = rate_raw_upload, .context = &guest}};
    Contender out[] = {{.trial = rate_download, .context = &guest},
                       {.trial = rate_output, .context = &guest},
                       {.trial = rate_raw_download, .context = &guest}};

    if (guest_open(&guest, bench, err) < 0 ||
        api_run(guest.client, &guest.sandbox, ARGV("python3", "-c", RAW_SERVICE, GUEST_FILE, port), err) < 0 ||
        take_turns(bench, bench->scale.heavy_rounds, in, ARRAY_LEN(in), err) < 0 ||
        take_turns(bench, bench->scale.heavy_rounds, out, ARRAY_LEN(out), err) < 0)
        return -1;
    report_rate(bench, "upload", "file upload", &in[0], &in[1]);
    report_rate(bench, "download", "file download", &out[0], &out[2]);
    report_rate(bench, "output", "command output", &out[1], &out[2]);
    return 0;
}
