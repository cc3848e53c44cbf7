"""Keys in files, as editors and shells save them."""

import pytest

from marram.daemon.backups.keys import KEY_BYTES, read_key
from marram.daemon.errors import UserError

KEY = bytes(range(KEY_BYTES))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_key_is_the_same_in_any_encoding(tmp_path, encoding):
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    (file := tmp_path / "key").write_bytes(f"{mark} {KEY.hex()}\r\n".encode(encoding))
    assert read_key(file) == KEY


@pytest.mark.parametrize("content", [b"", KEY, KEY.hex()[2:].encode(), b"\xff\xfe\x00"])
def test_anything_else_is_refused_by_the_files_name(tmp_path, content):
    (file := tmp_path / "key").write_bytes(content)
    with pytest.raises(UserError, match=f"{file} is not a backup's key"):
        read_key(file)
