"""Stands in for etcd's tools, under the host's own reconcilers. The snapshots' files are real."""

import json

from marram.host.cluster_snapshots import cluster_snapshot_reconcilers
from marram.host.site import Site


class FakeEtcd:
    """`data` is what every member holds."""

    def __init__(self, site):
        self.site = site
        self.data = {"revision": 7, "volume_ids": []}
        self.unpacked = {}
        self.faults = {}

    async def save(self, job, member_id, target, *, running):
        self._fail("save")
        target.write_text(json.dumps(self.data))
        return self.data["revision"], self.data["volume_ids"]

    async def unpack(self, job, member_id, source, bump):
        data = json.loads(source.read_text())
        self.unpacked[job] = data | {"revision": data["revision"] + bump}
        self._fail("unpack")

    async def replace(self, job, member_id):
        self.data = self.unpacked.pop(job, self.data)

    async def clear(self, job, member_id):
        self.unpacked.pop(job, None)

    def _fail(self, call):
        if call in self.faults:
            raise OSError(self.faults[call])


def run_etcd(cloud, folder):
    etcd = FakeEtcd(Site(folder, cache=None))
    cloud.start(cluster_snapshot_reconcilers(cloud.database, etcd.site, etcd))
    return etcd
