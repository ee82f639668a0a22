/* Health, metrics and logs. None of them wakes a sandbox. */
#include "api/e2b/handlers.h"
#include "control/term.h"

int e2b_get_health(E2bRequest *request, Error *err)
{
    if (sandbox_expected_state(&request->caller, request->sandbox.text) != SANDBOX_RUNNING)
        return error_set(err, ERROR_CONFLICT, "the sandbox is not running");
    return e2b_reply_empty(request, err);
}
