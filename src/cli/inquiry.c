#include "cli/inquiry.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "cli/installation.h"
#include "store/records.h"

enum {
    ANSWER_SIZE_MAX = 64 * 1024 * 1024,
};

typedef struct {
    Question *question;
    int file; /* for the texts, each with its NUL */
} Inquiry;

static int write_answer(void *context, int monitor_fd, Error *err)
{
    const Inquiry *inquiry = context;
    AUTO(database_close) Database *store = store_open(err);
    AUTO_STRINGS Strings answer = {0};
    AUTO_BUFFER Buffer texts = {0};

    (void)monitor_fd;
    if (!store || inquiry->question(store, &answer, err) < 0)
        return -1;
    for (size_t i = 0; i < answer.count; i++)
        buffer_append(&texts, answer.items[i], strlen(answer.items[i]) + 1);
    return file_write_at(inquiry->file, buffer_bytes(&texts), 0, err);
}

int inquire(Question *question, Strings *answer, Error *err)
{
    AUTO_FD int file = memfd_create("answer", MFD_CLOEXEC);
    AUTO_BUFFER Buffer texts = {0};

    if (file < 0)
        return error_system(err, "make a file in memory");
    if (installation_run_as_server(write_answer, &(Inquiry){question, file}, err) < 0)
        return -1;

    size_t size = (size_t)lseek(file, 0, SEEK_END);

    if (size > ANSWER_SIZE_MAX)
        return error_set(err, ERROR_TOO_LARGE, "the records gave too long an answer");
    if (file_read_at(file, buffer_reserve(&texts, size), size, 0, err) < 0)
        return -1;
    texts.size = size;
    for (const char *start = buffer_text(&texts), *text = start; text < start + size; text += strlen(text) + 1)
        strings_add(answer, text);
    return 0;
}
