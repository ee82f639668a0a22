#include "base/file.h"
#include "node/internal.h"

/* The server makes the keeper's socket and its file, so that root creates nothing in a directory that is not its own.
 */
int keeper_start(const Machine *machine, bool restores, Error *err)
{
    TIMED(PHASE_VMM);
    MonitorRequest request = {MONITOR_START_KEEPER, machine->id, machine->shape.runtime, machine->shape.size, restores};
    AUTO_FD int listener = unix_listen(machine_path(machine, FILE_KEEPER_SOCKET).text, SOCK_SEQPACKET, err);
    AUTO_FD int ending = listener < 0 ? -1 : files_create(machine_path(machine, FILE_ENDING).text, 0600, 0, err);

    /* Written now, so that there is room for it when the disk is full. */
    if (ending < 0 || file_write_at(ending, (Bytes){&(KeeperEnding){0}, sizeof(KeeperEnding)}, 0, err) < 0)
        return -1;
    if (packet_send(machine->node->config.monitor_fd, (Bytes){&request, sizeof request},
                    &(Descriptors){{listener, ending}, 2}, wait_for(VMM_TIMEOUT), err) < 0)
        return error_wrap(err, "ask the monitor for a keeper");
    return 0;
}

static int connect_to_keeper(const Id *machine, Wait wait, Error *err)
{
    Path path = layout_path(DIR_MACHINES, machine->text, FILE_KEEPER_SOCKET);

    for (;;) {
        int fd = unix_connect(path.text, SOCK_SEQPACKET, err);

        if (fd >= 0)
            return fd;
        if (err->errnum == ECONNREFUSED || err->errnum == ENOENT)
            return error_set(err, ERROR_CLOSED, "the VM has ended");
        /* Its queue is full, and there is no event for room in it. */
        if (err->errnum != EAGAIN || wait_pause(1, wait, err) < 0)
            return -1;
    }
}

int keeper_ask(const Id *machine, KeeperRequestType type, size_t count, Descriptors *fds, Wait wait, Error *err)
{
    AUTO_FD int fd = connect_to_keeper(machine, wait, err);
    KeeperRequest request = {KEEPER_VERSION, type};
    KeeperReply reply;

    if (fd < 0 || packet_send(fd, (Bytes){&request, sizeof request}, NULL, wait, err) < 0 ||
        packet_receive(fd, &reply, sizeof reply, fds, wait, err) < 0)
        return -1;
    if (reply.errnum)
        return error_errnum(err, reply.errnum, "the keeper's request %d", type);
    return fds->count == count ? 0 : error_set(err, ERROR_PROTOCOL, "the keeper sent %zu descriptors", fds->count);
}

void keeper_stop(const Id *machine)
{
    AUTO_DESCRIPTORS Descriptors none = {0};
    Error closed;

    keeper_ask(machine, KEEPER_STOP, 0, &none, wait_for(VMM_TIMEOUT), &closed);
}

void keeper_read_ending(const Id *machine, KeeperEnding *ending)
{
    Error err;
    AUTO_FD int fd = file_open(AT_FDCWD, layout_path(DIR_MACHINES, machine->text, FILE_ENDING).text, O_RDONLY, 0, &err);

    if (fd < 0 || file_read_at(fd, ending, sizeof *ending, 0, &err) < 0)
        *ending = (KeeperEnding){0};
    ending->text[sizeof ending->text - 1] = '\0';
}
