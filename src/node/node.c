#include <sys/epoll.h>
#include <sys/sysinfo.h>

#include "base/file.h"
#include "base/log.h"
#include "node/internal.h"

void node_close(Node *node)
{
    gateways_close(node);
    buffer_free(&node->authority_pem);
    buffer_free(&node->public_roots);
    cache_close(node);
    fd_close(&node->deaths);
    free(node);
}

Node *node_open(const NodeConfig *config, Error *err)
{
    AUTO(node_close) Node *node = allocate(sizeof *node);

    *node = (Node){.config = *config, .deaths = epoll_create1(EPOLL_CLOEXEC), .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&node->snapshots);
    sem_init(&node->boots, 0, (unsigned)MAX(get_nprocs() / 2, 2));
    if (node->deaths < 0) {
        error_system(err, "make an epoll");
        return NULL;
    }
    if (directory_make(AT_FDCWD, DIR_MACHINES, 0700, err) < 0 || files_check_holes(err) < 0 ||
        cache_open(node, err) < 0 || gateways_open(node, err) < 0)
        return NULL;
    return TAKE(node);
}

void node_fetch_images(Node *node, ImageFetcher *fetch, void *context)
{
    node->fetch_image = fetch;
    node->fetch_context = context;
}

int node_sweep(Node *node, const Strings *wanted, Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (cache_sweep(node, wanted, err) < 0 || directory_list(AT_FDCWD, DIR_MACHINES, &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        Id id = id_of(names.items[i]);

        if (id_is_valid(names.items[i], "") && !strings_contain(wanted, id.text)) {
            log_info("removing machine %s, which belongs to no sandbox", id.text);

            AUTO(machine_destroy) Machine *orphan = machine_adopt(node, &id, &(Shape){0}, err);

            if (!orphan)
                return -1;
        }
    }
    return 0;
}

int node_wait_for_death(Node *node, Wait wait, Error *err)
{
    enum {
        DEATHS_AT_ONCE = 64
    };
    struct epoll_event events[DEATHS_AT_ONCE];

    if (wait_fd(node->deaths, POLLIN, wait, err) < 0)
        return -1;
    return epoll_wait(node->deaths, events, DEATHS_AT_ONCE, 0) < 0 ? error_system(err, "epoll") : 0;
}
