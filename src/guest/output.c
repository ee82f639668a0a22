#include "guest/output.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <sys/statvfs.h>

#include "base/file.h"
#include "base/id.h"
#include "base/text.h"
#include "base/thread.h"
#include "wire/frame.h"

enum {
    SEGMENT_SIZE = 128 * 1024,
    SEGMENT_SIZE_MIN = 4 * 1024,
    MEMORY_SOFT_MAX = 4 * 1024 * 1024, /* above it, even small segments go to disk */
    MEMORY_MAX = 12 * 1024 * 1024,
    LOG_SIZE_MIN = 512 * 1024,       /* a log keeps this much even when memory is short */
    IN_FLIGHT_MAX = 4 * 1024 * 1024, /* between a reader's offset and its client, as far as the host bounds it */
    MARGIN_MAX = 32 * 1024 * 1024,
    ROOM_RECHECK = 1000, /* other logs shrinking, or a greeting, can make room too */
    BUDGET_IN_LOGS = 4,  /* all logs together get this many times the limit of one, */
    BUDGET_OF_DISK = 4,  /* and one part in this many of the disk */
};

typedef struct __attribute__((packed)) {
    uint8_t stream;
    uint32_t size;
} Record;

typedef struct Segment {
    struct Segment *next;
    uint64_t start, end; /* offsets in the output */
    uint64_t sequence;   /* of its first record */
    Buffer records;      /* empty once they are in the file, at: */
    uint64_t file_start;
    size_t file_size;
} Segment;

struct Reader {
    Reader *next;
    Output *output;
    Id name;
    uint64_t offset;
    int64_t progressed_at;
    uint64_t lineage;
    Listener listener; /* not open once it has left */
    Buffer loaded;     /* these two only keep their memory between reads */
    Frame frame;
};

struct Output {
    pthread_mutex_t lock; /* is held over this log's own file, which delays no other command */
    Notifier appended, consumed;
    Segment *oldest, *newest;
    uint64_t end, next_sequence;
    Id foremost; /* the reader that was sent the most */
    uint64_t seen, seen_by_others;
    Id departed;        /* a reader whose last word on that is in */
    size_t open_record; /* where in the newest segment the last record is, plus 1, while no reader has seen it */
    Reader *readers;
    int file;
    uint64_t file_end;
    bool closed;
};

static struct {
    int directory;
    uint64_t disk_size;
    _Atomic uint64_t limit, total, in_memory;
    _Atomic int64_t renewed_at;
    _Atomic uint64_t lineage; /* counts the times that the holds were abandoned */
} logs = {.directory = -1, .disk_size = UINT64_MAX, .limit = LOG_SIZE_MIN};

/* musl gives a large block back to the kernel at once, and faulting in the next costs more than filling it. */
static void swap_with_spare(Buffer *empty)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static Buffer spare;

    LOCK(&lock);
    Buffer taken = spare;

    spare = (Buffer){.data = empty->data, .capacity = empty->capacity};
    *empty = taken;
}

void output_store_in(int directory)
{
    struct statvfs disk;

    logs.directory = directory;
    if (fstatvfs(directory, &disk) == 0)
        logs.disk_size = disk.f_blocks * disk.f_frsize;
}

void output_set_limit(uint64_t bytes_per_log)
{
    logs.limit = MAX(bytes_per_log, LOG_SIZE_MIN);
}

void output_renew_holds(void)
{
    logs.renewed_at = clock_monotonic();
}

void output_abandon_holds(void)
{
    logs.lineage++;
}

bool output_is_over_budget(void)
{
    return logs.total > logs.limit * BUDGET_IN_LOGS || logs.total > logs.disk_size / BUDGET_OF_DISK ||
           logs.in_memory > MEMORY_MAX;
}

static void add_segment(Output *output)
{
    Segment *segment = allocate(sizeof *segment);

    *segment = (Segment){.start = output->end, .end = output->end, .sequence = output->next_sequence};
    *(output->newest ? &output->newest->next : &output->oldest) = segment;
    output->newest = segment;
    output->open_record = 0;
}

static void drop_oldest(Output *output)
{
    Segment *segment = output->oldest;

    if (segment->file_size > 0)
        fallocate(output->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)segment->file_start,
                  (off_t)roundup(segment->file_size, SEGMENT_SIZE_MIN));
    logs.total -= segment->end - segment->start;
    logs.in_memory -= segment->records.size;
    output->oldest = segment->next;
    buffer_free(&segment->records);
    free(segment);
}

static void move_to_disk(Output *output, Segment *segment)
{
    Error no_room;

    if (output->file < 0)
        output->file = file_open(logs.directory, ".", O_TMPFILE | O_RDWR, 0600, &no_room);
    if (output->file < 0 ||
        file_write_at(output->file, buffer_bytes(&segment->records), output->file_end, &no_room) < 0)
        return;
    segment->file_start = output->file_end;
    segment->file_size = segment->records.size;
    output->file_end += roundup(segment->file_size, SEGMENT_SIZE_MIN);
    logs.in_memory -= segment->records.size;
    swap_with_spare(&segment->records);
    buffer_free(&segment->records);
}

