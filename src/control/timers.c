/*
 * Idle stages and lifetimes. The housekeeper looks at every sandbox on each tick, which takes no I/O. Only when
 * something is due does the sandbox's own worker ask the guest whether it is busy, so a guest that stalls delays nobody
 * else.
 */
#include "base/log.h"
#include "base/text.h"
#include "control/membership.h"
#include "control/start.h"
#include "node/agent.h"

enum {
    ASK_TIMEOUT = 10 * 1000,
    RETRY_AFTER = 60 * 1000, /* an automatic action that failed */
    SAMPLE_INTERVAL = 1000,
    BUSY_PERCENT = 2,
};

void sandbox_touch_locked(Sandbox *sandbox, bool is_command)
{
    sandbox->accessed_at = clock_wall();
    if (is_command)
        sandbox->commanded_at = sandbox->accessed_at;
}

/* Never past the end of its life. */
static void rest_locked(Sandbox *sandbox, int64_t duration)
{
    int64_t life_left = sandbox->record.deletes_at - clock_wall();

    sandbox->timers_rest_until = clock_monotonic() + (life_left > 0 ? MIN(duration, life_left) : duration);
}

static int64_t idle_since_locked(const Sandbox *sandbox, const IdleStage *stage)
{
    return stage->counts_commands_only ? sandbox->commanded_at : sandbox->accessed_at;
}

/* A failed sandbox keeps its reason until it is deleted. */
static bool would_change_locked(const Sandbox *sandbox, const IdleStage *stage)
{
    SandboxState state = sandbox->record.settled;
    Transition transition;

    return transition_find(stage->action, state, &transition) && transition.to != state &&
           (state != SANDBOX_FAILED || stage->action == ACTION_DELETE);
}

/* The harshest stage that is due. */
static const IdleStage *due_stage_locked(const Sandbox *sandbox, int64_t now)
{
    const IdleStage *due = NULL;

    for (size_t i = 0; i < sandbox->policy.stage_count; i++) {
        const IdleStage *stage = &sandbox->policy.stages[i];

        if (would_change_locked(sandbox, stage) && idle_since_locked(sandbox, stage) + stage->after <= now &&
            (!due || stage->action > due->action))
            due = stage;
    }
    return due;
}

int64_t timers_next_stage_locked(const Sandbox *sandbox)
{
    int64_t next = 0;

    for (size_t i = 0; i < sandbox->policy.stage_count; i++) {
        const IdleStage *stage = &sandbox->policy.stages[i];
        int64_t time = idle_since_locked(sandbox, stage) + stage->after;

        if (would_change_locked(sandbox, stage) && (!next || time < next))
            next = time;
    }
    return next;
}

/* What is due whether or not the sandbox is in use, or ACTIONS. */
static Action expiry_locked(const Sandbox *sandbox, int64_t now)
{
    const SandboxRecord *record = &sandbox->record;

    return record->deletes_at && record->deletes_at <= now ? ACTION_DELETE : term_due_action(record, now);
}

static bool has_expired_locked(const Sandbox *sandbox, int64_t now)
{
    return expiry_locked(sandbox, now) != ACTIONS;
}

bool timers_are_due_locked(const Sandbox *sandbox)
{
    int64_t now = clock_wall();

    return sandbox->record.settled != SANDBOX_DELETED && sandbox->timers_rest_until <= clock_monotonic() &&
           (has_expired_locked(sandbox, now) || (sandbox->visits == 0 && due_stage_locked(sandbox, now)));
}

/* The time at which a command last ran. A guest that does not say is taken to be idle. */
static int64_t ask_for_last_command(Machine *machine)
{
    AUTO_FRAME Frame frame = {.type = REQUEST_PROCESS_LIST};
    AUTO_CALL Call call = CALL_NONE;
    int64_t now = clock_wall();
    Error err;

    if (call_dial(&call, machine, ASK_TIMEOUT, &err) < 0 || call_send(&call, &frame, ASK_TIMEOUT, &err) < 0 ||
        call_receive(&call, &frame, ASK_TIMEOUT, &err) < 0)
        return 0;
    /* A template's own server is no sign of use. */
    if (text_equal(frame_text(&frame, FIELD_PROCESS), START_PROCESS) &&
        call_receive(&call, &frame, ASK_TIMEOUT, &err) < 0)
        return 0;
    return frame.type == FRAME_ITEM ? now : MIN(agent_number(&frame, FIELD_TIME), now);
}

