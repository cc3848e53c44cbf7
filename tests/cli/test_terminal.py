import re
import sys
import threading

import pytest

from marram.cli import terminal
from marram.cli.terminal import Progress, print_listing, working


def two_steps():
    with pytest.raises(KeyboardInterrupt), Progress() as progress:
        progress.step("Loading [red]a:smile:1")
        progress.note("It waits.")
        progress.step("Starting")
        raise KeyboardInterrupt


@pytest.mark.parametrize(("is_terminal", "term"), [(False, "xterm"), (True, "dumb")])
def test_progress_in_a_log_is_plain_lines(capsys, monkeypatch, is_terminal, term):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", term)
    monkeypatch.setenv("FORCE_COLOR", "1")
    two_steps()
    out, err = capsys.readouterr()
    assert out == ""
    assert re.sub(r"\d+\.\d", "N", err).splitlines() == [
        "  Loading [red]a:smile:1 ...",
        "    It waits.",
        "    done in N s",
        "  Starting ...",
        "    stopped in N s",
    ]


def test_progress_on_a_terminal_leaves_a_line_for_each_step_and_the_cursor(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    two_steps()
    err = capsys.readouterr().err
    assert "  Loading [red]a:smile:1: done in " in err
    assert "  Starting: stopped in " in err
    assert err.index("\x1b[?25l") < err.rindex("\x1b[?25h")


def test_a_log_hears_only_of_work_that_is_long(monkeypatch):
    lines, told = [], threading.Event()
    monkeypatch.setattr(terminal, "tell", lambda text: (lines.append(text), told.set()))
    with working("Short"):
        pass
    monkeypatch.setattr(terminal, "QUIET_SECONDS", 0)
    with working("Long"):
        told.wait()
    assert lines == ["  Long ..."]


def test_a_note_cannot_steer_the_terminal(capsys):
    Progress().note("Kept a\x1b[2J\nb")
    assert capsys.readouterr().err.splitlines() == [r"    Kept a\x1b[2J", "    b"]


def test_a_listing_keeps_other_peoples_text_in_its_cell(capsys):
    items = [{"name": "a\x1b[2J\nb", "size": 3, "note": None}]
    print_listing(items, "name twice note", json=False, cells=lambda it: {"twice": it["size"] * 2})
    assert capsys.readouterr().out.splitlines() == [
        r"NAME         TWICE  NOTE",
        r"a\x1b[2J\nb  6      -",
    ]
