/* `berth secret`. A value is never an argument, which every user of the machine and the shell's history could read. */
#include <stdio.h>
#include <termios.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/client/arguments.h"
#include "cli/client/discovery.h"
#include "cli/client/interrupt.h"
#include "cli/commands.h"
#include "cli/listing.h"

#define SECRETS "/v1/credential-references"
#define WHERE_FROM "the value comes from standard input, --from-file or --from-env"

enum {
    INPUT_MAX = 64 * 1024,
};

static const Option FROM_FILE_OPTION = {"from-file", 0, "FILE", "read the value from this file", NULL};
static const Option FROM_ENV_OPTION = {"from-env", 0, "VARIABLE", "take the value from this variable", NULL};

static const ListingColumn COLUMNS[] = {
    {"NAME", "name", NULL},
    {"ID", "id", NULL},
    {"VERSION", "version", NULL},
    {"STATE", "state", NULL},
    {"UPDATED", "updated_at", show_time},
    {"METADATA", "metadata", show_pairs},
    {0},
};

/* To its end, or to the end of the first line. */
static int read_input(Buffer *value, bool is_one_line, Error *err)
{
    while (!is_one_line || value->size == 0 || !strchr("\r\n", value->data[value->size - 1])) {
        ssize_t length = interruptible_read(STDIN_FILENO, buffer_reserve(value, INPUT_MAX), INPUT_MAX, err);

        if (length <= 0)
            return (int)length;
        if ((value->size += (size_t)length) > INPUT_MAX)
            return error_set(err, ERROR_TOO_LARGE, "the input is too long to be a secret");
    }
    return 0;
}

/* What is typed or pasted does not show. */
static int ask(Buffer *value, Error *err)
{
    struct termios saved, quiet;

    if (tcgetattr(STDIN_FILENO, &saved) < 0)
        return error_system(err, "read the terminal's settings");
    quiet = saved;
    quiet.c_lflag &= ~(tcflag_t)ECHO;
    if (tcsetattr(STDIN_FILENO, TCSAFLUSH, &quiet) < 0)
        return error_system(err, "hide what is typed");
    fputs("Value: ", stderr);

    int result = read_input(value, true, err);

    tcsetattr(STDIN_FILENO, TCSAFLUSH, &saved);
    fputs("\n", stderr);
    return result;
}

static int read_value(const Invocation *invocation, Buffer *value, Error *err)
{
    const char *path = option_text(invocation, &FROM_FILE_OPTION),
               *variable = option_text(invocation, &FROM_ENV_OPTION);

    if (path && variable)
        return error_set(err, ERROR_INVALID, "give --from-file or --from-env, not both");
    if (path && !text_equal(path, "-"))
        return file_read(AT_FDCWD, path, INPUT_MAX, value, err);
    if (!variable)
        return isatty(STDIN_FILENO) ? ask(value, err) : read_input(value, false, err);

    const char *text = getenv(variable);

    /* With a "$" too many this is the value, so the message does not repeat it. */
    if (!text)
        return error_set(err, ERROR_INVALID, "--from-env takes the name of an exported variable, with no \"$\"");
    buffer_append_text(value, text);
    return 0;
}

static int put_value(json_t *request, const Invocation *invocation, Error *err)
{
    AUTO_BUFFER Buffer value = {0};

    if (read_value(invocation, &value, err) < 0)
        return -1;
    if (strlen(buffer_text(&value)) != value.size ||
        json_object_set_new(request, "value", json_string(buffer_text(&value))) < 0)
        return error_set(err, ERROR_INVALID, "the value is not UTF-8 text");
    return 0;
}

static int check_reference(const char *reference, Error *err)
{
    if (!text_consists_of(reference, TEXT_ALNUM "_-"))
        return error_set(err, ERROR_INVALID, "a secret's name has only letters, digits, \"_\" and \"-\"");
    return 0;
}

static int write_secret(const Invocation *invocation, bool is_new, Error *err)
{
    const char *name = invocation->arguments.items[0];
    AUTO(json_decref) json_t *request = json_pack("{ss}", "provider", "inline"), *secret = NULL;
    AUTO_CLIENT Client client = {0};

    if (invocation->arguments.count > 1 || strchr(name, '='))
        return error_set(err, ERROR_INVALID, "give only the name: " WHERE_FROM);
    if (check_reference(name, err) < 0 || (is_new && put_argument(request, "name", name, err) < 0) ||
        put_metadata(request, invocation, err) < 0 || client_open(&client, invocation, err) < 0 ||
        interrupts_catch(err) < 0 || put_value(request, invocation, err) < 0)
        return -1;
    secret = is_new ? client_call(&client, "POST", request, err, SECRETS)
                    : client_call(&client, "PUT", request, err, SECRETS "/%s", name);
    if (!secret)
        return -1;
    return is_new ? print_answer_id(secret, "id", err) : 0;
}

static int create(const Invocation *invocation, Error *err)
{
    return interrupt_status(write_secret(invocation, true, err));
}

static int rotate(const Invocation *invocation, Error *err)
{
    return interrupt_status(write_secret(invocation, false, err));
}

static int list(const Invocation *invocation, Error *err)
{
    AUTO_CLIENT Client client = {0};

    if (client_open(&client, invocation, err) < 0)
        return -1;
    return listing_print(invocation, COLUMNS, client_list(&client, err, SECRETS), err);
}

static int delete_one(Client *client, const Invocation *invocation, const char *reference, Error *err)
{
    (void)invocation;
    if (check_reference(reference, err) < 0)
        return -1;
    return client_discard(client_call(client, "DELETE", NULL, err, SECRETS "/%s", reference));
}

static int remove_all(const Invocation *invocation, Error *err)
{
    return client_for_each(invocation, delete_one, err);
}

/* These two refuse a second argument themselves, since the parser's refusal would repeat it. */
const Command SECRET_CREATE_COMMAND = {
    .name = "secret create",
    .arguments = "NAME",
    .summary = "Store a secret for --secret to use, and print its id",
    .details = "It cannot be read back, and " WHERE_FROM ".",
    .options = OPTIONS(&FROM_FILE_OPTION, &FROM_ENV_OPTION, &METADATA_OPTION, CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = SIZE_MAX,
    .run = create,
};

const Command SECRET_ROTATE_COMMAND = {
    .name = "secret rotate",
    .arguments = "NAME",
    .summary = "Give a secret a new value",
    .details = "Every sandbox uses it at once, and " WHERE_FROM ".",
    .options = OPTIONS(&FROM_FILE_OPTION, &FROM_ENV_OPTION, &METADATA_OPTION, CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = SIZE_MAX,
    .run = rotate,
};

const Command SECRET_LS_COMMAND = {
    .name = "secret ls",
    .summary = "List secrets, without their values",
    .options = OPTIONS(LISTING_OPTIONS, CLIENT_OPTIONS),
    .run = list,
};

const Command SECRET_RM_COMMAND = {
    .name = "secret rm",
    .arguments = "NAME...",
    .summary = "Delete secrets, also from the sandboxes that use them",
    .options = OPTIONS(CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = SIZE_MAX,
    .run = remove_all,
};