static int64_t ask_for_cpu_use(Machine *machine)
{
    AUTO_FRAME Frame frame = {.type = REQUEST_STATS};
    Error err;

    return agent_ask(machine, &frame, ASK_TIMEOUT, &err) < 0 ? 0 : agent_number(&frame, FIELD_CPU_USED);
}

static bool is_using_processor(Sandbox *sandbox)
{
    int64_t before = ask_for_cpu_use(sandbox->machine);
    Error err;

    wait_any(NULL, 0, control_wait(sandbox->control, SAMPLE_INTERVAL), &err);
    return ask_for_cpu_use(sandbox->machine) - before > (int64_t)SAMPLE_INTERVAL * 1000 * BUSY_PERCENT / 100;
}

/* ACTIONS if there is nothing to do after all. */
static Action decide(Sandbox *sandbox, int64_t last_command, bool is_busy)
{
    LOCK(&sandbox->lock);
    int64_t now = clock_wall();

    sandbox->accessed_at = MAX(sandbox->accessed_at, last_command);
    sandbox->commanded_at = MAX(sandbox->commanded_at, last_command);
    /* An operation that has just come in may give it more time. */
    if (has_expired_locked(sandbox, now))
        return STAILQ_EMPTY(&sandbox->queue) ? expiry_locked(sandbox, now) : ACTIONS;

    const IdleStage *stage =
        sandbox->visits == 0 && STAILQ_EMPTY(&sandbox->queue) ? due_stage_locked(sandbox, now) : NULL;

    if (!stage ||
        (is_busy && now < idle_since_locked(sandbox, stage) + stage->after + sandbox->policy.busy_extension)) {
        rest_locked(sandbox, stage ? MIN(stage->after, RETRY_AFTER) : SAMPLE_INTERVAL);
        return ACTIONS;
    }
    return stage->action;
}

void timers_fire(Sandbox *sandbox)
{
    AUTO_RECORD(operation_record) OperationRecord operation = {0};
    bool asks = sandbox->record.settled == SANDBOX_RUNNING && !has_expired_locked(sandbox, clock_wall());
    bool is_busy = asks && sandbox->policy.busy_extension > 0 && is_using_processor(sandbox);
    Action action = decide(sandbox, asks ? ask_for_last_command(sandbox->machine) : 0, is_busy);
    Error err;

    if (action != ACTIONS &&
        operation_submit(sandbox, action, json_pack("{sb}", "automatic", true), NULL, &operation, &err) < 0) {
        log_warning("cannot %s %s: %s", ACTION_NAMES[action], sandbox->id.text, err.message);
        timers_back_off(sandbox);
    }
}

void timers_back_off(Sandbox *sandbox)
{
    LOCK(&sandbox->lock);

    rest_locked(sandbox, RETRY_AFTER);
}

/* Activity is written down a little late, which a restarted server allows for. */
static void save_activity(Sandbox *sandbox)
{
    LOCK(&sandbox->lock);
    Error err;

    if (sandbox->accessed_at < sandbox->saved_accessed_at + ACTIVITY_LAG &&
        sandbox->commanded_at < sandbox->saved_commanded_at + ACTIVITY_LAG)
        return;
    if (store_note_activity(sandbox->control->store, sandbox->id.text, sandbox->accessed_at, sandbox->commanded_at,
                            &err) >= 0) {
        sandbox->saved_accessed_at = sandbox->accessed_at;
        sandbox->saved_commanded_at = sandbox->commanded_at;
    }
}

void timers_tick(Sandbox *sandbox, void *unused)
{
    (void)unused;
    if (fleet_has_lease(sandbox->control))
        save_activity(sandbox);
    worker_wake(sandbox);
}
