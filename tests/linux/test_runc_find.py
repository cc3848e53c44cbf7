import pytest

from marram.linux.commands import CommandFailed
from marram.linux.runc import Runc


def failing_runc(folder, first):
    (folder / "state/box").mkdir(parents=True)
    (folder / "state/box/state.json").write_text("{}")
    program = folder / "runc"
    program.write_text(f"#!/bin/sh\n{first}\necho 'it went wrong' >&2; exit 1\n")
    program.chmod(0o755)
    return Runc(program, folder / "state", "scope")


def test_a_sandbox_that_is_deleted_while_it_is_looked_for_is_not_found(tmp_path):
    assert failing_runc(tmp_path, first='rm -r "$2/box"').find("box") is None


def test_any_other_failure_of_the_look_is_raised(tmp_path):
    with pytest.raises(CommandFailed, match="it went wrong"):
        failing_runc(tmp_path, first=":").find("box")
