#include "guest/commands.h"

#include "guest/processes.h"

static Process *find(const Request *request, Error *err)
{
    return process_find(frame_text(&request->frame, FIELD_PROCESS), err);
}

static int send_started(const Request *request, Process *process, Error *err)
{
    AUTO_FRAME Frame description = {0};
    AUTO_FRAME Frame started = {.type = FRAME_OK};

    process_describe(process, &description);
    frame_put_number(&started, FIELD_PID, frame_number(&description, FIELD_PID));
    frame_put_number(&started, FIELD_OFFSET, process_input_offset(process));
    return request_send(request, &started, err);
}

int handle_attach(Request *request, Error *err)
{
    const Frame *frame = &request->frame;
    const char *name = frame_text(frame, FIELD_READER);
    AUTO(process_unref) Process *process = frame->type == REQUEST_RUN ? process_start(frame, err) : find(request, err);

    if (!process)
        return -1;

    AUTO(reader_close)
    Reader *reader = reader_open(process_output(process), name ? name : "", frame_number(frame, FIELD_OFFSET), err);
    AUTO_BUFFER Buffer frames = {0};
    int more;

    if (!reader || send_started(request, process, err) < 0)
        return -1;
    while ((more = reader_read(reader, &frames, request_wait(request), err)) > 0) {
        if (io_write(request->fd, buffer_bytes(&frames), WAIT_FOREVER, err) < 0)
            return -1;
        reader_mark_seen(reader);
        frames.size = 0;
    }
    request->reply.type = FRAME_EXIT;
    process_describe(process, &request->reply);
    return more;
}

int handle_input(Request *request, Error *err)
{
    AUTO(process_unref) Process *process = find(request, err);
    const Frame *frame = &request->frame;
    Bytes data = frame_bytes(frame, FIELD_DATA);
    Wait wait = request_wait(request);

    if (!process || (frame_number(frame, FIELD_APPEND)
                         ? process_append_input(process, data, wait, err)
                         : process_write_input(process, frame_number(frame, FIELD_OFFSET), data, wait, err)) < 0)
        return -1;
    if (frame_number(frame, FIELD_CLOSE))
        process_close_input(process);
    return 0;
}

int handle_resize(Request *request, Error *err)
{
    AUTO(process_unref) Process *process = find(request, err);

    return process ? process_resize(process, &request->frame, err) : -1;
}

int handle_signal(Request *request, Error *err)
{
    AUTO(process_unref) Process *process = find(request, err);

    return process ? process_signal(process, (int)frame_number(&request->frame, FIELD_SIGNAL), err) : -1;
}

int handle_process(Request *request, Error *err)
{
    AUTO(process_unref) Process *process = find(request, err);

    if (!process)
        return -1;
    process_describe(process, &request->reply);
    return 0;
}

int handle_process_find(Request *request, Error *err)
{
    const Frame *frame = &request->frame;
    AUTO(process_unref)
    Process *process = process_select((pid_t)frame_number(frame, FIELD_PID), frame_text(frame, FIELD_TAG), err);

    if (!process)
        return -1;
    process_describe(process, &request->reply);
    frame_put_number(&request->reply, FIELD_OFFSET, output_seen(process_output(process)));
    return 0;
}

int handle_detach(Request *request, Error *err)
{
    AUTO(process_unref) Process *process = find(request, err);
    const char *reader = frame_text(&request->frame, FIELD_READER);

    if (!process)
        return -1;
    output_unsee(process_output(process), reader ? reader : "", frame_number(&request->frame, FIELD_OFFSET));
    return 0;
}

int handle_process_list(Request *request, Error *err)
{
    AUTO_BUFFER Buffer frames = {0};

    frame_put_number(&request->reply, FIELD_TIME, (uint64_t)processes_list(&frames));
    return io_write(request->fd, buffer_bytes(&frames), WAIT_FOREVER, err);
}
