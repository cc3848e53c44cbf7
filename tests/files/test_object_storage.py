"""Layers, snapshots and backups in a real S3-compatible store."""

import asyncio
import random
import socket
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import msgspec
import pytest

from marram.blobs import bucket as buckets
from marram.cli.backup import backup, restore
from marram.cloud.ec2.records import Vpc
from marram.cloud.ec2.volume_records import Snapshot
from marram.cloud.ecr.contents import delete_from_bucket
from marram.cloud.ecr.records import Blob
from marram.cloud.eks.restores import REVISIONS_APART
from marram.cloud.files.object_store import object_store
from marram.daemon.errors import UserError
from marram.daemon.home import Home
from marram.daemon.object_storage import adopt_setting, location_of
from marram.daemon.records import open_records, read_records
from marram.daemon.settings import ObjectStorage
from marram.host import snapshots
from tests.support.registry import assert_refused
from tests.support.seaweed import BUCKET, SECRET, Seaweed
from tests.support.snapshot_data import assert_restores, filled_disk, restored
from tests.support.volumes import ended_snapshot, soon

LAYER = random.Random(0).randbytes(17 << 20)
LOCAL = ("blobs/registry/*", "volumes/snap-*", "cluster-snapshots/*")


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    with closing(Seaweed(tmp_path_factory.mktemp("seaweed"))) as seaweed:
        yield seaweed


@pytest.fixture
def prefix():
    return f"site/{uuid.uuid4().hex}"


@pytest.fixture
def setting(seaweed, prefix):
    def make(**changes):
        values = seaweed.setting(prefix) | changes
        return msgspec.convert(values, ObjectStorage, dec_hook=lambda kind, value: kind(value))

    return make


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(buckets, "PAUSES", (0, 0, 0))


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"https://127.0.0.1:{unused.getsockname()[1]}"


def configure(host, setting):
    host.cloud.call(adopt_setting(host.cloud.database, host.site, setting))


@contextmanager
def meanwhile(cloud, **changes):
    """As if the store had changed behind Marram's back."""
    old = cloud.read(object_store)
    location = msgspec.structs.replace(old.location, **changes)
    cloud.transact(lambda tx: tx.update(old, location=location))
    yield
    cloud.transact(lambda tx: tx.put(old))


def test_what_is_acknowledged_is_in_the_bucket_and_outlives_its_host(
    cloud, hosts, seaweed, prefix, setting
):
    a, b, _ = hosts
    configure(a, setting())
    a.registry().upload("app", LAYER).raise_for_status()
    (layer,) = seaweed.sizes(prefix)
    assert seaweed.read(layer) == LAYER
    assert seaweed.s3.head_object(Bucket=BUCKET, Key=layer)["ETag"].endswith('-3"')
    a.registry().upload("app", b"").raise_for_status()
    disk = filled_disk(a, megabytes=9)
    snapshot = disk.snapshot()
    assert snapshot["State"] == "completed"
    (key,) = (each for each in seaweed.sizes(prefix) if "snap-" in each)
    assert len(stored := seaweed.read(key)) < 10 << 20
    assert b"far in" not in stored
    soon(lambda: not any(map(a.files, LOCAL)))

    a.remove()
    assert b.registry().blob("app", LAYER).content == LAYER
    assert b.registry().blob("app", b"").status_code == 200
    assert b.registry().blob("app", LAYER, headers={"range": "bytes=-7"}).content == LAYER[-7:]
    assert_restores(b, snapshot["SnapshotId"], disk)
    b.client("ecr").delete_repository(repositoryName="app", force=True)
    b.client("ec2").delete_snapshot(SnapshotId=snapshot["SnapshotId"])
    soon(lambda: not cloud.read(lambda tx: tx.all(Blob) + tx.all(Snapshot)))
    assert seaweed.sizes(prefix) == {}


def test_what_was_stored_before_the_setting_came_or_went_still_opens(
    hosts, seaweed, prefix, setting
):
    a, b, _ = hosts
    disk, made = filled_disk(a, megabytes=1), {}
    for layer, chosen in ((b"before", None), (b"during", setting()), (b"after", None)):
        configure(a, chosen)
        a.registry().upload("app", layer).raise_for_status()
        made[layer] = disk.snapshot()["SnapshotId"]
    assert len(seaweed.sizes(prefix)) == 2
    for layer, snapshot in made.items():
        assert b.registry().blob("app", layer).content == layer
        assert_restores(b, snapshot, disk)


