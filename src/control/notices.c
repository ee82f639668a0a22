/* Notices are rows that every worker reads in order. One that was cut off catches up before its VMs run again. */
#include "base/text.h"
#include "control/membership.h"

enum {
    HEARING_POLL = 50,
    HEARING_MARGIN = 10 * 1000,
};

static const char *const NOTICE_NAMES[NOTICE_KINDS + 1] = {
    [NOTICE_SECRET_CHANGED] = "secret_changed",
    [NOTICE_SNAPSHOT_DELETED] = "snapshot_deleted",
    [NOTICE_IMAGE_DELETED] = "image_deleted",
};

static int wait_until_heard(Control *control, int64_t sequence, Error *err)
{
    Wait wait = control_wait(control, control->fleet->config->lease_length + HEARING_MARGIN);
    int64_t deaf = 0;

    do {
        if (store_count_deaf_workers(control->store, control->worker_id.text, sequence, &deaf, err) < 0)
            return -1;
    } while (deaf > 0 && wait_pause(HEARING_POLL, wait, err) == 0);
    if (deaf == 0)
        return 0;
    return error_set(err, ERROR_UNAVAILABLE, "the change is stored, but not every worker has taken it yet");
}

int fleet_announce(Control *control, NoticeKind kind, const Id *tenant, const Id *subject, Error *err)
{
    NoticeRecord notice = {0, (char *)NOTICE_NAMES[kind], *tenant, *subject, clock_wall()};

    if (!control->fleet)
        return 0;
    if (store_add_notice(control->store, &notice, err) < 0)
        return -1;
    return kind == NOTICE_SECRET_CHANGED ? wait_until_heard(control, notice.sequence, err) : 0;
}

/* A kind that only a newer release knows is passed over. */
static int act_on(Control *control, const NoticeRecord *notice, Error *err)
{
    int kind = text_index(NOTICE_NAMES, notice->kind);

    if (kind == NOTICE_SNAPSHOT_DELETED)
        node_drop_snapshot(control->node, &notice->subject);
    else if (kind == NOTICE_IMAGE_DELETED)
        storage_forget_image(control, &notice->subject);
    return kind == NOTICE_SECRET_CHANGED ? egress_refresh_secrets(control, &notice->tenant, err) : 0;
}

int notices_hear(Control *control, Error *err)
{
    AUTO_RECORDS Records notices = {0};

    if (store_list_unheard_notices(control->store, control->worker_id.text, &notices, err) < 0)
        return -1;
    for (size_t i = 0; i < notices.count; i++) {
        const NoticeRecord *notice = (NoticeRecord *)notices.items + i;

        if (act_on(control, notice, err) < 0 ||
            store_note_heard(control->store, control->worker_id.text, notice->sequence, err) < 0)
            return -1;
    }
    return 0;
}
