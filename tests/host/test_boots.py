import pytest

from marram.host import boots
from marram.host.site import Site
from marram.images.cache import Cache
from marram.linux.runc import Runc


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(boots, "BOOT_ID", tmp_path / "kernel")
    boots.BOOT_ID.write_text("first")
    for name in ("runc/i-1/state.json", "forwarding.json", "sandboxes/i-1/disk.ext4"):
        (tmp_path / "state" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "state" / name).touch()
    return Site(tmp_path / "state", Cache(tmp_path))


def test_only_a_new_boot_forgets_the_processes(site):
    def names():
        return {path.name for path in site.state.rglob("*") if path.is_file()}

    for _ in ("an older Marram's, with no note", "a restart"):
        boots.begin_boot(site)
        assert names() == {"boot-id", "state.json", "forwarding.json", "disk.ext4"}
    boots.BOOT_ID.write_text("second")
    boots.begin_boot(site)
    assert names() == {"boot-id", "disk.ext4"}
    assert not boots.is_new_boot(site)


def test_a_note_that_a_power_cut_emptied_is_a_sandbox_that_is_gone(site):
    runc = Runc(site.state / "no such program", site.state / "runc", site.scope)
    assert runc.find("i-1") is None
    runc.delete("i-1")
    assert list(runc.state.iterdir()) == []
