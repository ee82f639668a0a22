#include "base/text.h"
#include "dockerfile/expand.h"
#include "dockerfile/paths.h"
#include "dockerfile/scope.h"
#include "unit.h"

static json_t *json_of(const char *text)
{
    Error err;
    json_t *json = json_parse(bytes_of_text(text), &err);

    assert_non_null(json);
    return json;
}

static void assert_json(const json_t *actual, const char *expected)
{
    AUTO(json_decref) json_t *wanted = json_of(expected);
    AUTO(free) char *a = json_canonical(actual), *b = json_canonical(wanted);

    assert_string_equal(a, b);
}

/* Each step as its title's first word, then its words and documents between bars. */
static void assert_parses(const char *text, const char *expected)
{
    AUTO_RECIPE Recipe recipe = {0};
    AUTO_BUFFER Buffer out = {0};
    Error err;

    assert_succeeds(dockerfile_parse(bytes_of_text(text), &recipe, &err));
    for (const Step *step = recipe.steps + 1; step < recipe.steps + recipe.count; step++) {
        buffer_printf(&out, "%s%.*s", out.size ? ";" : "", (int)strcspn(step->title, " "), step->title);
        for (size_t i = 0; i < step->document_count; i++)
            buffer_printf(&out, "|%s%s%s", step->documents[i].name, step->documents[i].expands ? "$" : "'",
                          step->documents[i].text);
        for (size_t i = 0; i < step->words.count; i++)
            buffer_printf(&out, "|%s", step->words.items[i]);
    }
    assert_string_equal(buffer_text(&out), expected);
}

TEST(files_as_people_save_them_give_the_same_steps)
{
    static const char *const texts[] = {
        "FROM a\nRUN one  two\nCOPY <<E /x\nhi\nE\n",
        "\xef\xbb\xbf"
        "FROM a\r\nRUN one \\\r\n two\r\nCOPY <<E /x\r\nhi\r\nE\r\n",
        "\n# hello\n  from a as B\n\n\trun\tone \\  \n  # why \\\n\n two \ncopy <<E /x\nhi\nE",
        "#  Escape = `\n# syntax=docker/dockerfile:1\nFROM a\nRUN one `\n two\nCOPY <<-E /x\n\t\thi\n\tE\r",
        "# comment\n# escape=`\nFROM a\nRU\\\nN one \\\n two\nCOPY << E /x\nhi\nE\n\\\n",
    };

    FOR_EACH (text, texts)
        assert_parses(*text, "RUN|one  two;COPY|E$hi\n|/x");
}

TEST(each_instruction_has_its_words)
{
    static const char *const cases[][2] = {
        {"RUN [\"a\", \"b c\"]", "RUN|a|b c"},
        {"RUN [ -f x ] && y # z", "RUN|[ -f x ] && y # z"},
        {"RUN ['a']", "RUN|['a']"},
        {"RUN echo \\\\\nUSER u", "RUN|echo \\\\;USER|u"},
        {"RUN --mount=type=cache,target=/c --network=default make", "RUN|make"},
        {"RUN <<EOF\n# kept\n\na \\\nb\nEOF\nUSER u", "RUN|# kept\n\na \\\nb\n;USER|u"},
        {"RUN cat <<A >a && cat 3<<-'B'\n1\nA\n\t2\n\tB", "RUN|cat <<A >a && cat 3<<-'B'\n1\nA\n\t2\n\tB\n"},
        {"RUN echo \"<<A\" $((1 << 2)) <<<x\nUSER u", "RUN|echo \"<<A\" $((1 << 2)) <<<x;USER|u"},
        {"COPY --link --chown=a:b x* \"y z\" /d/", "COPY|x*|\"y z\"|/d/"},
        {"COPY [\"it's\", \"/d\"]", "COPY|it's|/d"},
        {"COPY <<a <<\"b\" c /d/\n$1\na\n$2\nb", "COPY|a$$1\n|b'$2\n|c|/d/"},
        {"ENV a=1 b=\"2 3\" c=4\\ 5 d= e=f=g", "ENV|a|1|b|\"2 3\"|c|4\\ 5|d||e|f=g"},
        {"ENV a  1 b=2", "ENV|a|1 b=2"},
        {"ARG a b=\"c d\"", "ARG|a|b=\"c d\""},
        {"WORKDIR /a b", "WORKDIR|/a b"},
        {"CMD []\nEXPOSE 80\nHEALTHCHECK --interval=1s CMD x", "CMD;EXPOSE;HEALTHCHECK"},
    };

    FOR_EACH (one, cases) {
        AUTO(free) char *text = text_printf("FROM a\n%s", (*one)[0]);

        assert_parses(text, (*one)[1]);
    }
}

