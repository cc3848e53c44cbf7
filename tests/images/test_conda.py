import hashlib
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from marram.images import conda
from marram.images.errors import ImageError
from marram.images.recipes import PLATFORM, Package

ARCHIVE = "tool-1.0-0.tar.bz2"


@pytest.fixture
def digest(tmp_path, monkeypatch):
    """Serves a channel of one package on loopback, and gives that package's SHA-256."""
    source = tmp_path / "source"
    source.mkdir()
    (source / "libtool.so.1.0").write_text("library")
    (source / "libtool.so.1").symlink_to("libtool.so.1.0")
    (source / "unwanted").touch()
    archive = tmp_path / "channel" / PLATFORM / ARCHIVE
    archive.parent.mkdir(parents=True)
    with tarfile.open(archive, "w:bz2") as tar:
        tar.add(source, "lib")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(conda, "CHANNEL", f"http://127.0.0.1:{server.server_port}/channel")
        yield hashlib.sha256(archive.read_bytes()).hexdigest()
        server.shutdown()


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


def test_only_the_named_files_are_kept(digest, root):
    conda.fetch(root, {Package(ARCHIVE, digest, ("lib/libtool.so.1",)): "opt"})
    assert sorted(root.rglob("*")) == [root / "opt", root / "opt/libtool.so.1"]
    assert (root / "opt/libtool.so.1").read_text() == "library"


def test_a_package_with_another_hash_is_refused(digest, root):
    with pytest.raises(ImageError, match=f"{ARCHIVE}.*{digest}"):
        conda.fetch(root, {Package(ARCHIVE, "0" * 64, ("lib/libtool.so.1",)): "opt"})
    assert not list(root.iterdir())


def test_a_missing_package_is_named(digest, root):
    with pytest.raises(ImageError, match=r"Could not fetch gone-1-0\.conda.*404"):
        conda.fetch(root, {Package("gone-1-0.conda", digest, ()): "opt"})


def test_the_library_folder_is_replaced_in_place(tmp_path):
    program, placeholder = tmp_path / "program", b"/home/conda/" + b"x" * 20
    program.write_bytes(b"ELF\0" + placeholder + b"\0rest")
    with pytest.raises(ImageError, match="must be short"):
        conda.set_library_folder(program, tmp_path / ("y" * 40))
    conda.set_library_folder(program, Path("/cache/lib"))
    assert program.read_bytes() == b"ELF\0/cache/lib\0" + placeholder[11:] + b"\0rest"
