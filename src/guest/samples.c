#include "guest/samples.h"

#include <sys/statvfs.h>

#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"
#include "guest/boot.h"

enum {
    INTERVAL = 5 * 1000,
    SAMPLES_MAX = 720,
    WHOLE_SHARE = 10000,
    IDLE_COLUMN = 3, /* of /proc/stat, where the time spent waiting for the disk follows */
    TIME_COLUMNS = 8,
};

typedef struct {
    int64_t time;
    uint64_t cpu_share, memory_max, memory_used, memory_cached, disk_max, disk_used;
} Sample;

static struct {
    pthread_mutex_t lock;
    Sample ring[SAMPLES_MAX];
    size_t taken;
    uint64_t busy_ticks, all_ticks; /* at the last sample */
} history = {.lock = PTHREAD_MUTEX_INITIALIZER};

static uint64_t measure_cpu_locked(void)
{
    uint64_t busy_before = history.busy_ticks, all_before = history.all_ticks;
    char text[256], *position = text + strlen("cpu");

    if (file_read_text(AT_FDCWD, "/proc/stat", text, sizeof text, &(Error){0}) < 0 || !text_after(text, "cpu "))
        return 0;
    history.busy_ticks = history.all_ticks = 0;
    for (int column = 0; column < TIME_COLUMNS; column++) {
        uint64_t ticks = strtoull(position, &position, 10);

        history.all_ticks += ticks;
        history.busy_ticks += column == IDLE_COLUMN || column == IDLE_COLUMN + 1 ? 0 : ticks;
    }
    if (history.all_ticks <= all_before)
        return 0;
    return MIN((history.busy_ticks - busy_before) * WHOLE_SHARE / (history.all_ticks - all_before), WHOLE_SHARE);
}

static void take_sample_locked(void)
{
    Sample sample = {.time = clock_wall(), .cpu_share = measure_cpu_locked()};
    uint64_t total = 0, available = 0, cached = 0;
    struct statvfs disk;
    char text[512];

    if (file_read_text(AT_FDCWD, "/proc/meminfo", text, sizeof text, &(Error){0}) == 0) {
        text_find_number(text, "MemTotal:", &total);
        text_find_number(text, "MemAvailable:", &available);
        text_find_number(text, "Cached:", &cached);
    }
    sample.memory_max = total * KIB;
    sample.memory_used = (total - MIN(available, total)) * KIB;
    sample.memory_cached = cached * KIB;
    if (fstatvfs(boot_disks()->private, &disk) == 0) {
        sample.disk_max = disk.f_blocks * disk.f_frsize;
        sample.disk_used = (disk.f_blocks - disk.f_bfree) * disk.f_frsize;
    }
    history.ring[history.taken++ % SAMPLES_MAX] = sample;
}

static _Noreturn void *keep_sampling(void *unused)
{
    (void)unused;
    for (;;) {
        wait_pause(INTERVAL, WAIT_FOREVER, &(Error){0});

        LOCK(&history.lock);

        take_sample_locked();
    }
}

int samples_start(Error *err)
{
    return thread_start(NULL, keep_sampling, NULL, err);
}

/* A sandbox that has just been made has only its template's samples, which are not asked for; so it gets a first. */
static void encode_samples(int64_t since, Buffer *frames)
{
    LOCK(&history.lock);
    AUTO_FRAME Frame frame = {0};

    if (history.taken == 0 || history.ring[(history.taken - 1) % SAMPLES_MAX].time < since)
        take_sample_locked();
    for (size_t i = history.taken - MIN(history.taken, SAMPLES_MAX); i < history.taken; i++) {
        const Sample *sample = &history.ring[i % SAMPLES_MAX];

        if (sample->time < since)
            continue;
        frame_reset(&frame, FRAME_ITEM);
        frame_put_number(&frame, FIELD_TIME, (uint64_t)sample->time);
        frame_put_number(&frame, FIELD_CPU_SHARE, sample->cpu_share);
        frame_put_number(&frame, FIELD_MEMORY_MAX, sample->memory_max);
        frame_put_number(&frame, FIELD_MEMORY_USED, sample->memory_used);
        frame_put_number(&frame, FIELD_MEMORY_CACHED, sample->memory_cached);
        frame_put_number(&frame, FIELD_DISK_MAX, sample->disk_max);
        frame_put_number(&frame, FIELD_DISK_USED, sample->disk_used);
        frame_encode(&frame, frames);
    }
}

int handle_samples(Request *request, Error *err)
{
    AUTO_BUFFER Buffer frames = {0};

    encode_samples((int64_t)frame_number(&request->frame, FIELD_TIME), &frames);
    return io_write(request->fd, buffer_bytes(&frames), WAIT_FOREVER, err);
}