TEST(flags_forms_notes_and_lines_are_kept)
{
    AUTO_RECIPE Recipe recipe = {0};
    Error err;

    assert_succeeds(dockerfile_parse(LITERAL("FROM --platform=$P a AS Build\n\nCOPY --from=b \\\n   --chmod=755 x y\n"
                                             "RUN <<E\n#!/bin/x\nE\nvolume /v\n"),
                                     &recipe, &err));
    assert_string_equal(recipe.steps[0].stage, "build");
    assert_string_equal(recipe.steps[0].platform, "$P");
    assert_string_equal(recipe.steps[1].title, "COPY --from=b --chmod=755 x y");
    assert_string_equal(recipe.steps[1].from, "b");
    assert_string_equal(recipe.steps[1].mode, "755");
    assert_int_equal(recipe.steps[1].line, 3);
    assert_int_equal(recipe.steps[2].form, FORM_PROGRAM);
    assert_int_equal(recipe.steps[3].line, 8);
    assert_contains(recipe.steps[3].note, "VOLUME is skipped");
}

TEST(what_is_wrong_or_unsupported_fails_with_its_line)
{
    static const char *const cases[][2] = {
        {"", "has no FROM"},
        {"ARG a\nRUN x", "line 2: only ARG"},
        {"# escape=x", "line 1: the escape"},
        {"# escape=`\n# ESCAPE=`", "line 2: there can be only one"},
        {"FROM a b", "line 1: FROM takes"},
        {"FROM a AS x\nFROM b AS X", "line 2: there is already"},
        {"FROM a AS 1x", "cannot name a stage"},
        {"FROM a\n\nRUNN x", "line 3: \"RUNN\" is not"},
        {"FROM a\nRUN a \\\n b\nonbuild RUN x", "line 4: ONBUILD is not supported"},
        {"FROM a\nRUN --mount=type=bind,target=/x y", "line 2: RUN --mount=type=bind,target=/x is not supported"},
        {"FROM a\nRUN --mount=type=secret,id=x y", "network policy"},
        {"FROM a\nRUN --network=none y", "--network=none is not supported"},
        {"FROM a\nRUN", "RUN needs an argument"},
        {"FROM a\nRUN []", "RUN needs a command"},
        {"FROM a\nRUN [1]", "only strings"},
        {"FROM a\nRUN <<E\nx\n E", "line 2: no line \"E\" ends"},
        {"FROM a\nRUN caf\xef\xbf\xbd", "line 2: this is not UTF-8"},
        {"FROM a\nCOPY x", "needs a source and a destination"},
        {"FROM a\nCOPY x <<E\nE", "cannot be the destination"},
        {"FROM a\nCOPY --from x y z", "--from=VALUE"},
        {"FROM a\nADD --from=x y z", "ADD --from=x is not supported"},
        {"FROM a\nADD https://example.test/x /", "ADD of a URL"},
        {"FROM a\nENV a", "ENV takes"},
        {"FROM a\nENV a=1 b", "\"b\" is not of the form"},
        {"FROM a\nENV a=\"1", "a closing \" is missing"},
        {"FROM a\nWORKDIR ${a", "lacks its }"},
        {"FROM a\nSHELL bash -c", "SHELL takes a list"},
    };
    AUTO_RECIPE Recipe wide = {0};
    Error err;

    FOR_EACH (one, cases) {
        AUTO_RECIPE Recipe recipe = {0};

        assert_fails(dockerfile_parse(bytes_of_text((*one)[0]), &recipe, &err), ERROR_INVALID);
        assert_contains(err.message, (*one)[1]);
    }
    assert_fails(dockerfile_parse(LITERAL("\xff\xfe"
                                          "F\0R\0"),
                                  &wide, &err),
                 ERROR_INVALID);
    assert_contains(err.message, "save it as UTF-8");
}

