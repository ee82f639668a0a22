#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/commands.h"
#include "keeper/starter.h"
#include "keeper/unpacking.h"

static const Command *const COMMANDS[] = {
    &SETUP_COMMAND,
    &DOCTOR_COMMAND,
    &BACKUP_COMMAND,
    &RESTORE_COMMAND,
    &SERVE_COMMAND,
    &RUN_COMMAND,
    &CREATE_COMMAND,
    &LS_COMMAND,
    &EXEC_COMMAND,
    &SHELL_COMMAND,
    &CP_COMMAND,
    &FORWARD_COMMAND,
    &PORT_OPEN_COMMAND,
    &PORT_CLOSE_COMMAND,
    &PORT_LS_COMMAND,
    &RM_COMMAND,
    &PAUSE_COMMAND,
    &SUSPEND_COMMAND,
    &WAKE_COMMAND,
    &STOP_COMMAND,
    &START_COMMAND,
    &KILL_COMMAND,
    &FORK_COMMAND,
    &SNAPSHOT_CREATE_COMMAND,
    &SNAPSHOT_LS_COMMAND,
    &SNAPSHOT_RM_COMMAND,
    &ROLLBACK_COMMAND,
    &DIFF_COMMAND,
    &POLICY_SHOW_COMMAND,
    &POLICY_SET_COMMAND,
    &POLICY_ADD_COMMAND,
    &POLICY_RESET_COMMAND,
    &EGRESS_COMMAND,
    &SECRET_CREATE_COMMAND,
    &SECRET_ROTATE_COMMAND,
    &SECRET_LS_COMMAND,
    &SECRET_RM_COMMAND,
    &TEMPLATE_IMPORT_COMMAND,
    &TEMPLATE_BUILD_COMMAND,
    &TEMPLATE_LS_COMMAND,
    &TEMPLATE_INSPECT_COMMAND,
    &TEMPLATE_TAG_COMMAND,
    &TEMPLATE_RM_COMMAND,
    &TEMPLATE_PRUNE_COMMAND,
    &BUILD_LS_COMMAND,
    &BUILD_LOGS_COMMAND,
    &BUILD_CANCEL_COMMAND,
    &POOL_SET_COMMAND,
    &POOL_LS_COMMAND,
    &POOL_RM_COMMAND,
    &TENANT_CREATE_COMMAND,
    &TENANT_SET_COMMAND,
    &TENANT_LS_COMMAND,
    &TENANT_RM_COMMAND,
    &KEY_CREATE_COMMAND,
    &KEY_LS_COMMAND,
    &KEY_RM_COMMAND,
    &COMPLETION_COMMAND,
    &MANUAL_COMMAND,
    &MCP_COMMAND,
    &ENV_COMMAND,
    &INFO_COMMAND,
    &BENCH_COMMAND,
    &API_COMMAND,
    &CONTROLLER_COMMAND,
    &WORKER_COMMAND,
    NULL,
};

int main(int argc, char **argv)
{
    /* Were one of the standard three closed, the next file opened would be taken for it. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return EXIT_FAILURE;
    }
    signal(SIGPIPE, SIG_IGN);
    if (text_equal(argv[0], UNPACKER_NAME))
        unpacking_main();
    return text_equal(argv[0], STARTER_NAME) ? starter_main(argc, argv) : command_main(COMMANDS, argc, argv);
}