def test_a_cluster_comes_back_from_the_bucket(life, seaweed, prefix, setting):
    a, b, _ = life.hosts
    configure(a, setting())
    disk = life.new_volume(b, "first")
    snapshot = life.take()
    assert {key.split("/")[-2] for key in seaweed.sizes(prefix)} == {"volumes", "cluster-snapshots"}
    soon(lambda: not any(host.files(each) for host in life.hosts for each in LOCAL))
    life.write(b, disk, "second")
    life.restore(snapshot)
    assert (life.read(b, disk), life.etcd.data["revision"]) == ("first", REVISIONS_APART)
    life.site.delete_cluster()
    assert seaweed.sizes(prefix) == {}


def test_what_comes_back_changed_is_not_believed(hosts, seaweed, prefix, setting):
    a, b, _ = hosts
    configure(a, setting())
    for layer in (LAYER, b"small"):
        a.registry().upload("app", layer)
    snapshot = filled_disk(a, megabytes=1).snapshot()["SnapshotId"]
    for key in seaweed.sizes(prefix):
        content = bytearray(seaweed.read(key))
        content[len(content) // 2] ^= 1
        seaweed.write(key, bytes(content))
    with pytest.raises(httpx.TransportError):
        b.registry().blob("app", LAYER)
    assert_refused(b.registry().blob("app", b"small"), 403, "DENIED", "is damaged")
    disk = restored(b, snapshot)
    assert disk.state == "error"
    assert "The snapshot is damaged" in disk.problem


def test_a_push_mends_a_layer_that_the_bucket_has_lost(hosts, seaweed, prefix, setting):
    a, b, _ = hosts
    configure(a, setting())
    a.registry().push("app", "v1", b"layer")
    (key,) = (key for key, size in seaweed.sizes(prefix).items() if size == len(b"layer"))
    seaweed.s3.delete_object(Bucket=BUCKET, Key=key)
    assert_refused(b.registry().blob("app", b"layer"), 403, "DENIED", "Push the image again")
    seaweed.write(key, b"layer")
    assert b.registry().blob("app", b"layer").content == b"layer"
    seaweed.s3.delete_object(Bucket=BUCKET, Key=key)
    b.registry().push("app", "v1", b"layer")
    assert a.registry().blob("app", b"layer").content == b"layer"


def test_nothing_is_acknowledged_while_the_store_is_away(
    cloud, hosts, setting, closed_port, monkeypatch
):
    monkeypatch.setattr(snapshots, "BUCKET_RETRY_SECONDS", 0.05)
    a, _, _ = hosts
    configure(a, setting())
    ec2, disk = a.client("ec2"), filled_disk(a, megabytes=1)
    with meanwhile(cloud, endpoint=closed_port):
        assert_refused(a.registry().upload("app", b"new"), 503, "UNAVAILABLE", "cannot be reached")
        assert a.registry().blob("app", b"new", "HEAD").status_code == 404
        id = ec2.create_snapshot(VolumeId=disk.id)["SnapshotId"]

        def described():
            return ec2.describe_snapshots(SnapshotIds=[id])["Snapshots"][0]

        soon(lambda: "cannot be reached" in described().get("StateMessage", ""))
        assert described()["State"] == "pending"
        assert disk.modify(Size=65)["ModificationState"] == "completed"
    assert ended_snapshot(ec2, id)["State"] == "completed"
    assert_restores(a, id, disk)

    with meanwhile(cloud, secret_access_key="revoked"):
        assert_refused(a.registry().upload("app", b"new"), 403, "DENIED", "SignatureDoesNotMatch")
        assert "SignatureDoesNotMatch" in disk.snapshot()["StateMessage"]


def test_a_wrong_setting_is_refused_with_its_cause_and_changes_nothing(
    cloud, hosts, setting, closed_port, tmp_path
):
    a, _, _ = hosts
    (tmp_path / "secret").write_text(SECRET + "\n")
    configure(a, setting(secret_access_key=None, secret_access_key_file=str(tmp_path / "secret")))
    a.registry().upload("app", b"layer")
    before = cloud.read(object_store)
    assert SECRET not in repr(before) + repr(setting())
    for cause, changes in {
        "SignatureDoesNotMatch.* secret_access_key": {"secret_access_key": SECRET + "x"},
        "InvalidAccessKeyId": {"access_key_id": "stranger"},
        "NoSuchBucket": {"bucket": "missing"},
        "cannot be reached": {"endpoint": closed_port},
        "CERTIFICATE_VERIFY_FAILED": {"ca": None},
        "holds no certificate": {"ca": str(tmp_path / "secret")},
        "No such file": {"ca": str(tmp_path / "missing")},
        "not implement.* s3": {
            "endpoint": cloud.endpoint,
            "ca": str(cloud.ca_bundle),
        },
        "lacks test/registry/.* Copy": {"prefix": "another"},
        "needs one of": {"secret_access_key": None},
    }.items():
        with pytest.raises(UserError, match=cause) as refusal:
            configure(a, setting(**changes))
        assert SECRET not in str(refusal.value)
    assert cloud.read(object_store) == before


def test_a_new_key_for_the_same_bucket_is_taken_although_an_object_is_missing(
    cloud, hosts, setting
):
    a, _, _ = hosts
    configure(a, setting())
    a.registry().upload("app", b"layer")
    (blob,) = cloud.read(lambda tx: tx.all(Blob))
    cloud.call(delete_from_bucket(cloud.database, blob.id))
    store = cloud.read(object_store)
    revoked = msgspec.structs.replace(store.location, secret_access_key="revoked")
    cloud.transact(lambda tx: tx.update(store, location=revoked))
    configure(a, setting())
    assert cloud.read(object_store) == store


def test_nothing_of_the_users_own_aws_is_used(setting, closed_port, tmp_path, monkeypatch):
    (tmp_path / ".aws").mkdir()
    for name in ("config", "credentials"):
        (tmp_path / ".aws" / name).write_text("[not a file that parses")
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("PROFILE", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "CA_BUNDLE"):
        monkeypatch.setenv(f"AWS_{name}", "the-users")
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "HTTPS_PROXY"):
        monkeypatch.setenv(name, closed_port)
    bucket = buckets.Bucket(location_of(setting()))
    list(bucket.write("a name/with+odd=é", [b"content"]))
    assert bucket.open("a name/with+odd=é").read() == b"content"


