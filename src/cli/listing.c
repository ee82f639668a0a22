#include "cli/listing.h"

#include <stdio.h>

#include "base/text.h"

enum {
    COLUMNS_MAX = 12,
    COLUMN_GAP = 2,
};

const Option JSON_OPTION = {"json", 0, NULL, "print JSON", NULL};
const Option QUIET_OPTION = {"quiet", 'q', NULL, "print only the first column, with no title", NULL};

/* C0, DEL and C1, and the characters that reorder the rest of a line. The character is well formed. */
static bool is_control(const char *character, size_t length)
{
    uint32_t code = (uint8_t)character[0] & (length == 1 ? 0x7fU : 0x7fU >> length);

    for (size_t i = 1; i < length; i++)
        code = code << 6 | ((uint8_t)character[i] & 0x3fU);
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

char *text_for_terminal(const char *text)
{
    Buffer shown = {0};

    for (const char *end = text + strlen(text); text < end;) {
        size_t length = text_utf8_character(text, (size_t)(end - text));

        if (length == 0 || is_control(text, length)) {
            buffer_printf(&shown, "\\x%02x", (unsigned char)*text++);
        } else {
            buffer_append(&shown, text, length);
            text += length;
        }
    }
    return buffer_text(&shown);
}

static void show_plain(Buffer *cell, const json_t *value)
{
    AUTO(free) char *json = json_is_string(value) ? NULL : json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);

    buffer_append_text(cell, json ? json : json_string_value(value));
}

static void show_amount(Buffer *cell, double amount, const char *units)
{
    for (; amount >= (double)KIB && units[1]; units++)
        amount /= (double)KIB;
    buffer_printf(cell, "%.4g%c", amount, *units);
}

void show_bytes(Buffer *cell, const json_t *value)
{
    show_amount(cell, json_number_value(value), "BKMGT");
}

void show_mib(Buffer *cell, const json_t *value)
{
    show_amount(cell, json_number_value(value), "MGT");
}

void show_pairs(Buffer *cell, const json_t *value)
{
    const char *key;
    const json_t *member;

    json_object_foreach ((json_t *)value, key, member) {
        buffer_printf(cell, "%s%s=", cell->size ? "," : "", key);
        show_plain(cell, member);
    }
}

void show_time(Buffer *cell, const json_t *value)
{
    if (json_is_string(value))
        buffer_printf(cell, "%.*sZ", (int)strcspn(json_string_value(value), ".Z"), json_string_value(value));
}

static char *cell_text(const json_t *item, const ListingColumn *column)
{
    AUTO(free) char *path = text_duplicate(column->field);
    AUTO_BUFFER Buffer cell = {0};

    for (char *rest = path; rest;)
        item = json_object_get(item, strsep(&rest, "."));
    if (item && !json_is_null(item))
        (column->show ? column->show : show_plain)(&cell, item);
    return text_for_terminal(cell.size ? buffer_text(&cell) : "-");
}

static void add_cell(Strings *cells, const json_t *item, const ListingColumn *column)
{
    AUTO(free) char *text = cell_text(item, column);

    strings_add(cells, text);
}

static size_t count_characters(const char *text)
{
    size_t count = 0;

    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

static void print_aligned(const Strings *cells, size_t columns)
{
    size_t widths[COLUMNS_MAX] = {0};

    for (size_t i = 0; i < cells->count; i++)
        widths[i % columns] = MAX(widths[i % columns], count_characters(cells->items[i]));
    for (size_t i = 0; i < cells->count; i++) {
        const char *cell = cells->items[i];

        if (i % columns == columns - 1)
            puts(cell);
        else
            printf("%s%*s", cell, (int)(widths[i % columns] - count_characters(cell) + COLUMN_GAP), "");
    }
}

static void print_table(const ListingColumn *columns, const json_t *items, bool is_quiet)
{
    AUTO_STRINGS Strings cells = {0};
    const json_t *item;
    size_t count = 1, row;

    while (!is_quiet && count < COLUMNS_MAX && columns[count].title)
        count++;
    for (size_t i = 0; !is_quiet && i < count; i++)
        strings_add(&cells, columns[i].title);
    json_array_foreach (items, row, item) {
        for (size_t i = 0; i < count; i++)
            add_cell(&cells, item, &columns[i]);
    }
    print_aligned(&cells, count);
}

/* Gives 1 if JSON was asked for, and so printed. */
static int print_if_json(const Invocation *invocation, const json_t *value, Error *err)
{
    bool is_json = false;

    if (!value || option_flag(invocation, &JSON_OPTION, &is_json, err) < 0)
        return -1;
    if (is_json) {
        json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_ENCODE_ANY);
        putchar('\n');
    }
    return is_json;
}

int listing_print(const Invocation *invocation, const ListingColumn *columns, json_t *items, Error *err)
{
    AUTO(json_decref) json_t *owned = items;
    int printed = print_if_json(invocation, owned, err);
    bool is_quiet = false;

    if (printed != 0)
        return MIN(printed, 0);
    if (option_flag(invocation, &QUIET_OPTION, &is_quiet, err) < 0)
        return -1;
    print_table(columns, owned, is_quiet);
    return 0;
}

int listing_print_one(const Invocation *invocation, const ListingColumn *fields, json_t *item, Error *err)
{
    AUTO(json_decref) json_t *owned = item;
    AUTO_STRINGS Strings cells = {0};
    int printed = print_if_json(invocation, owned, err);

    if (printed != 0)
        return MIN(printed, 0);
    for (const ListingColumn *field = fields; field->title; field++) {
        strings_printf(&cells, "%s:", field->title);
        add_cell(&cells, owned, field);
    }
    print_aligned(&cells, 2);
    return 0;
}
