import shutil
from datetime import UTC, datetime

import pytest

from marram.blobs.archive import milliseconds
from marram.host import log_files
from marram.host.log_files import Cursor, read_on, timestamps


class Log:
    def __init__(self, path):
        self.path, self.cursor = path, Cursor()

    def write(self, text):
        with self.path.open("a") as file:
            file.write(text)

    def new_lines(self):
        reading = read_on(self.path, self.cursor)
        self.cursor = reading.cursor
        return reading.lines + (self.new_lines() if reading.more else [])


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "audit.log")


def copy_and_truncate(path):
    shutil.copyfile(path, path.with_suffix(".log.1"))
    path.write_text("")


def test_only_whole_lines_are_read_and_each_once(log):
    assert log.new_lines() == []
    log.write("one\ntw")
    assert log.new_lines() == ["one"]
    assert log.new_lines() == []
    log.write("o\n")
    assert log.new_lines() == ["two"]


@pytest.mark.parametrize(
    "rotate", [copy_and_truncate, lambda path: path.rename(path.with_name("audit-2030.log"))]
)
def test_no_line_is_lost_to_rotation(log, rotate):
    log.write("one\n")
    assert log.new_lines() == ["one"]
    log.write("two\n")
    rotate(log.path)
    assert log.new_lines() == ["two"]
    assert log.new_lines() == []
    log.write("three\nfour\n")
    assert log.new_lines() == ["three", "four"]


def test_a_truncated_file_is_read_from_its_start_although_it_has_grown_again(log):
    log.write("one\n")
    log.new_lines()
    log.path.write_text("two\nthree\n")
    assert log.new_lines() == ["two", "three"]


def test_a_line_that_is_too_long_is_cut(log, monkeypatch):
    monkeypatch.setattr(log_files, "CHUNK_BYTES", 8)
    log.write("one\n" + "x" * 30 + "\ntwo\n")
    assert log.new_lines() == ["one", "x" * 8, "two"]


def test_a_link_is_not_followed(log, tmp_path):
    (tmp_path / "private").write_text("secret\n")
    log.path.symlink_to("private")
    with pytest.raises(OSError, match="symbolic"):
        log.new_lines()


def test_lines_keep_their_own_times_but_never_go_back_or_ahead():
    now = datetime(2031, 1, 1, 0, 0, 30, tzinfo=UTC)
    lines = {
        "before the first time": -31_000,
        "I1231 23:59:59.000000       7 server.go:1] last year": -31_000,
        "    its second line": -31_000,
        '{"kind":"Event","stageTimestamp":"2031-01-01T00:00:10.250000Z"}': -19_750,
        'time="2031-01-01T00:00:10Z" level="info"': -19_750,
        "E0101 00:09:00.000000       7 server.go:1] ahead": 0,
    }
    times = timestamps(list(lines), 0, now)
    assert [time - milliseconds(now) for time in times] == list(lines.values())
