"""The target's part of a move, up to where it would start a sandbox."""

from marram.cloud.ec2.volume_links import VolumeExport, VolumeMove
from marram.host.site import Site
from marram.host.volume_moves import Arrivals, arriving_file
from marram.images.cache import Cache
from marram.images.nbd import NBD_NOT_CACHED

ID = "vol-1"


def test_a_target_without_the_nbd_programs_gives_that_as_the_cause(cloud, tmp_path, monkeypatch):
    def arrange(tx):
        tx.put(VolumeMove(id=ID, host_id="there", target_id="here", ticket="t", stored_bytes=0))
        server = {"address": "192.0.2.1", "port": 1, "tls_key": "", "listening": True}
        tx.put(VolumeExport(id=ID, host_id="there", ticket="t", size=1 << 30, **server))

    cloud.transact(arrange)
    site = Site(tmp_path, Cache(tmp_path / "empty cache"), "here")
    monkeypatch.setattr(Site, "runc", tmp_path / "runc")

    cloud.call(Arrivals(cloud.database, site).fetch(ID))
    assert cloud.database.read().require(VolumeMove, ID).problem == NBD_NOT_CACHED
    assert not arriving_file(site, ID).exists()
