#include "gateway/redactor.h"

#include <ctype.h>

#include "base/text.h"

#define WORD_CHARACTERS TEXT_ALNUM "-._~+/=%\\"
#define URL_SPECIAL " !\"#$%&'()*+,:;<=>?@[\\]^`{|}"

typedef void Escaper(Buffer *spelling, char special);

static void as_percent(Buffer *spelling, char special)
{
    buffer_printf(spelling, "%%%02X", special);
}

static void as_lower_percent(Buffer *spelling, char special)
{
    buffer_printf(spelling, "%%%02x", special);
}

static void with_backslash(Buffer *spelling, char special)
{
    buffer_printf(spelling, "\\%c", special);
}

static void as_unicode(Buffer *spelling, char special)
{
    buffer_printf(spelling, "\\u%04x", special);
}

static void as_upper_unicode(Buffer *spelling, char special)
{
    buffer_printf(spelling, "\\u%04X", special);
}

static void as_number(Buffer *spelling, char special)
{
    buffer_printf(spelling, "&#%d;", special);
}

static void as_entity(Buffer *spelling, char special)
{
    buffer_printf(spelling, "&%s;", special == '&' ? "amp" : special == '<' ? "lt" : special == '>' ? "gt" : "quot");
}

static const struct {
    const char *special;
    Escaper *escape;
} ESCAPES[] = {
    {"", NULL},
    {URL_SPECIAL, as_percent},
    {URL_SPECIAL "/", as_percent},
    {URL_SPECIAL "/", as_lower_percent},
    {"\"\\", with_backslash},
    {"\"\\/", with_backslash},
    {"&<>", as_unicode},            /* Go */
    {"&<>'=", as_unicode},          /* Gson */
    {"&<>'\"+`", as_upper_unicode}, /* .NET */
    {"&<>\"", as_entity},
    {"'\"+", as_number},
};

void secret_spell(const char *secret, Strings *spellings)
{
    FOR_EACH (way, ESCAPES) {
        AUTO_BUFFER Buffer spelling = {0};

        for (const char *at = secret; *at; at++) {
            if (strchr(way->special, *at))
                way->escape(&spelling, *at);
            else
                buffer_append(&spelling, at, 1);
        }
        if (!strings_contain(spellings, buffer_text(&spelling)))
            strings_add(spellings, buffer_text(&spelling));
    }
}

/* Finds secrets in `clear`, and covers them in the first `size` bytes of `copy`. Gives where the last one ends. */
static size_t cover(const Strings *spellings, Bytes clear, char *copy, size_t size)
{
    const char *start = clear.data, *end = start + clear.size;
    size_t reach = 0;

    for (size_t i = 0; i < spellings->count; i++) {
        size_t length = strlen(spellings->items[i]);

        for (const char *at = start;
             (at = memmem(at, (size_t)(end - at), spellings->items[i], length)) && at < start + size; at++) {
            size_t offset = (size_t)(at - start);

            memset(copy + offset, '*', MIN(length, size - offset));
            reach = MAX(reach, offset + length);
        }
    }
    return reach;
}

void redact_text(const Strings *spellings, char *text)
{
    AUTO(free) char *clear = text_duplicate(text);

    cover(spellings, bytes_of_text(clear), text, strlen(text));
}

/*
 * How much of its end could be the start of a secret. That is not judged by the secrets' letters: a guest that has its
 * own bytes echoed would see from the delay whether they begin one, and so spell it out. It is the last run of
 * characters such as secrets have, and so nothing at all after a line's end.
 */
static size_t measure_doubt(const Strings *spellings, const Buffer *input)
{
    bool are_all_words = true;
    size_t most = 0, length = 0;

    for (size_t i = 0; i < spellings->count; i++) {
        most = MAX(most, MIN(strlen(spellings->items[i]) - 1, input->size));
        are_all_words &= text_consists_of(spellings->items[i], WORD_CHARACTERS);
    }
    for (; length < most; length++) {
        unsigned char last = (unsigned char)input->data[input->size - 1 - length];

        if (iscntrl(last) || (are_all_words && !strchr(WORD_CHARACTERS, last)))
            break;
    }
    return length;
}

static bool has_secret(const Strings *spellings, Bytes bytes)
{
    for (size_t i = 0; i < spellings->count; i++) {
        if (memmem(bytes.data, bytes.size, spellings->items[i], strlen(spellings->items[i])))
            return true;
    }
    return false;
}

static void release(Redactor *redactor, size_t size, Buffer *output)
{
    if (size == 0)
        return;
    /* With nothing to cover, the buffers trade places, and only what is still held is copied. */
    if (output->size == 0 && redactor->covered == 0 &&
        !has_secret(redactor->spellings, buffer_bytes(&redactor->held))) {
        buffer_move(&redactor->held, output);
        buffer_append(&redactor->held, output->data + size, output->size - size);
        output->size = size;
        return;
    }
    buffer_append(output, redactor->held.data, size);

    char *copy = output->data + output->size - size;
    size_t reach = cover(redactor->spellings, buffer_bytes(&redactor->held), copy, size);

    memset(copy, '*', MIN(redactor->covered, size));
    redactor->covered = MAX(MAX(reach, redactor->covered), size) - size;
    buffer_drop(&redactor->held, size);
}

void redactor_pass(Redactor *redactor, Bytes input, Buffer *output)
{
    buffer_append(&redactor->held, input.data, input.size);
    release(redactor, redactor->held.size - measure_doubt(redactor->spellings, &redactor->held), output);
}

void redactor_pass_all(Redactor *redactor, Buffer *input, Buffer *output)
{
    buffer_move(input, &redactor->held);
    redactor_pass(redactor, (Bytes){0}, output);
}

void redactor_flush(Redactor *redactor, Buffer *output)
{
    release(redactor, redactor->held.size, output);
}

void redactor_free(Redactor *redactor)
{
    buffer_free(&redactor->held);
}