def test_deleting_takes_the_parts_of_a_write_that_was_cut_short(seaweed, prefix, setting):
    def unfinished():
        return seaweed.s3.list_multipart_uploads(Bucket=BUCKET, Prefix=prefix).get("Uploads", [])

    bucket = buckets.Bucket(location_of(setting()))
    next(bucket.write("cut", [LAYER]))
    assert len(unfinished()) == 1
    assert not bucket.has("cut")
    bucket.delete("cut")
    assert unfinished() == []


def test_a_backup_goes_to_the_bucket_and_restores_from_it(
    seaweed, prefix, tmp_path, monkeypatch, capsys
):
    home, key = Home(tmp_path / "home"), tmp_path / "key"
    home.root.mkdir()

    async def fill():
        async with open_records(home) as database:
            await database.transact(lambda tx: tx.put(Vpc(id="vpc-1", cidrs=("10.0.0.0/16",))))

    asyncio.run(fill())
    (home.state / "large").write_bytes(LAYER)
    table = ", ".join(f'{name} = "{value}"' for name, value in seaweed.setting(prefix).items())
    monkeypatch.setenv("MARRAM_OBJECT_STORAGE", f"{{{table}}}")
    monkeypatch.setenv("MARRAM_HOME", str(home.root))
    backup(key=key)
    (name,) = seaweed.sizes(f"{prefix}/backups")
    url = f"s3://{BUCKET}/{name}"
    assert f"{url} holds" in capsys.readouterr().out
    assert not [each for each in home.root.iterdir() if "backup" in each.name]
    with pytest.raises(UserError, match="already exists"):
        backup(Path(url), key=key)

    target = Home(tmp_path / "target")
    monkeypatch.setenv("MARRAM_HOME", str(target.root))
    with pytest.raises(UserError, match="has no object"):
        restore(Path(url + "x"), key=key)
    seaweed.write(name + "-cut", seaweed.read(name)[:-1])
    with pytest.raises(UserError, match="-cut is damaged"):
        restore(Path(url + "-cut"), key=key)
    assert not target.root.exists()
    restore(Path(url), key=key)
    assert (target.state / "large").read_bytes() == LAYER
    assert asyncio.run(read_records(target)).get(Vpc, "vpc-1")
