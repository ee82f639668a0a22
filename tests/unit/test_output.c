#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/thread.h"
#include "guest/output.h"
#include "unit.h"
#include "wire/frame.h"

enum {
    STDOUT = 1,
    STDERR = 2,
    PIECE = 50 * 1000, /* divides no size that the log uses */
    SETTLE_TIME = 200, /* in which a writer that is wrongly let go would get far */
};

DEFINE_AUTO(Output, output_free)

static _Atomic time_t seconds_skipped;

/* Takes the place of the C library's, so that patience can run out without a wait. */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = (int)syscall(SYS_clock_gettime, clock, now);

    now->tv_sec += seconds_skipped;
    return result;
}

static void skip_time(int64_t duration)
{
    seconds_skipped += duration / SECONDS(1);
}

static uint8_t byte_at(uint64_t offset)
{
    return (uint8_t)(offset % 251);
}

static Output *create_log(uint64_t limit)
{
    static int directory = -1;
    Error err;

    fd_close(&directory);
    assert_succeeds(directory = directory_open(AT_FDCWD, ".", &err));
    output_store_in(directory);
    output_set_limit(limit);
    return output_create("first");
}

static Reader *open_reader(Output *output, const char *name, uint64_t offset)
{
    Error err;
    Reader *reader = reader_open(output, name, offset, &err);

    if (!reader)
        fail_msg("%s", err.message);
    return reader;
}

typedef struct {
    Output *output;
    uint64_t total;
    _Atomic uint64_t written;
    pthread_t thread;
} Writer;

static void *write_all(void *context)
{
    Writer *writer = context;
    uint8_t piece[PIECE];

    while (writer->written < writer->total) {
        uint64_t offset = writer->written, size = MIN(sizeof piece, writer->total - offset);

        for (size_t i = 0; i < size; i++)
            piece[i] = byte_at(offset + i);
        output_append(writer->output, STDOUT, (Bytes){piece, size});
        writer->written += size;
    }
    output_close(writer->output);
    return NULL;
}

/* Starts a writer that has more to write than `held_at`, and sees it stop there. */
static void start_held_writer(Writer *writer, uint64_t held_at)
{
    Wait wait = wait_for(SECONDS(20));
    Error err;

    assert_succeeds(thread_start(&writer->thread, write_all, writer, &err));
    while (writer->written < held_at)
        assert_succeeds(wait_pause(1, wait, &err));
    assert_succeeds(wait_pause(SETTLE_TIME, WAIT_FOREVER, &err));
    assert_in_range(writer->written, held_at, held_at + MIB / 2);
}

typedef struct {
    uint64_t offset, lost;
} Progress;

static void check_frame(const Frame *frame, Progress *progress)
{
    Bytes data = frame_bytes(frame, FIELD_DATA);

    if (frame->type == FRAME_GAP) {
        progress->lost += frame_number(frame, FIELD_OFFSET) - progress->offset;
        progress->offset = frame_number(frame, FIELD_OFFSET);
    }
    assert_int_equal(frame_number(frame, FIELD_OFFSET), progress->offset);
    for (size_t i = 0; i < data.size; i++, progress->offset++) {
        if (((const uint8_t *)data.data)[i] != byte_at(progress->offset))
            fail_msg("byte %zu is wrong", (size_t)progress->offset);
    }
}

/* A descriptor with the reader's next frames, or -1 at the end of the log. */
static int read_frames(Reader *reader)
{
    AUTO_BUFFER Buffer frames = {0};
    Error err;
    int more = reader_read(reader, &frames, wait_for(SECONDS(20)), &err);

    assert_succeeds(more);
    return more ? input_of(buffer_bytes(&frames)) : -1;
}

/* Checks every byte from `offset` to the end, and gives the number that gaps reported as lost. */
static uint64_t read_to_end(Output *output, const char *name, uint64_t offset, uint64_t end)
{
    AUTO(reader_close) Reader *reader = open_reader(output, name, offset);
    AUTO_FRAME Frame frame = {0};
    Progress progress = {.offset = offset};
    Error err;

    for (int frames; (frames = read_frames(reader)) >= 0; close(frames)) {
        while (frame_receive(frames, &frame, WAIT_FOREVER, &err) == 0)
            check_frame(&frame, &progress);
    }
    assert_int_equal(progress.offset, end);
    return progress.lost;
}

