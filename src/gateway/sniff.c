#include "gateway/sniff.h"

#include <ctype.h>

#include "base/text.h"

#define HTTP2_START "PRI * HTTP/2.0\r\n"
#define SSH_START "SSH-2.0-"
#define VERSION_START "http/"

enum {
    TLS_FIRST_RECORD_TYPE = 20,
    TLS_ALERT = 21,
    TLS_HANDSHAKE = 22,
    TLS_LAST_RECORD_TYPE = 24,
    TLS_MAJOR = 3,
    TLS_CLIENT_HELLO = 1,
    SSL2_TYPE_END = 3,
    SSL2_LENGTH = 0x80,
    SSL2_HELLO = 1,
    REQUEST_LINE_MAX = 32 * 1024,
};

static bool starts_with(Bytes bytes, const char *text)
{
    return bytes.size >= strlen(text) && memcmp(bytes.data, text, strlen(text)) == 0;
}

Sniffed sniff(Bytes start)
{
    const uint8_t *bytes = start.data;
    size_t end = 0;

    if (start.size > 0 && bytes[0] == TLS_HANDSHAKE)
        return start.size < 2 ? SNIFFED_TOO_LITTLE : bytes[1] == TLS_MAJOR ? SNIFFED_TLS : SNIFFED_OTHER;
    if (starts_with(start, HTTP2_START))
        return SNIFFED_HTTP2;
    if (starts_with(start, SSH_START))
        return SNIFFED_SSH;
    while (end < start.size && (bytes[end] == '\r' || bytes[end] == '\n'))
        end++;
    if (end < start.size && !isupper(bytes[end]))
        return SNIFFED_OTHER;
    while (end < start.size && !iscntrl(bytes[end]))
        end++;
    if (end > 0 && memmem(bytes, end, " HTTP/1.", strlen(" HTTP/1.")))
        return SNIFFED_HTTP1;
    return end == start.size && end < REQUEST_LINE_MAX ? SNIFFED_TOO_LITTLE : SNIFFED_OTHER;
}

/* Servers may ignore a record's version, and what they do with other records before the hello varies too. */
static bool is_handshake(const Watch *watch)
{
    const uint8_t *first = watch->first;
    bool is_record = first[0] >= TLS_FIRST_RECORD_TYPE && first[0] <= TLS_LAST_RECORD_TYPE;
    unsigned length = (unsigned)first[3] << 8 | first[4];

    if (watch->seen == SSL2_TYPE_END)
        return (is_record && first[1] == TLS_MAJOR) || (first[0] & SSL2_LENGTH && first[2] == SSL2_HELLO);
    return watch->seen == sizeof watch->first &&
           ((first[0] == TLS_HANDSHAKE && length > 0 && first[5] == TLS_CLIENT_HELLO) ||
            (first[0] == TLS_ALERT && length == 2));
}

/* Only the first line that is not blank can be a request line, and no server takes a zero byte in it. */
static bool see(Watch *watch, uint8_t byte)
{
    if (watch->seen < sizeof watch->first)
        watch->first[watch->seen] = byte;
    watch->seen++;
    if (is_handshake(watch))
        return true;
    if (watch->is_over)
        return false;
    if ((watch->matched > 0 || watch->is_after_space) && tolower(byte) == VERSION_START[watch->matched])
        watch->matched++;
    else
        watch->matched = 0;
    watch->is_after_space = !isgraph(byte);
    watch->is_over = byte == '\0' || (byte == '\n' && watch->has_word);
    watch->has_word |= !isspace(byte);
    return watch->matched == strlen(VERSION_START);
}

bool watch_sees_web(Watch *watch, Bytes next)
{
    for (size_t i = 0; i < next.size && (!watch->is_over || watch->seen < sizeof watch->first); i++) {
        if (see(watch, ((const uint8_t *)next.data)[i])) {
            *watch = (Watch){.seen = sizeof watch->first, .is_over = true};
            return true;
        }
    }
    return false;
}