TEST(words_expand_as_docker_says)
{
    static const char *const cases[][2] = {
        {"$a ${a}_ $a_ $no. $ $(x)", "b b_  . $ $(x)"},
        {"\\$a '$a' \"$a\" \"\\$a \\x \\\" '\" a\\ b", "$a $a b $a \\x \" ' a b"},
        {"${a:-x} ${no:-$a} ${empty:-x} ${empty-x}.", "b b x ."},
        {"${a:+x} ${no+x}. ${empty:+x}. ${empty+x}", "x . . x"},
        {"${no:-${no:-\"}\"}} ${a:?}", "} b"},
        {"${s#f*b} ${s##f*b} ${s%b*} ${s%%b*} ${s#x}", "arbaz az foobar foo foobarbaz"},
        {"${s/ba/fo} ${s//ba/fo} ${s/?\\*/x}", "fooforbaz fooforfoz foobarbaz"},
        {"$quoted", "'$a'"},
    };
    AUTO(json_decref)
    json_t *variables = json_of("{\"a\": \"b\", \"empty\": \"\", \"s\": \"foobarbaz\", \"quoted\": \"'$a'\"}");
    Error err;

    FOR_EACH (one, cases) {
        AUTO(free) char *word = expand_word((*one)[0], variables, 0, &err);
        AUTO(free) char *quoted = expand_quote((*one)[0], false), *back = expand_word(quoted, variables, 0, &err);

        assert_string_equal(word ? word : err.message, (*one)[1]);
        assert_string_equal(back, (*one)[0]);
    }

    AUTO(free) char *windows = expand_word("c:\\$a`$a", variables, '`', &err);
    AUTO(free) char *document = expand_document("it's \"$a\" \\$a \\n\n", variables, &err);

    assert_string_equal(windows, "c:\\b$a");
    assert_string_equal(document, "it's \"b\" $a \\n\n");
    assert_null(expand_word("${no:?say so}", variables, 0, &err));
    assert_contains(err.message, "no: say so");
    assert_succeeds(expand_check("${no:?}", 0, &err));
    assert_fails(expand_check("${a:1}", 0, &err), ERROR_INVALID);
}

/* Applies the steps after the one FROM to an image with that config. */
static int evaluate(const char *text, const char *config, Scope *global, Scope *stage, Error *err)
{
    AUTO_RECIPE Recipe recipe = {0};
    AUTO(json_decref) json_t *given = json_of("{\"given\": \"G\"}"), *image = json_of(config);

    if (dockerfile_parse(bytes_of_text(text), &recipe, err) < 0)
        return -1;
    *global = scope_global(&recipe, given, "amd64");
    for (const Step *step = recipe.steps; step < recipe.steps + recipe.count; step++) {
        if (step->kind == STEP_FROM)
            *stage = scope_of_image(global, image);
        if (scope_apply(stage->config ? stage : global, step, err) < 0)
            return -1;
    }
    return 0;
}

TEST(arguments_have_their_scope_and_stay_out_of_the_config)
{
    AUTO_SCOPE Scope global = {0}, stage = {0};
    Error err;

    assert_succeeds(
        evaluate("ARG outer=O hidden=H\nFROM a\nARG outer given=no TARGETARCH unset shadowed=no\n"
                 "ENV a=1 all=$outer$given$hidden$TARGETARCH${unset-U}$shadowed\nENV a=2 b=$a PATH=/x:$PATH\n"
                 "WORKDIR b/\nWORKDIR ../c$a\nUSER $given:g",
                 "{\"env\": {\"shadowed\": \"S\", \"PATH\": \"/p\"}, \"workdir\": \"/w\"}", &global, &stage, &err));
    assert_json(stage.config, "{\"env\": {\"shadowed\": \"S\", \"PATH\": \"/x:/p\", \"a\": \"2\", \"b\": \"1\","
                              "\"all\": \"OGamd64US\"}, \"workdir\": \"/w/c2\", \"user\": \"G:g\"}");

    AUTO(free) char *here = scope_path(&stage, &(Step){0}, ".");
    AUTO(free) char *file = scope_path(&stage, &(Step){0}, "../f");
    AUTO(free) char *root = scope_path(&stage, &(Step){0}, "/");

    assert_string_equal(here, "/w/c2/");
    assert_string_equal(file, "/w/f");
    assert_string_equal(root, "/");
}