static void assert_reads(Reader *reader, const char *expected)
{
    AUTO_FD int frames = read_frames(reader);
    AUTO_FRAME Frame frame = {0};
    AUTO_BUFFER Buffer got = {0};
    Error err;

    while (frame_receive(frames, &frame, WAIT_FOREVER, &err) == 0) {
        Bytes data = frame_bytes(&frame, FIELD_DATA);

        buffer_printf(&got, "[#%d %s@%d %.*s]", (int)frame_number(&frame, FIELD_SEQUENCE),
                      frame_number(&frame, FIELD_STREAM) == STDOUT ? "out" : "err",
                      (int)frame_number(&frame, FIELD_OFFSET), (int)data.size, (const char *)data.data);
    }
    assert_string_equal(buffer_text(&got), expected);
}

TEST(output_is_seen_once_it_was_sent_unless_it_reached_nobody)
{
    AUTO(output_free) Output *output = create_log(MIB);
    AUTO(reader_close) Reader *first = open_reader(output, "first", 0), *second = open_reader(output, "second", 0);

    output_append(output, STDOUT, LITERAL("ab"));
    assert_reads(second, "[#1 out@0 ab]");
    assert_int_equal(output_seen(output), 0);
    reader_mark_seen(second);
    output_append(output, STDOUT, LITERAL("cd"));
    assert_reads(first, "[#1 out@0 ab][#2 out@2 cd]");
    reader_mark_seen(first);
    assert_int_equal(output_seen(output), 4);
    output_unsee(output, "first", 1);
    reader_mark_seen(first);
    assert_int_equal(output_seen(output), 2);
    output_unsee(output, "second", 3);
    assert_int_equal(output_seen(output), 3);
}

TEST(small_writes_join_until_the_stream_changes_or_a_reader_has_seen_them)
{
    AUTO(output_free) Output *output = create_log(MIB);
    AUTO(reader_close) Reader *reader = open_reader(output, "first", 0);

    output_append(output, STDOUT, LITERAL("ab"));
    output_append(output, STDOUT, LITERAL("c"));
    output_append(output, STDERR, LITERAL("d"));
    assert_reads(reader, "[#1 out@0 abc][#2 err@3 d]");
    output_append(output, STDERR, LITERAL("e"));
    assert_reads(reader, "[#3 err@4 e]");

    AUTO(reader_close) Reader *later = open_reader(output, "later", 2);

    assert_reads(later, "[#1 out@2 c][#2 err@3 d][#3 err@4 e]");
}

TEST(a_reader_waits_at_the_end_until_the_log_closes)
{
    AUTO(output_free) Output *output = create_log(MIB);
    AUTO(reader_close) Reader *reader = open_reader(output, "first", 0);
    Error err;

    assert_fails(reader_read(reader, &(Buffer){0}, wait_for(10), &err), ERROR_TIMEOUT);
    output_close(output);
    assert_int_equal(reader_read(reader, &(Buffer){0}, WAIT_FOREVER, &err), 0);
}

TEST(reading_starts_at_any_offset_up_to_the_end)
{
    static const uint64_t offsets[] = {0, 1, PIECE, 3 * PIECE - 1, 3 * PIECE, 3 * PIECE + 1, MIB - 1, MIB};
    AUTO(output_free) Output *output = create_log(2 * MIB);
    Error err;

    write_all(&(Writer){.output = output, .total = MIB});
    FOR_EACH (offset, offsets)
        assert_int_equal(read_to_end(output, "any", *offset, MIB), 0);
    assert_null(reader_open(output, "any", MIB + 1, &err));
    assert_int_equal(err.errnum, ERANGE);
}

