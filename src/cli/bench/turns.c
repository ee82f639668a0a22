#include <semaphore.h>

#include "base/thread.h"
#include "cli/bench/bench.h"
#include "cli/client/interrupt.h"

#define NS_PER_MS 1e6

double milliseconds_since(int64_t start)
{
    return (double)(clock_monotonic_ns() - start) / NS_PER_MS;
}

int take_turns(const Bench *bench, uint32_t rounds, Contender *contenders, size_t count, Error *err)
{
    uint32_t warm_up = bench->scale.warm_up_rounds;

    for (size_t round = 0; round < warm_up + rounds; round++) {
        for (size_t turn = 0; turn < count; turn++) {
            Contender *next = &contenders[(round + turn) % count];

            if (interrupt_check(err) < 0 || next->trial(next->context, &next->samples[next->count], err) < 0)
                return -1;
            next->count += round >= warm_up;
        }
    }
    return 0;
}

typedef struct {
    Task *task;
    void *context;
    sem_t finished, dismissed;
} Crowd;

typedef struct {
    Crowd *crowd;
    size_t index;
    pthread_t thread;
    int result;
    Error err;
} Member;

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) < 0)
        continue;
}

/* It stays until all have finished, since a bare VMM ends with its thread and would leave the others more room. */
static void *take_part(void *argument)
{
    Member *member = argument;
    Crowd *crowd = member->crowd;

    member->result = crowd->task(crowd->context, member->index, &member->err);
    sem_post(&crowd->finished);
    await(&crowd->dismissed);
    return NULL;
}

int at_once(Task *task, void *context, size_t count, int64_t since, double *elapsed, Error *err)
{
    Crowd crowd = {.task = task, .context = context};
    Member members[CROWD_MAX];
    size_t started = 0;

    sem_init(&crowd.finished, 0, 0);
    sem_init(&crowd.dismissed, 0, 0);
    for (; started < count; started++) {
        members[started] = (Member){.crowd = &crowd, .index = started};
        if (thread_start(&members[started].thread, take_part, &members[started], err) < 0)
            break;
    }
    for (size_t i = 0; i < started; i++)
        await(&crowd.finished);
    *elapsed = milliseconds_since(since);
    for (size_t i = 0; i < started; i++)
        sem_post(&crowd.dismissed);

    int result = started == count ? 0 : -1;

    for (size_t i = 0; i < started; i++) {
        pthread_join(members[i].thread, NULL);
        if (members[i].result < 0) {
            *err = members[i].err;
            result = -1;
        }
    }
    return result;
}
