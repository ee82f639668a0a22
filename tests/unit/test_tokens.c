#include <time.h>

#include "base/text.h"
#include "control/internal.h"
#include "control/tokens.h"
#include "unit.h"

static Control control = {.token_secret = {"one server's"}, .lock = PTHREAD_MUTEX_INITIALIZER};

static Sandbox *add_sandbox(void)
{
    Sandbox *sandbox = sandbox_new(&control, &(SandboxRecord){.id = id_generate("sbx_")});

    registry_add(sandbox);
    return sandbox;
}

static void remove_sandbox(Sandbox *sandbox)
{
    registry_remove(sandbox);
    sandbox_unref(sandbox);
}

DEFINE_AUTO(Sandbox, remove_sandbox)

TEST(a_token_is_good_for_one_sandbox_one_purpose_and_one_server)
{
    static const Control elsewhere = {.token_secret = {"another's"}};
    Id sandbox = id_generate("sbx_"), token = sandbox_token(&control, &sandbox, "files"), found;
    Error err;

    assert_succeeds(sandbox_token_check(&control, token.text, "files", &found, &err));
    assert_string_equal(found.text, sandbox.text);
    assert_fails(sandbox_token_check(&control, token.text, "ports", &found, &err), ERROR_UNAUTHORIZED);
    assert_fails(sandbox_token_check(&elsewhere, token.text, "files", &found, &err), ERROR_UNAUTHORIZED);
    for (size_t i = 0; token.text[i]; i++) {
        Id changed = token, cut = token;

        changed.text[i] ^= 1;
        cut.text[i] = '\0';
        assert_fails(sandbox_token_check(&control, changed.text, "files", &found, &err), ERROR_UNAUTHORIZED);
        assert_fails(sandbox_token_check(&control, cut.text, "files", &found, &err), ERROR_UNAUTHORIZED);
        assert_false(id_is_set(&found));
    }
}

/* An id this long leaves no room in a token for the part that proves anything. */
TEST(a_token_that_is_cut_to_fit_is_not_good)
{
    Id sandbox, found;
    Error err;

    for (int size = 20; size < ID_MAX; size++) {
        TEXT_FORMAT(sandbox.text, "sbx_%0*d", size, 0);

        Id token = sandbox_token(&control, &sandbox, "files");

        if (strlen(strchr(token.text, '.')) < strlen(".") + 40)
            assert_fails(sandbox_token_check(&control, token.text, "files", &found, &err), ERROR_UNAUTHORIZED);
    }
}

static bool is_same(void *wanted, const Id *token)
{
    return text_equal(wanted, token->text);
}

static bool takes_a_tenth_of_a_second(void *tries, const Id *token)
{
    (void)token;
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 10;)
        continue;
    ++*(int *)tries;
    return false;
}

TEST(a_search_finds_its_sandbox_until_that_asker_has_had_its_share)
{
    AUTO(remove_sandbox) Sandbox *other = add_sandbox(), *wanted = add_sandbox();
    Id token = sandbox_token(&control, &wanted->id, "files"), found;
    int tries = 0, result;
    Error err;

    assert_int_equal(sandbox_token_search(&control, 1, "files", is_same, token.text, &found, &err), 1);
    assert_string_equal(found.text, wanted->id.text);
    assert_string_not_equal(found.text, other->id.text);
    assert_int_equal(sandbox_token_search(&control, 1, "ports", is_same, token.text, &found, &err), 0);
    do
        result = sandbox_token_search(&control, 1, "files", takes_a_tenth_of_a_second, &tries, &found, &err);
    while (result == 0 && tries < 200);
    assert_fails(result, ERROR_BUSY);
    assert_int_equal(sandbox_token_search(&control, 2, "files", is_same, token.text, &found, &err), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_token_is_good_for_one_sandbox_one_purpose_and_one_server),
        cmocka_unit_test(a_token_that_is_cut_to_fit_is_not_good),
        cmocka_unit_test(a_search_finds_its_sandbox_until_that_asker_has_had_its_share),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
