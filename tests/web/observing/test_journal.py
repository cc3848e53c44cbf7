import errno
import os

from marram.web.observing import journal as module
from marram.web.observing.journal import Journal


def lines(journal):
    return b"".join(reversed(list(journal.contents()))).split()


def write(journal, *items):
    for item in items:
        journal.add(item)
    return journal.flush()


def test_it_keeps_the_newest_lines_within_its_size(tmp_path):
    journal, every = Journal(tmp_path / "a/b/log.jsonl", 800), [b"%09d" % n for n in range(500)]
    assert write(journal, *every)
    assert sum(file.stat().st_size for file in (tmp_path / "a/b").iterdir()) == 800
    assert lines(journal) == every[-80:]
    assert (tmp_path / "a/b/log.jsonl").stat().st_mode & 0o777 == 0o600


def test_a_rotation_that_a_crash_cut_short_costs_no_second_file(tmp_path):
    journal, every = Journal(tmp_path / "log.jsonl", 80), [b"%09d" % n for n in range(9)]
    write(journal, *every[:8])
    (tmp_path / "log.6.jsonl").replace(tmp_path / "log.7.jsonl")
    write(Journal(tmp_path / "log.jsonl", 80), every[8])
    assert lines(journal) == every[1:]


def test_a_line_that_a_crash_tore_does_not_spoil_the_next(tmp_path):
    (tmp_path / "log.jsonl").write_bytes(b"whole\ntor")
    write(Journal(tmp_path / "log.jsonl", 800), b"next")
    assert (tmp_path / "log.jsonl").read_bytes() == b"whole\nnext\n"


def test_lines_wait_for_a_full_disk_up_to_a_limit_and_none_is_left_in_part(tmp_path, monkeypatch):
    journal, real = Journal(tmp_path / "log.jsonl", 800), os.write
    write(journal, b"one")

    def full(file, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as disk:
        disk.setattr(module, "MAX_HELD_BYTES", 10)
        disk.setattr(os, "write", lambda file, data: real(file, data[:2]))
        assert not write(journal, b"two")
        disk.setattr(os, "write", full)
        assert not write(journal, b"three", b"four")
    assert (tmp_path / "log.jsonl").read_bytes() == b"one\n"
    assert write(journal, b"five")
    assert (lines(journal), journal.lost) == ([b"one", b"two", b"three", b"five"], 1)


def test_a_disk_that_takes_some_of_the_lines_is_not_given_those_again(tmp_path, monkeypatch):
    journal, real = Journal(tmp_path / "log.jsonl", 800), os.write
    with monkeypatch.context() as disk:
        disk.setattr(os, "write", lambda file, data: real(file, data[:6]))
        assert not write(journal, b"one", b"two", b"three")
    assert (tmp_path / "log.jsonl").read_bytes() == b"one\n"
    assert journal.flush()
    assert (tmp_path / "log.jsonl").read_bytes() == b"one\ntwo\nthree\n"


def test_a_burst_rotates_as_it_goes_and_the_next_finds_the_file_by_its_name(tmp_path):
    journal, every = Journal(tmp_path / "log.jsonl", 160), [b"%09d" % n for n in range(5)]
    for line in every:
        journal.add(line)
        assert journal.write()
    journal.close()
    assert lines(journal) == every
    (tmp_path / "log.jsonl").rename(tmp_path / "moved")
    write(journal, b"next")
    assert (tmp_path / "log.jsonl").read_bytes() == b"next\n"