static Reader *add_reader(Output *output, const char *name, uint64_t offset)
{
    Reader *reader = allocate(sizeof *reader);

    *reader = (Reader){output->readers,        output, id_of(name), offset, .progressed_at = clock_monotonic(),
                       .lineage = logs.lineage};
    output->readers = reader;
    return reader;
}

Output *output_create(const char *first_reader)
{
    Output *output = allocate(sizeof *output);

    *output = (Output){.lock = PTHREAD_MUTEX_INITIALIZER, .next_sequence = 1, .file = -1};
    add_segment(output);
    add_reader(output, first_reader, 0);
    return output;
}

void output_free(Output *output)
{
    fd_close(&output->file);
    while (output->oldest)
        drop_oldest(output);
    while (output->readers) {
        Reader *reader = output->readers;

        output->readers = reader->next;
        free(reader);
    }
    free(output);
}

static int64_t waited_for_until(const Reader *reader)
{
    int64_t renewed_at = logs.renewed_at;

    return reader->lineage == logs.lineage ? MAX(reader->progressed_at, renewed_at) + OUTPUT_PATIENCE : 0;
}

static bool has_left(const Reader *reader)
{
    return !reader->listener.notifier;
}

/* Forgets readers that left, once they are back under the same name or their time is up. */
static void forget_readers(Output *output)
{
    int64_t now = clock_monotonic();

    for (Reader **link = &output->readers; *link;) {
        Reader *reader = *link;
        bool is_back = false;

        /* The list has the newest first. */
        for (const Reader *newer = output->readers; newer != reader; newer = newer->next)
            is_back |= text_equal(newer->name.text, reader->name.text);
        if (has_left(reader) && (is_back || waited_for_until(reader) <= now)) {
            *link = reader->next;
            free(reader);
        } else {
            link = &reader->next;
        }
    }
}

/* The time until which some reader holds the oldest segment. */
static int64_t oldest_is_held_until(Output *output)
{
    uint64_t margin = MIN((output->end - output->oldest->end) / 2, MARGIN_MAX);
    int64_t until = 0;

    if (output->closed && logs.in_memory <= MEMORY_MAX)
        margin = MAX(margin, IN_FLIGHT_MAX);
    forget_readers(output);
    for (const Reader *reader = output->readers; reader; reader = reader->next) {
        if (reader->offset < output->oldest->end + margin)
            until = MAX(until, waited_for_until(reader));
    }
    return until;
}

static bool is_full(const Output *output)
{
    uint64_t without_oldest = output->end - output->oldest->end;
    uint64_t least = logs.in_memory > MEMORY_MAX ? LOG_SIZE_MIN : 2 * IN_FLIGHT_MAX;

    return without_oldest >= logs.limit || (without_oldest >= least && output_is_over_budget());
}

/* Gives 0 if there is room, else the time until which a reader is waited for. */
static int64_t try_to_make_room(Output *output)
{
    LOCK(&output->lock);

    while (is_full(output)) {
        int64_t until = oldest_is_held_until(output);

        if (until > clock_monotonic())
            return until;
        drop_oldest(output);
    }
    return 0;
}

static void make_room(Output *output)
{
    AUTO_LISTENER Listener listener = {0};
    int64_t until;
    Error err;

    if (!try_to_make_room(output) || listener_open(&listener, &output->consumed, &err) < 0)
        return;
    while ((until = try_to_make_room(output)))
        listener_wait(&listener, wait_at_most((Wait){until, -1}, ROOM_RECHECK), &err);
}

/* Bytes join the last record while no reader has seen it, so a flood of small writes makes few events. */
static void add_record(Output *output, uint8_t stream, Bytes bytes)
{
    Buffer *records = &output->newest->records;
    Record *last = output->open_record ? (Record *)(records->data + output->open_record - 1) : NULL;
    size_t before = records->size;

    if (!records->data && bytes.size >= OUTPUT_RECORD_MAX / 2)
        swap_with_spare(records);
    if (last && last->stream == stream && last->size + bytes.size <= OUTPUT_RECORD_MAX) {
        last->size += (uint32_t)bytes.size;
    } else {
        output->open_record = records->size + 1;
        output->next_sequence++;
        buffer_append(records, &(Record){stream, (uint32_t)bytes.size}, sizeof(Record));
    }
    buffer_append(records, bytes.data, bytes.size);
    logs.in_memory += records->size - before;
    logs.total += bytes.size;
    output->newest->end = output->end += bytes.size;
}

void output_append(Output *output, uint8_t stream, Bytes bytes)
{
    make_room(output);

    LOCK(&output->lock);

    /* A reader that had nothing to read was not stalled. */
    for (Reader *reader = output->readers; reader; reader = reader->next) {
        if (reader->offset == output->end && !has_left(reader))
            reader->progressed_at = clock_monotonic();
    }
    add_record(output, stream, bytes);
    if (output->newest->records.size >= (logs.in_memory > MEMORY_SOFT_MAX ? SEGMENT_SIZE_MIN : SEGMENT_SIZE)) {
        move_to_disk(output, output->newest);
        add_segment(output);
    }
    notifier_notify(&output->appended);
}

