import pytest

from marram.linux.hosts_file import own_entries, write_block


@pytest.mark.parametrize("original", [b"", b"127.0.0.1 localhost\r\n# caf\xe9\n"])
def test_blocks_come_and_go_in_place_and_leave_the_rest_alone(tmp_path, original):
    path = tmp_path / "hosts"
    path.write_bytes(original)
    inode = path.stat().st_ino
    write_block("marram-a", {"old.test": "192.0.2.1"}, path)
    write_block("marram-b", {"other.test": "192.0.2.2"}, path)
    write_block("marram-a", {"new.test": "192.0.2.3"}, path)
    entries = [line for line in path.read_bytes().splitlines() if line.endswith(b".test")]
    assert sorted(entries) == [b"192.0.2.2 other.test", b"192.0.2.3 new.test"]
    assert ".test" not in own_entries(path)
    write_block("marram-b", {}, path)
    write_block("marram-a", {}, path)
    assert (path.read_bytes(), path.stat().st_ino) == (original, inode)


def test_a_last_line_with_no_newline_stays_whole(tmp_path):
    path = tmp_path / "hosts"
    path.write_text("127.0.0.1 localhost")
    write_block("marram-a", {"a.test": "192.0.2.1"}, path)
    assert path.read_text().splitlines()[0] == "127.0.0.1 localhost"


def test_a_block_that_lost_its_end_takes_none_of_the_users_lines(tmp_path):
    path = tmp_path / "hosts"
    edited = "# BEGIN marram-a\n192.0.2.9 mine.test\n"
    path.write_text(edited)
    write_block("marram-a", {"a.test": "192.0.2.1"}, path)
    write_block("marram-a", {}, path)
    assert path.read_text() == edited
