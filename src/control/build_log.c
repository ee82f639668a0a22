/*
 * A build's log is rows in the records, so any reader can go on from any entry. Nothing is ever taken out: when
 * commands have written their share, what more they write is dropped but for its end, which is what explains a failure.
 */
#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"
#include "control/building.h"

enum {
    LINE_MAX_BYTES = 4096, /* a longer one is split */
    OUTPUT_ENTRIES_MAX = 20000,
    OUTPUT_BYTES_MAX = 2 * 1024 * 1024,
    ENTRIES_MAX = 2 * OUTPUT_ENTRIES_MAX,
    TAIL_BYTES = 8 * 1024,
    PROGRESS_INTERVAL = 1000,
};

static void append(Build *build, BuildEntry entry)
{
    Control *control = build->caller.control;
    Error err;

    if (build->log.sequence == ENTRIES_MAX)
        return;

    /* Some databases take only UTF-8. */
    AUTO(json_decref) json_t *clean = json_text(entry.message);

    entry.message = (char *)json_string_value(clean);
    entry.build = build->record.id;
    entry.sequence = build->log.sequence + 1;
    entry.time = clock_wall();
    entry.step = build->record.step;
    if (table_put(control->store, &BUILD_ENTRIES, &entry, &err) < 0)
        return;
    build->log.sequence++;
    notifier_notify(&control->builds->changed);
}

/* What a terminal would show of it: no colours, and of a line that was drawn again and again, the last. */
static void make_plain(char *line)
{
    char *out = line;

    for (const char *c = line; *c; c++) {
        if (c[0] == '\033' && c[1] == '[') {
            c += 2 + strspn(c + 2, TEXT_DIGITS ";?");
            if (!*c)
                break;
        } else if (*c == '\r') {
            out = c[strspn(c, "\r")] ? line : out;
        } else {
            *out++ = *c;
        }
    }
    *out = '\0';
    text_flatten(line);
}

static void end_line(Build *build)
{
    BuildLog *log = &build->log;
    char *line = buffer_text(&log->line);

    make_plain(line);
    if (!log->is_full &&
        (++log->output_entries > OUTPUT_ENTRIES_MAX || (log->output_bytes += strlen(line)) > OUTPUT_BYTES_MAX)) {
        log->is_full = true;
        append(build, (BuildEntry){.level = BUILD_WARNING,
                                   .message = "The log is full: of what commands write, only the last lines before a "
                                              "failure will be shown"});
    }
    if (log->is_full)
        buffer_printf(&log->tail, "%s\n", line);
    else
        append(build, (BuildEntry){.level = BUILD_OUTPUT, .message = line});
    if (log->tail.size > 2 * (size_t)TAIL_BYTES) {
        memmove(log->tail.data, log->tail.data + log->tail.size - TAIL_BYTES, TAIL_BYTES);
        log->tail.size = TAIL_BYTES;
    }
    log->line.size = 0;
}

void build_output(Build *build, Bytes bytes)
{
    Buffer *line = &build->log.line;

    for (const char *c = bytes.data; c < (const char *)bytes.data + bytes.size; c++) {
        bool continues_character = (*c & 0xc0) == 0x80 && line->size < LINE_MAX_BYTES + 3;

        if (*c == '\n' || (line->size >= LINE_MAX_BYTES && !continues_character))
            end_line(build);
        if (*c != '\n' && *c != '\0')
            buffer_append(line, c, 1);
    }
}

static void flush_output(Build *build)
{
    if (build->log.line.size > 0)
        end_line(build);
}

void build_log(Build *build, BuildLevel level, const char *format, ...)
{
    char line[LINE_MAX_BYTES];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    text_flatten(line);
    flush_output(build);
    append(build, (BuildEntry){.level = level, .message = line});
}

void build_progress(Build *build, const char *what, uint64_t done, uint64_t total)
{
    char line[LINE_MAX_BYTES];

    if ((total == 0 || done != total) && !wait_is_over(build->log.until_progress))
        return;
    build->log.until_progress = wait_for(PROGRESS_INTERVAL);
    TEXT_COPY(line, what);
    text_flatten(line);
    append(build, (BuildEntry){.level = BUILD_PROGRESS,
                               .message = line,
                               .done = (int64_t)MIN(done, INT64_MAX),
                               .total = (int64_t)MIN(total, INT64_MAX)});
}

static void note(void *build, const char *line)
{
    build_log(build, BUILD_INFO, "%s", line);
}

static void count(void *build, const char *what, uint64_t done, uint64_t total)
{
    build_progress(build, what, done, total);
}

Progress build_as_progress(Build *build)
{
    return (Progress){note, count, build, build_wait(build)};
}

void build_set_step(Build *build, int64_t step)
{
    flush_output(build);
    build->log.tail.size = 0;
    build->record.step = step;
}

void build_log_close(Build *build, bool has_failed)
{
    BuildLog *log = &build->log;

    flush_output(build);
    for (char *rest = buffer_text(&log->tail); has_failed && rest && *rest;)
        append(build, (BuildEntry){.level = BUILD_OUTPUT, .message = strsep(&rest, "\n")});
    buffer_free(&log->line);
    buffer_free(&log->tail);
}

int build_read_log(const Caller *caller, BuildRecord *record, int64_t after, size_t limit, Wait wait, Records *entries,
                   Error *err)
{
    AUTO_LISTENER Listener listener = {0};

    if (listener_open(&listener, &caller->control->builds->changed, err) < 0)
        return -1;
    for (;;) {
        if (build_get(caller, record->id.text, record, err) < 0 ||
            store_list_build_entries(caller->control->store, record->id.text, after, limit, entries, err) < 0)
            return -1;
        if (entries->count > 0 || build_has_ended(record) || wait_is_over(wait))
            return 0;
        if (listener_wait(&listener, wait, err) < 0)
            return err->kind == ERROR_TIMEOUT ? 0 : -1;
    }
}