TEST(a_reader_that_is_behind_holds_the_writer_and_loses_nothing)
{
    AUTO(output_free) Output *output = create_log(MIB);
    Writer writer = {.output = output, .total = 16 * MIB};

    start_held_writer(&writer, MIB);
    assert_int_equal(read_to_end(output, "first", 0, writer.total), 0);
    pthread_join(writer.thread, NULL);
}

TEST(a_stalled_reader_is_told_of_its_gap_and_gets_the_limit_s_worth)
{
    AUTO(output_free) Output *output = create_log(MIB);
    AUTO(reader_close) Reader *stalled = open_reader(output, "first", 0);
    Writer writer = {.output = output, .total = 4 * MIB};

    output_append(output, STDOUT, LITERAL("\0"));
    writer.written = 1;
    skip_time(OUTPUT_PATIENCE);
    write_all(&writer);
    assert_in_range(writer.total - read_to_end(output, "first", 0, writer.total), MIB, MIB + MIB / 2);
}

TEST(time_in_which_the_machine_stood_still_is_not_held_against_a_reader)
{
    AUTO(output_free) Output *output = create_log(MIB);
    Writer writer = {.output = output, .total = 4 * MIB};

    skip_time(HOURS(1));
    output_renew_holds();
    start_held_writer(&writer, MIB);
    assert_int_equal(read_to_end(output, "first", 0, writer.total), 0);
    pthread_join(writer.thread, NULL);
}

TEST(a_reader_that_comes_back_still_finds_what_was_lost_on_the_way_to_it)
{
    AUTO(output_free) Output *output = create_log(MIB);
    Writer writer = {.output = output, .total = 4 * MIB};
    Reader *reader = open_reader(output, "first", 0);
    Error err;

    start_held_writer(&writer, MIB);
    close(read_frames(reader));
    reader_close(reader);
    assert_succeeds(wait_pause(SETTLE_TIME, WAIT_FOREVER, &err));
    assert_int_equal(read_to_end(output, "first", 0, writer.total), 0);
    pthread_join(writer.thread, NULL);
}

/* The limit on a file's size fails writes as a full disk does, and partway through one of them. */
TEST(with_no_room_on_disk_memory_is_bounded_and_nothing_is_lost)
{
    AUTO(output_free) Output *output = create_log(256 * MIB);
    Writer writer = {.output = output, .total = 32 * MIB};
    struct rlimit before;

    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){200 * KIB, before.rlim_max}), 0);
    start_held_writer(&writer, 12 * MIB);
    assert_true(output_is_over_budget());
    assert_int_equal(read_to_end(output, "first", 0, writer.total), 0);
    pthread_join(writer.thread, NULL);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
}

TEST(discarding_spares_what_a_reader_is_waited_for)
{
    AUTO(output_free) Output *output = create_log(2 * MIB);

    write_all(&(Writer){.output = output, .total = MIB});
    output_discard(output);
    assert_int_equal(read_to_end(output, "first", 0, MIB), 0);
    skip_time(OUTPUT_PATIENCE);
    output_discard(output);
    assert_int_equal(read_to_end(output, "first", 0, MIB), MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_scratch_directory(output_is_seen_once_it_was_sent_unless_it_reached_nobody),
        in_scratch_directory(small_writes_join_until_the_stream_changes_or_a_reader_has_seen_them),
        in_scratch_directory(a_reader_waits_at_the_end_until_the_log_closes),
        in_scratch_directory(reading_starts_at_any_offset_up_to_the_end),
        in_scratch_directory(a_reader_that_is_behind_holds_the_writer_and_loses_nothing),
        in_scratch_directory(a_stalled_reader_is_told_of_its_gap_and_gets_the_limit_s_worth),
        in_scratch_directory(time_in_which_the_machine_stood_still_is_not_held_against_a_reader),
        in_scratch_directory(a_reader_that_comes_back_still_finds_what_was_lost_on_the_way_to_it),
        in_scratch_directory(with_no_room_on_disk_memory_is_bounded_and_nothing_is_lost),
        in_scratch_directory(discarding_spares_what_a_reader_is_waited_for),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
