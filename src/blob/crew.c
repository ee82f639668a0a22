#include "blob/crew.h"

#include <stdatomic.h>

enum {
    HELPERS_MAX = 64, /* of all crews together */
};

struct Crew {
    CrewWork *work;
    void *context;
    atomic_bool has_failed;
    Error *failure;
};

static atomic_int helpers_at_work;

bool crew_has_failed(const Crew *crew)
{
    return crew->has_failed;
}

static void *serve(void *argument)
{
    Crew *crew = argument;
    Error err;

    if (crew->work(crew, crew->context, &err) < 0 && !atomic_exchange(&crew->has_failed, true))
        *crew->failure = err;
    return NULL;
}

static bool hire(Crew *crew, pthread_t *helper)
{
    Error does_without;

    if (++helpers_at_work <= HELPERS_MAX && thread_start(helper, serve, crew, &does_without) == 0)
        return true;
    helpers_at_work--;
    return false;
}

int crew_run(size_t size, CrewWork *work, void *context, Error *err)
{
    Crew crew = {work, context, false, err};
    pthread_t helpers[HELPERS_MAX];
    size_t count = 0;

    while (count + 1 < MIN(size, HELPERS_MAX) && hire(&crew, &helpers[count]))
        count++;
    serve(&crew);
    for (; count > 0; helpers_at_work--)
        pthread_join(helpers[--count], NULL);
    return crew.has_failed ? -1 : 0;
}