TEST(only_the_recipes_own_command_starts)
{
    static const char *const cases[][2] = {
        {"RUN x", "[]"},
        {"CMD [\"mine\"]", "[\"entry\", \"mine\"]"},
        {"ENTRYPOINT [\"mine\"]", "[\"mine\"]"},
        {"CMD [\"c\"]\nENTRYPOINT [\"e\"]", "[\"e\", \"c\"]"},
        {"ENTRYPOINT [\"\"]\nSHELL [\"bash\", \"-c\"]\nCMD a $b", "[\"bash\", \"-c\", \"a $b\"]"},
        {"ENTRYPOINT []", "[]"},
    };
    Error err;

    FOR_EACH (one, cases) {
        AUTO(free) char *text = text_printf("FROM a\n%s", (*one)[0]);
        AUTO_SCOPE Scope global = {0}, stage = {0};

        assert_succeeds(evaluate(text, "{\"entrypoint\": [\"entry\"], \"cmd\": [\"old\"]}", &global, &stage, &err));

        AUTO(json_decref) json_t *command = scope_start_command(&stage), *none = json_array();

        assert_json(command ? command : none, (*one)[1]);
    }
}

TEST(variables_cannot_grow_without_bound)
{
    AUTO_BUFFER Buffer text = {0};
    AUTO_SCOPE Scope global = {0}, stage = {0};
    Error err;

    buffer_append_text(&text, "FROM a\nENV a=x\n");
    for (int i = 0; i < 64; i++)
        buffer_append_text(&text, "ENV a=$a$a\n");
    assert_fails(evaluate(buffer_text(&text), "{}", &global, &stage, &err), ERROR_INVALID);
    assert_contains(err.message, "more than");
}

TEST(no_dockerfile_takes_unbounded_work)
{
    static const char *const cases[][3] = {
        {"COPY", " x", "at most 1024 words"},
        {"RUN", " << x", "ends the here-document"},
        {"ENV a=", "x", "too long to expand"},
    };
    Error err;

    FOR_EACH (one, cases) {
        AUTO_BUFFER Buffer text = {0};
        AUTO_SCOPE Scope global = {0}, stage = {0};

        buffer_printf(&text, "FROM a\n%s", (*one)[0]);
        for (int i = 0; i < 4000; i++)
            buffer_append_text(&text, (*one)[1]);
        buffer_append_text(&text, "\nENV b=${a//*y/z}");
        assert_fails(evaluate(buffer_text(&text), "{}", &global, &stage, &err), ERROR_INVALID);
        assert_contains(err.message, (*one)[2]);
    }
}

TEST(dockerignore_follows_its_last_matching_rule)
{
    static const char *const ignored[] = {"a/temp.txt", "a/temp/x",         "tempa",     "x.go",    "a/b/x.go",
                                          "b.md",       "README-secret.md", "build/out", "a/b.pyc", "logs/a/b"};
    static const char *const kept[] = {"temp.txt",     "a/b/temp", "tempab", "README.md", "a/b.md",
                                       "build/keep/x", "# note",   "logs",   "a/build"};
    AUTO_IGNORE Ignore ignore = {0};

    ignore_parse(&ignore, "\xef\xbb\xbf# note\r\n*/temp*\r\n temp? \n**/*.go\n*.md\n!README*.md\nREADME-secret.md\n\n"
                          "/./build/\n! build/keep\n**.pyc\nlogs/**\n.");
    FOR_EACH (path, ignored) {
        if (!ignore_matches(&ignore, *path))
            fail_msg("%s is kept", *path);
    }
    FOR_EACH (path, kept) {
        if (ignore_matches(&ignore, *path))
            fail_msg("%s is ignored", *path);
    }
    assert_true(ignore_may_keep_below(&ignore, "build"));
    assert_false(ignore_may_keep_below(&ignore, "build/out"));
}

TEST(no_path_leads_above_the_root)
{
    static const char *const cases[][2] = {
        {"/a//b/./", "a/b"}, {"../../a/../b", "b"}, {".", ""}, {"..a/...", "..a/..."}};

    FOR_EACH (one, cases) {
        AUTO(free) char *tidy = tidy_path((*one)[0]);

        assert_string_equal(tidy, (*one)[1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_as_people_save_them_give_the_same_steps),
        cmocka_unit_test(each_instruction_has_its_words),
        cmocka_unit_test(flags_forms_notes_and_lines_are_kept),
        cmocka_unit_test(what_is_wrong_or_unsupported_fails_with_its_line),
        cmocka_unit_test(words_expand_as_docker_says),
        cmocka_unit_test(arguments_have_their_scope_and_stay_out_of_the_config),
        cmocka_unit_test(only_the_recipes_own_command_starts),
        cmocka_unit_test(variables_cannot_grow_without_bound),
        cmocka_unit_test(no_dockerfile_takes_unbounded_work),
        cmocka_unit_test(dockerignore_follows_its_last_matching_rule),
        cmocka_unit_test(no_path_leads_above_the_root),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
