"""What holds for every command: help, `--json`, tables and completion."""

import inspect
import json
import shlex
import subprocess
import sys

import pytest

from marram.cli.commands import COMMANDS
from marram.cli.parser import parser


def leaves(app, path=()):
    for name in (name for name in app if not name.startswith("-")):
        if app[name].default_command:
            yield " ".join([*path, name]), app[name]
        yield from leaves(app[name], (*path, name))


TREE = dict(leaves(parser()))
LISTINGS = [
    name
    for name, app in TREE.items()
    if name.endswith(" list") or app.help.startswith(("List ", "Show ", "Check ", "Find "))
]
# These need something to look at, so their JSON is tested beside the rest of them.
OF_SOMETHING = {"explain", "cluster snapshot list", "platform check", "platform install"}


def test_every_listing_takes_json():
    assert {"status", "doctor", "account quotas", "host list", *OF_SOMETHING} < set(LISTINGS)
    for name in LISTINGS:
        assert "json" in inspect.signature(TREE[name].default_command).parameters, name


def test_every_listing_prints_json_alone_or_else_plain_text(marram, cloud):
    for name in set(LISTINGS) - OF_SOMETHING:
        as_json, as_text = marram(*name.split(), "--json"), marram(*name.split())
        assert (as_json.err, as_text.err) == ("", ""), name
        items, lines = json.loads(as_json.out), as_text.out.splitlines()
        assert all(line.isprintable() for line in lines), name
        if name not in ("status", "doctor"):
            assert (lines[0].isupper(), len(lines)) == (True, 1 + len(items)), name


def test_every_command_and_option_has_help():
    for name, app in TREE.items():
        assert app.help, name
        for argument in app.assemble_argument_collection(parse_docstring=True):
            assert argument.parameter.help or not argument.show, (name, argument.name)


def test_help_names_every_command_and_imports_no_library(marram):
    script = (
        "import sys; before = set(sys.modules)\n"
        "from marram.cli.main import main; main()\n"
        "print(*set(sys.modules) - before, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True)
    listed = [line.split()[0] for line in done.stdout.splitlines() if line.startswith("  ")]
    assert listed == list(COMMANDS)
    assert max(map(len, done.stdout.splitlines())) <= 80
    imported = {
        name for name in done.stderr.split() if name.split(".")[0] not in sys.stdlib_module_names
    }
    assert imported == {
        *("marram", "marram.cli", "marram.cli.main", "marram.cli.commands"),
        *("marram.errors", "marram.daemon", "marram.daemon.errors"),
        *("marram.images", "marram.images.errors", "marram.images.releases"),
    }
    assert marram().out == marram("-h").out == done.stdout


@pytest.mark.parametrize(
    ("command", "cause", "help"),
    [
        ("clustr", 'Did you mean "cluster"?', "marram"),
        ("host list --jsn", "Did you mean --json?", "marram host list"),
    ],
)
def test_a_misuse_is_two_plain_lines(marram, command, cause, help):
    outcome = marram(*command.split())
    first, second = outcome.err.splitlines()
    assert (outcome.code, outcome.out, second) == (2, "", f"See `{help} --help`.")
    assert cause in first


def test_bash_completes_commands_options_and_choices(marram, tmp_path):
    (tmp_path / "completion").write_text(marram("completion", "bash").out)

    def offered(line):
        words = line.split(" ")
        script = f"""
            source completion
            COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
            $(complete -p marram | grep -oP '(?<=-F )\\S+')
            echo "${{COMPREPLY[@]}}"
        """
        return subprocess.check_output(["bash", "-c", script], cwd=tmp_path, text=True).split()

    assert set(COMMANDS) <= set(offered("marram "))
    assert offered("marram cluster cr") == ["create"]
    assert offered("marram cluster snapshot list demo --j") == ["--json"]
    assert offered("marram completion z") == ["zsh"]
    assert offered("marram image load compl") == ["completion"]


@pytest.mark.parametrize(
    ("shell", "hook"), [("zsh", "compdef _cyclopts_marram marram"), ("fish", "complete -c marram")]
)
def test_other_shells_get_a_script(marram, shell, hook):
    script = marram("completion", shell).out
    assert hook in script
    assert "set-quota" in script
