#include "cli/client/creation.h"

#include "base/log.h"
#include "cli/client/interrupt.h"

const Option TEMPLATE_OPTION = {"template", 0, "NAME", "a template, or the id of a snapshot", "base"};

json_t *creation_request(const Invocation *invocation, Error *err)
{
    AUTO(json_decref) json_t *request = json_object();

    if (put_text(request, "template", invocation, &TEMPLATE_OPTION, err) < 0 ||
        put_flag(request, "from_disk", invocation, &FROM_DISK_OPTION, err) < 0 ||
        put_resources(request, invocation, err) < 0 || put_policy(request, invocation, err) < 0)
        return NULL;
    return TAKE(request);
}

int creation_run(Client *client, const json_t *request, Id *sandbox, Error *err)
{
    if (interrupt_check(err) < 0)
        return -1;
    /* Only the answer tells what there is to delete. It comes within seconds, however long the create takes. */
    interrupts_heed(HEED_IF_REPEATED);

    AUTO(json_decref) json_t *handle = client_call(client, "POST", request, err, "/v1/sandboxes");

    interrupts_heed(HEED_AT_ONCE);
    if (!handle || answer_id(handle, "sandbox_id", sandbox, err) < 0)
        return error_wrap(err, "cannot create a sandbox");
    if (client_discard(client_await(client, handle, err)) == 0 && interrupt_check(err) == 0)
        return 0;
    creation_undo(client, sandbox);
    return error_wrap(err, "cannot create a sandbox");
}

void creation_undo(Client *client, const Id *sandbox)
{
    Error err;

    interrupts_heed(HEED_IF_REPEATED);
    if (client_discard(client_operate(client, "DELETE", NULL, &err, "/v1/sandboxes/%s", sandbox->text)) < 0 &&
        err.kind != ERROR_NOT_FOUND)
        log_warning("sandbox %s may be left (berth rm %s): %s", sandbox->text, sandbox->text, err.message);
}
