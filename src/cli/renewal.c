#include "cli/renewal.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/text.h"
#include "cli/client/discovery.h"

enum {
    RENEWAL_TIMEOUT = 2 * 60 * 1000,
};

int renewal_listen(Error *err)
{
    mode_t before = umask(077);

    unlink(FILE_RENEWAL_SOCKET);

    int listener = unix_listen(FILE_RENEWAL_SOCKET, SOCK_SEQPACKET, err);

    umask(before);
    return listener;
}

bool renewal_answer(int connection, const Choice *choice, Id *runtime)
{
    struct pollfd asker = {connection, POLLRDHUP, 0};
    Id newest;
    Error err;

    /* One who has given up no longer holds the lock. */
    if (poll(&asker, 1, 0) != 0)
        return false;
    if (choice_prepare_runtime(choice, choice->vmm, &newest, &(Id){0}, &err) < 0 ||
        packet_send(connection, (Bytes){&newest, sizeof newest}, NULL, wait_for(0), &err) < 0) {
        log_error("cannot renew the runtime: %s", err.message);
        return false;
    }
    if (text_equal(newest.text, runtime->text))
        return false;
    log_info("restarting the server, so that new sandboxes get the runtime %s", newest.text);
    *runtime = newest;
    return true;
}

int renewal_ask(Id *runtime, Error *err)
{
    if (local_server_probe(AT_FDCWD).presence == SERVER_NONE)
        return 0;

    AUTO_FD int connection = unix_connect(FILE_RENEWAL_SOCKET, SOCK_SEQPACKET, err);
    Wait wait = wait_for(RENEWAL_TIMEOUT);

    if (connection < 0 || packet_receive(connection, runtime, sizeof *runtime, NULL, wait, err) < 0 ||
        wait_fd(connection, POLLRDHUP, wait, err) < 0)
        return -1;
    runtime->text[sizeof runtime->text - 1] = '\0';
    return 1;
}
