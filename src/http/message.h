/*
 * Reads HTTP/1.1 requests or responses from a stream, through llhttp in strict mode: first a head, then the body piece
 * by piece. A reader belongs to one thread.
 */
#pragma once

#include <llhttp.h>
#include <stdatomic.h>

#include "http/stream.h"

enum {
    HTTP_HEAD_MAX = 32 * 1024,
    HTTP_HEADERS_MAX = 128,
};

/* Valid until the next head is read. */
typedef struct {
    const char *method, *target; /* of a request */
    int status;                  /* of a response */
    bool is_http_1_0, keep_alive;
    int64_t content_length; /* or -1 */

    Buffer texts; /* the target, then each name and value, all terminated */
    size_t text_count;
} HttpHead;

typedef struct {
    Stream *stream;
    llhttp_type_t type;
    llhttp_t parser;
    HttpHead head;
    bool head_done;
    atomic_bool done; /* a thread that responds may look while another reads */

    char *input; /* bytes from `start` to `end` are not parsed yet */
    size_t start, end, capacity;
    Bytes piece; /* of the body, gathered in the parsed part of the input */
} HttpReader;

void http_reader_init(HttpReader *reader, Stream *stream, llhttp_type_t type);
void http_reader_free(HttpReader *reader);

/* True if the next read will not wait for a first byte. */
bool http_reader_has_input(const HttpReader *reader);

/* Takes what has arrived, and is ERROR_TIMEOUT if that is nothing. Reading a body can go on after that. */
#define HTTP_NO_WAIT ((Wait){0, -1})

/* Malformed input is ERROR_PROTOCOL, and a head over the limits ERROR_TOO_LARGE. */
int http_read_head(HttpReader *reader, Wait wait, Error *err);
/* Gives 1 and a piece that is valid until the next call, or 0 at the end of the message. */
int http_read_body(HttpReader *reader, Bytes *piece, Wait wait, Error *err);
int http_read_whole_body(HttpReader *reader, size_t limit, Buffer *body, Wait wait, Error *err);
/* For the protocol that follows an upgrade. The first is like http_read_body; the second fills `data`. */
int http_read_some(HttpReader *reader, Bytes *piece, Wait wait, Error *err);
int http_read_raw(HttpReader *reader, void *data, size_t size, Wait wait, Error *err);

/* The first header of that name, or null. */
const char *http_header(const HttpHead *head, const char *name);
/* True if a comma-separated header lists the token, in any case and with any parameters. */
bool http_header_lists(const HttpHead *head, const char *name, const char *token);

typedef struct {
    const char *name, *value;
} HttpHeader;

/* Goes through them in order. Start with a zeroed header. */
bool http_next_header(const HttpHead *head, HttpHeader *header);

/* True if a list that a null ends has the name, in any case. */
bool http_name_is_in(const char *name, const char *const *names);
/* True for a header that is about one HTTP/1.1 connection, and not about the message. */
bool http_is_hop_header(const char *name);
