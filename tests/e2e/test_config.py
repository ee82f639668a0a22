"""The configuration file, the manual page and completion. None of this needs a server."""

import os
import re
import subprocess

import pytest

from support.server import clean_environment


@pytest.fixture
def berth(program, tmp_path):
    """Runs it with that text as its file. The data directory is never set up, and its error says which one it is."""

    def run(text, *words, **variables):
        (tmp_path / "berth.conf").write_bytes(text if isinstance(text, bytes) else text.encode())
        environment = clean_environment(BERTH_CONFIG=str(tmp_path / "berth.conf"), **variables)
        done = subprocess.run([program, *words], env=environment, capture_output=True, text=True, cwd="/")
        assert done.returncode != 0, done
        return done.stderr

    return run


@pytest.mark.parametrize(
    "text",
    [
        "data-dir = /no/my data\n",
        "data-dir=/no/my data",
        "\ufeff# saved on Windows\r\n\r\ndata-dir = /no/my data\r\n",
        " \tdata-dir\t=  /no/my data  # the usual place\n",
        'data-dir = "/no/my data" ; quoted\n',
        "data-dir = /no/earlier\ndata-dir = '/no/my data'\n",
        "data-dir = /no/general\n[ ls ]\ndata-dir = /no/my data\n[rm]\ndata-dir = /no/another\n",
    ],
)
def test_a_file_means_the_same_however_it_was_saved(berth, text):
    assert "berth: /no/my data is not set up" in berth(text, "ls")


def test_the_command_line_wins_over_a_variable_and_that_over_the_file(berth):
    text = "data-dir = /no/file\n"
    assert "/no/variable is" in berth(text, "ls", BERTH_DATA_DIR="/no/variable")
    assert "/no/flag is" in berth(text, "ls", "--data-dir", "/no/flag", BERTH_DATA_DIR="/no/variable")


def test_a_relative_path_starts_at_the_file(berth, tmp_path):
    assert f"{tmp_path}/data is not set up" in berth("data-dir = data\n", "ls")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("requre-kvm = true", 'unknown setting "requre-kvm"; the nearest is "require-kvm"'),
        ("MAX_MEMORY = 2G", 'unknown setting "MAX_MEMORY"; the nearest is "max-memory"'),
        ("--listen = 127.0.0.1:1", 'unknown setting "--listen"; the nearest is "listen"'),
        ("cpus = 2", '"cpus" is not a setting here: put it below a line such as [run]'),
        ("listen: 127.0.0.1:1", "expected listen = HOST:PORT"),
        ('domain = "open', "a quote is not closed"),
        ("[serv]", "unknown command [serv]; the nearest is [serve]"),
        ("[serve", "expected [COMMAND]"),
    ],
)
def test_a_mistake_is_named_with_its_line_whichever_command_runs(berth, tmp_path, line, message):
    assert f"{tmp_path}/berth.conf, line 3: {message}" in berth(f"# first\ndata-dir = /no/where\n{line}\n", "ls")


def test_a_wrong_value_is_traced_to_its_line(berth, tmp_path):
    said = berth("data-dir = /no/where\nmax-disk = plenty\n", "serve")
    assert '--max-disk must be a size such as 512M or 2G, not "plenty"' in said
    assert f"max-disk is set in {tmp_path}/berth.conf, line 2" in said

    said = berth("data-dir = /no/where\negress-deny-range = 192.0.2.0/24\negress-deny-range = all\n", "serve")
    assert "line 3" in said and "line 2" not in said


def test_a_file_that_cannot_be_read_is_an_error(berth):
    assert "is not text in UTF-8" in berth("data-dir = /no/where\n".encode("utf-16"), "ls")
    assert "cannot read the settings" in berth("", "ls", "--config", "/no/such.conf")


def test_every_line_of_the_shipped_file_is_right_when_it_is_uncommented(berth, pytestconfig):
    text = re.sub(r"^#(?=\S)", "", (pytestconfig.rootpath / "deploy/berth.conf").read_text(), flags=re.MULTILINE)
    assert "\nlisten = " in text and "/no/where is not set up" in berth(text, "ls", "--data-dir=/no/where")


@pytest.mark.parametrize(
    ("words", "suggestion"),
    [(["docter"], '"doctor"'), (["snapshot", "creat"], '"snapshot create"'), (["serve", "--lisen"], "--listen")],
)
def test_a_mistyped_command_or_option_gets_the_nearest(berth, words, suggestion):
    assert f"did you mean {suggestion}?" in berth("", *words)


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, ""), done
    return done.stdout


def test_the_manual_page_has_every_command_and_option_and_no_fault_of_markup(program):
    page = output("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=400n", input=output(program, "manual"))
    sections = re.split(r"^   berth ", page, flags=re.MULTILINE)[1:]
    commands = re.findall(r"^  (\S+(?: [a-z]+)?) +[A-Z]", output(program, "--help"), flags=re.MULTILINE)
    assert len(commands) == len(sections) > 50
    for command, section in zip(commands, sections, strict=True):
        options = re.findall(
            r"^  (?:-., |    )(--\S+)", output(program, *command.split(), "--help"), flags=re.MULTILINE
        )
        assert section.startswith(command) and all(option in section for option in options)


BASH = """
source <(berth completion bash)
read -ra COMP_WORDS <<<"$1"
[[ $1 != *' ' ]] || COMP_WORDS+=('')
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
_berth
printf '%s\\n' "${COMPREPLY[@]}"
"""
# zsh completes only at a terminal. Each match is written to a file as it is offered.
ZSH = r"""
zmodload zsh/zpty
zpty inner zsh -f -i
zpty -w inner 'autoload compinit; compinit -u -D; source <(berth completion zsh)
note() { local -a found; builtin compadd -O found "$@"; print -l -- $found >>matches }
compadd() { [[ ${@[1,(i)(-|--)]} == *-[OAD]\ * ]] || note "$@"; builtin compadd "$@" }
finish() { exit }; zle -N finish; bindkey "^T" finish; print RE""ADY'
zpty -r inner seen '*READY*'
zpty -wn inner "$1"$'\t\C-t'
while zpty -r inner seen; do :; done
cat matches
"""
SHELLS = {
    "bash": ["bash", "-c", BASH, "-"],
    "zsh": ["zsh", "-fc", ZSH, "-"],
    "fish": ["fish", "-Nc", "berth completion fish | source; complete -C $argv[1] | cut -f1"],
}


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("berth do", {"doctor"}),
        ("berth snapshot ", {"create", "ls", "rm"}),
        ("berth serve --tls-", {"--tls-cert", "--tls-key", "--tls-self-signed"}),
        ("berth serve --egress-default ", {"allow", "deny"}),
        ("berth pool set base --repl", {"--replicas"}),
    ],
)
def test_completion_in_the_real_shell(program, tmp_path, shell, typed, offered):
    environment = {"PATH": f"{program.parent}:{os.environ['PATH']}", "HOME": str(tmp_path), "TERM": "xterm"}
    assert set(output(*SHELLS[shell], typed, env=environment, cwd=tmp_path, timeout=60).split()) == offered