void output_close(Output *output)
{
    LOCK(&output->lock);

    if (output->newest->records.size > 0 && logs.in_memory > MEMORY_SOFT_MAX)
        move_to_disk(output, output->newest);
    /* The newest segment is never dropped, so an empty one goes last. */
    add_segment(output);
    output->closed = true;
    notifier_notify(&output->appended);
}

void output_discard(Output *output)
{
    LOCK(&output->lock);

    while (output->oldest != output->newest && oldest_is_held_until(output) <= clock_monotonic())
        drop_oldest(output);
}

uint64_t output_seen(Output *output)
{
    LOCK(&output->lock);

    return output->seen;
}

void output_unsee(Output *output, const char *reader, uint64_t offset)
{
    LOCK(&output->lock);

    output->departed = id_of(reader);
    /* It can also have had more than was counted: the start of a write that has yet to end. */
    output->seen_by_others = MAX(output->seen_by_others, MIN(offset, output->end));
    if (text_equal(output->foremost.text, reader) || output->seen < output->seen_by_others)
        output->seen = output->seen_by_others;
}

void reader_mark_seen(Reader *reader)
{
    Output *output = reader->output;

    LOCK(&output->lock);

    if (text_equal(output->departed.text, reader->name.text))
        return;
    if (!text_equal(output->foremost.text, reader->name.text))
        output->seen_by_others = MAX(output->seen_by_others, MIN(output->seen, reader->offset));
    if (reader->offset > output->seen) {
        output->foremost = reader->name;
        output->seen = reader->offset;
    }
}

Reader *reader_open(Output *output, const char *name, uint64_t offset, Error *err)
{
    LOCK(&output->lock);

    if (offset > output->end) {
        error_errnum(err, ERANGE, "the output has %" PRIu64 " bytes, so none is at %" PRIu64, output->end, offset);
        return NULL;
    }

    Reader *reader = add_reader(output, name, offset);

    if (listener_open(&reader->listener, &output->appended, err) < 0)
        return NULL;
    forget_readers(output);
    notifier_notify(&output->consumed);
    return reader;
}

void reader_close(Reader *reader)
{
    LOCK(&reader->output->lock);

    listener_close(&reader->listener);
    buffer_free(&reader->loaded);
    frame_free(&reader->frame);
}

static void encode_records(Reader *reader, const Segment *segment, Bytes records, Buffer *frames)
{
    Frame *frame = &reader->frame;
    uint64_t from = reader->offset, offset = segment->start, sequence = segment->sequence;

    for (size_t position = 0; position < records.size; sequence++) {
        const Record *record = (const Record *)((const char *)records.data + position);

        if (offset + record->size > from) {
            size_t seen = from > offset ? from - offset : 0;

            frame_reset(frame, FRAME_OUTPUT);
            frame_put_number(frame, FIELD_STREAM, record->stream);
            frame_put_number(frame, FIELD_OFFSET, offset + seen);
            frame_put_number(frame, FIELD_SEQUENCE, sequence);
            frame_encode_with(frame, FIELD_DATA, (Bytes){(const char *)(record + 1) + seen, record->size - seen},
                              frames);
        }
        offset += record->size;
        position += sizeof *record + record->size;
    }
}

static int read_segment(Reader *reader, Buffer *frames, Error *err)
{
    Output *output = reader->output;
    const Segment *segment = output->oldest;

    if (reader->offset < segment->start) {
        AUTO_FRAME Frame gap = {.type = FRAME_GAP};

        frame_put_number(&gap, FIELD_OFFSET, segment->start);
        frame_encode(&gap, frames);
        reader->offset = segment->start;
        return 0;
    }
    while (segment->end <= reader->offset)
        segment = segment->next;

    void *loaded = segment->file_size ? buffer_reserve(&reader->loaded, segment->file_size) : NULL;

    if (loaded && file_read_at(output->file, loaded, segment->file_size, segment->file_start, err) < 0)
        return error_wrap(err, "the output log");
    encode_records(reader, segment, loaded ? (Bytes){loaded, segment->file_size} : buffer_bytes(&segment->records),
                   frames);
    reader->offset = segment->end;
    if (segment == output->newest)
        output->open_record = 0;
    return 0;
}

int reader_read(Reader *reader, Buffer *frames, Wait wait, Error *err)
{
    Output *output = reader->output;

    for (;;) {
        {
            LOCK(&output->lock);

            reader->progressed_at = clock_monotonic();
            if (reader->offset < output->end) {
                notifier_notify(&output->consumed);
                return read_segment(reader, frames, err) < 0 ? -1 : 1;
            }
            if (output->closed)
                return 0;
        }
        if (listener_wait(&reader->listener, wait, err) < 0)
            return -1;
    }
}
