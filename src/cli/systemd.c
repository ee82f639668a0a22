#include "cli/systemd.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/log.h"
#include "base/text.h"

#define STARTED "READY=1"

void systemd_report_started(void)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    if (!path || !TEXT_COPY(address.sun_path, path))
        return;
    if (*path == '@')
        address.sun_path[0] = '\0';

    AUTO_FD int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    size_t size = offsetof(struct sockaddr_un, sun_path) + strlen(path);

    if (fd < 0 || sendto(fd, STARTED, strlen(STARTED), 0, (struct sockaddr *)&address, (socklen_t)size) < 0)
        log_warning("cannot tell systemd that the server has started: %s", strerror(errno));
}
