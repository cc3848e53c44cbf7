"""What an older Marram stored opens whole, and what a newer one stored is refused untouched.

`format_1_store.sql` is the store of a real installation of format 1: a cluster, a node, add-ons,
a volume and a load balancer. Its secret records were encrypted again, under a key of zeroes.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from marram.cloud.ec2.records import Instance
from marram.cloud.eks.records import Cluster, ClusterKeys
from marram.daemon.errors import UserError
from marram.daemon.home import Home
from marram.daemon.records import open_records, read_records
from marram.store.interface import StoreError
from marram.store.sqlite import FORMAT_VERSION


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    home.state.mkdir()
    home.store_key.write_bytes(bytes(32))
    with closing(sqlite3.connect(home.store)) as db:
        db.executescript(Path(__file__).with_name("format_1_store.sql").read_text())
    return home


def query(path, *statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(*statement).fetchall()


def entries(path):
    return query(path, "SELECT * FROM entries ORDER BY key")


async def test_a_store_of_format_1_is_migrated_and_opens_whole(home):
    before = entries(home.store)
    async with open_records(home) as database:
        stored = {key.removeprefix("records/") for key, *_ in before if key.startswith("records/")}
        assert {*database.keys()} == stored
        (cluster,) = database.read().all(Cluster)
        assert (cluster.name, cluster.version) == ("old", "1.34")
        assert "PRIVATE KEY" in database.read().require(ClusterKeys, cluster.id).ca_key
    assert query(home.store, "PRAGMA user_version") == [(FORMAT_VERSION,)]
    assert entries(home.store) == entries(home.state / "store.format-1.db") == before


@pytest.mark.parametrize(
    ("kind", "change", "cause"),
    [
        ("instance", {"gpus": 1}, "has the field gpus, which only a newer Marram"),
        ("instance", {"root_volume": {"zone": "a"}}, "the field root_volume.zone, which only"),
        ("instance", {"desired": "asleep"}, "a value that only a newer Marram knows.*asleep"),
        ("satellite", {}, "a kind that only a newer Marram"),
    ],
)
async def test_a_newer_marrams_record_is_refused(home, kind, change, cause):
    (instance,) = (await read_records(home)).all(Instance)
    ((value,),) = query(
        home.store, "SELECT value FROM entries WHERE key = ?", [f"records/{instance.key}"]
    )
    newer = f"records/{kind}/{instance.id}", json.dumps(json.loads(value) | change).encode()
    query(home.store, "REPLACE INTO entries VALUES (?, ?, 1)", newer)
    before = entries(home.store)
    with pytest.raises(UserError, match=cause):
        await read_records(home)
    with pytest.raises(StoreError, match=cause):
        async with open_records(home):
            pass
    assert entries(home.store) == before
