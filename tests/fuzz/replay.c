/* Runs a target on each input of a corpus, which has one on each line, with the escapes \\, \n, \r, \t and \xNN. */
#include "base/text.h"
#include "fuzz.h"

static void unescape(const char *line, Buffer *input)
{
    static const char letters[] = "\\nrt", meanings[] = "\\\n\r\t";

    for (; *line && *line != '\n'; line++) {
        char byte = *line;

        if (byte == '\\' && *++line == 'x') {
            REQUIRE(strspn(line + 1, TEXT_HEX) >= 2);
            byte = (char)strtoul((const char[]){line[1], line[2], '\0'}, NULL, 16);
            line += 2;
        } else if (byte == '\\') {
            REQUIRE(*line && strchr(letters, *line));
            byte = meanings[strchr(letters, *line) - letters];
        }
        buffer_append(input, &byte, 1);
    }
}

int main(int argc, char **argv)
{
    FILE *corpus = argc == 2 ? fopen(argv[1], "re") : NULL;
    AUTO(free) char *line = NULL;
    size_t capacity = 0, count = 0;

    REQUIRE(corpus);
    while (getline(&line, &capacity, corpus) > 0) {
        AUTO_BUFFER Buffer input = {0};

        unescape(line, &input);

        AUTO(free) void *exact = memcpy(allocate(MAX(input.size, 1)), buffer_text(&input), input.size);

        fprintf(stderr, "%s:%zu\n", argv[1], ++count);
        fuzz((Bytes){exact, input.size});
    }
    fclose(corpus);
    REQUIRE(count > 0);
    return EXIT_SUCCESS;
}
