/* The state table: as docs/lifecycle.md gives it, and along random lives of a sandbox. */
#include "chance.h"
#include "control/internal.h"

#define IN(state) (1U << SANDBOX_##state)
#define HAS_MEMORY (IN(RUNNING) | IN(PAUSED) | IN(SUSPENDED))
#define AT_REST (HAS_MEMORY | IN(STOPPED) | IN(FAILED))
#define UNCHANGED SANDBOX_STATES

enum {
    LIVES = 2000,
    STEPS_MAX = 100,
};

static const struct {
    unsigned from;
    SandboxState to;
} MANUAL[ACTIONS] = {
    [ACTION_CREATE] = {IN(CREATING), SANDBOX_RUNNING},
    [ACTION_UPDATE] = {AT_REST, UNCHANGED},
    [ACTION_PAUSE] = {IN(RUNNING) | IN(PAUSED), SANDBOX_PAUSED},
    [ACTION_SUSPEND] = {HAS_MEMORY, SANDBOX_SUSPENDED},
    [ACTION_WAKE] = {HAS_MEMORY, SANDBOX_RUNNING},
    [ACTION_RESUME] = {HAS_MEMORY, SANDBOX_RUNNING},
    [ACTION_RESTORE] = {HAS_MEMORY, SANDBOX_RUNNING},
    [ACTION_STOP] = {AT_REST, SANDBOX_STOPPED},
    [ACTION_KILL] = {AT_REST, SANDBOX_STOPPED},
    [ACTION_START] = {AT_REST, SANDBOX_RUNNING},
    [ACTION_CHECKPOINT] = {HAS_MEMORY, UNCHANGED},
    [ACTION_ROLLBACK] = {AT_REST, SANDBOX_RUNNING},
    [ACTION_FORK] = {HAS_MEMORY, UNCHANGED},
    [ACTION_DELETE] = {~0U, SANDBOX_DELETED},
};

static bool is_in(SandboxState state, unsigned states)
{
    return states & 1U << state;
}

static Transition must_find(Action action, SandboxState state)
{
    Transition transition;

    if (!transition_find(action, state, &transition))
        fail_msg("%s is refused while %s", ACTION_NAMES[action], SANDBOX_STATE_NAMES[state]);
    return transition;
}

TEST(every_action_in_every_state_does_what_the_manual_says)
{
    for (Action action = 0; action < ACTIONS; action++) {
        for (SandboxState from = 0; from < SANDBOX_STATES; from++) {
            if (is_in(from, MANUAL[action].from))
                assert_int_equal(must_find(action, from).to, MANUAL[action].to == UNCHANGED ? from : MANUAL[action].to);
            else if (transition_find(action, from, &(Transition){0}))
                fail_msg("%s is accepted while %s", ACTION_NAMES[action], SANDBOX_STATE_NAMES[from]);
        }
    }
}

static void check_step(Action action, SandboxState from, const Transition *step)
{
    bool may_lose_memory = action == ACTION_STOP || action == ACTION_KILL || action == ACTION_DELETE;

    /* It comes to rest, and shows on the way that it is not there yet. */
    assert_true(is_in(step->to, (AT_REST & ~IN(FAILED)) | IN(DELETED)) || step->to == from);
    assert_true(step->to == from || !is_in(step->via, AT_REST | IN(DELETED)));
    assert_true(step->to == from || step->run || action == ACTION_DELETE);
    assert_true(from != SANDBOX_DELETED || step->to == SANDBOX_DELETED);

    /* Memory is lost only to those who ask for that. In particular, a start never boots over it. */
    if (is_in(from, HAS_MEMORY) && !may_lose_memory)
        assert_true(is_in(step->to, HAS_MEMORY) && step->run != must_find(ACTION_START, SANDBOX_STOPPED).run);
    /* A client that did not hear the answer can ask again. */
    if (action != ACTION_CREATE)
        assert_int_equal(must_find(action, step->to).to, step->to);
    /* There is always a way back to work, and a way out. */
    if (step->to != SANDBOX_DELETED)
        assert_int_equal(must_find(ACTION_START, step->to).to, SANDBOX_RUNNING);
    assert_int_equal(must_find(ACTION_DELETE, step->via).to, SANDBOX_DELETED);
}

TEST(no_life_loses_memory_unasked_or_gets_stuck)
{
    unsigned visited = 0;

    for (int life = 0; life < LIVES; life++) {
        SandboxState now = SANDBOX_CREATING;

        for (int i = 0; i < STEPS_MAX; i++) {
            Action action = (Action)below(ACTIONS);
            Transition step;

            if (is_in(now, IN(CREATING) | IN(RUNNING) | IN(PAUSED)) && !below(20))
                now = SANDBOX_FAILED;
            if (!transition_find(action, now, &step))
                continue;
            check_step(action, now, &step);
            visited |= 1U << now | 1U << step.via | 1U << step.to;
            now = step.to;
        }
    }
    assert_int_equal(visited, (1U << SANDBOX_STATES) - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_action_in_every_state_does_what_the_manual_says),
        seeded(no_life_loses_memory_unasked_or_gets_stuck),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
