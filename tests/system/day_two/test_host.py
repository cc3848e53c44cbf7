"""One installation lives through all that can befall its host, and loses nothing."""

import hashlib
import itertools
import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from botocore.exceptions import ClientError

from marram.kube.objects import manifest
from tests.support.clusters import is_ready, name_of, where
from tests.support.hosts import HostDisk, new_host
from tests.support.installation import Installation, run, until
from tests.support.machines import Machine
from tests.support.storage import ADDON, claim, pod_with, storage_class
from tests.support.volumes import counting, counts, default_network, loop_devices
from tests.system.conftest import scratch_folder

SECRET = "only-the-key-may-show-this"
LAYER = bytes(range(256)) * 64
MOUNT_SECONDS = 300
"""A kubelet that starts before its CSI driver backs off, for up to two minutes."""


class Story:
    """A cluster with a pod on a volume, a plain instance, and what each has promised to keep."""

    def __init__(self, marram):
        self.marram = marram
        marram.home.settings_file.write_text("reserved_fraction = 0.0625\n")
        marram.marram("up")
        marram.marram("cluster", "create", "kept", "--nodes=1", f"--addon={ADDON}")
        node = name_of(self.get("nodes")["items"][0])
        secret = manifest("v1", "Secret", "secret", stringData={"word": SECRET})
        pod = pod_with("keeper", node, mounts=["data"])
        self.apply(secret, storage_class("ebs"), claim("data", "ebs"), pod)
        self.machine = Machine(marram, default_network(marram.client("ec2")))
        logs = marram.client("logs")
        logs.create_log_group(logGroupName="kept")
        logs.create_log_stream(logGroupName="kept", logStreamName="kept")
        marram.client("ecr").create_repository(repositoryName="kept")
        self.promises, self.digest = [], None
        until(lambda: is_ready(self.get("pod", "keeper")), MOUNT_SECONDS)
        self.addresses = self.find_addresses()

    def kubectl(self, *arguments, **options):
        return run("kubectl", *arguments, env=self.marram.environment, **options)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    def apply(self, *objects):
        listing = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "--filename=-", input=json.dumps(listing))

    def in_pod(self, script, **options):
        return self.kubectl("exec", "keeper", "--", "sh", "-ec", script, **options)

    def log(self, message):
        now = int(run("date", "+%s")) * 1000
        self.marram.client("logs").put_log_events(
            logGroupName="kept",
            logStreamName="kept",
            logEvents=[{"timestamp": now, "message": message}],
        )

    def push_layer(self):
        ecr, digest = self.marram.client("ecr"), f"sha256:{hashlib.sha256(LAYER).hexdigest()}"
        upload = {"repositoryName": "kept"}
        upload["uploadId"] = ecr.initiate_layer_upload(**upload)["uploadId"]
        ecr.upload_layer_part(
            **upload, partFirstByte=0, partLastByte=len(LAYER) - 1, layerPartBlob=LAYER
        )
        self.digest = ecr.complete_layer_upload(**upload, layerDigests=[digest])["layerDigest"]

    def promise(self, word):
        """Has everything that stores acknowledge it."""
        script = f"echo {word} >>/data/words; sync /data/words /data"
        self.in_pod(script)
        self.machine.sh(f"mkdir -p /data; {script}")
        self.kubectl("create", "configmap", word)
        self.log(word)
        self.marram.client("iam").create_user(UserName=word)
        self.promises.append(word)

    def find_addresses(self):
        ec2, eks = self.marram.client("ec2"), self.marram.client("eks")
        running = ec2.describe_instances(Filters=where("instance-state-name", "running"))
        return {
            each["InstanceId"]: (each["PrivateIpAddress"], each["PublicIpAddress"])
            for reservation in running["Reservations"]
            for each in reservation["Instances"]
        } | {
            "endpoint": eks.describe_cluster(name="kept")["cluster"]["endpoint"],
            "names": {*Path("/etc/hosts").read_text().splitlines()} - _markers(),
        }

    def is_all_there(self):
        marram = self.marram
        lookup = "nslookup kubernetes.default.svc.cluster.local >/dev/null"
        words = until(lambda: self.in_pod(f"{lookup}; cat /data/words"), MOUNT_SECONDS)
        assert words.split() == self.promises
        assert until(lambda: self.machine.sh("cat /data/words")).split() == self.promises
        assert {*map(name_of, self.get("configmaps")["items"])} >= {*self.promises}
        users = marram.client("iam").list_users()["Users"]
        assert {user["UserName"] for user in users} >= {*self.promises}
        events = marram.client("logs").filter_log_events(logGroupName="kept")["events"]
        assert {event["message"] for event in events} >= {*self.promises}
        until(self.has_its_addresses)

    def has_its_addresses(self):
        assert self.find_addresses() == self.addresses
        return True


def _markers():
    return {line for line in Path("/etc/hosts").read_text().splitlines() if line.startswith("#")}


@contextmanager
def installed():
    with scratch_folder() as folder:
        yield Installation(folder)


@contextmanager
def cleared_afterwards(marram):
    try:
        yield
    except BaseException:
        events = marram.marram("exec", "--", "kubectl", "events", "--types=Warning", check=False)
        print(events.stdout, marram.marram("status", check=False).stdout)
        marram.marram("down", "--destroy", "--yes")
        raise


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_power_cut_a_full_disk_a_stop_and_a_move_to_another_host():
    with installed() as marram, installed() as heir:
        disk = HostDisk(marram, "2G")
        with new_host():
            disk.mount()
            with cleared_afterwards(marram):
                story = Story(marram)
                story.push_layer()
                story.promise("before-the-cut")
                (marram.home.root / "unsynced").write_text("never promised")
                notes = disk.cut_power()
        assert marram.processes() == set()

        with new_host():
            disk.mount()
            with cleared_afterwards(marram):
                boot_after_the_cut(story, notes)
                meet_a_full_disk(story, disk)
                archive, key = back_up_while_writing(story, heir.user_home)
                marram.marram("down")
                assert marram.processes() == set()
                marram.marram("up")
                story.is_all_there()
                marram.marram("down", "--destroy", "--yes")

        with new_host(), cleared_afterwards(heir):
            restore_elsewhere(story, heir, archive, key)
            heir.marram("down", "--destroy", "--yes")
        until(lambda: loop_devices(str(disk.image), marram.site.scope, heir.site.scope) == [])


def boot_after_the_cut(story, notes):
    marram = story.marram
    unsynced = marram.home.root / "unsynced"
    assert not unsynced.exists() or unsynced.read_text() == "", "the cut lost nothing"
    # At worst, a note survives, and names a process of the new boot by its pid and start time.
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        started = int(Path(f"/proc/{bystander.pid}/stat").read_text().split()[21])
        shutil.copytree(notes, marram.home.state / "runc", dirs_exist_ok=True)
        for note in marram.home.state.glob("runc/member-*/state.json"):
            reused = {"init_process_pid": bystander.pid, "init_process_start": started}
            note.write_text(json.dumps(json.loads(note.read_text()) | reused))
        marram.marram("up")
        story.is_all_there()
        assert bystander.poll() is None


def meet_a_full_disk(story, disk):
    iam, made = story.marram.client("iam"), []

    def refusal(write):
        """Files have spare room of their own, and machines give some back now and then."""
        for number in range(5000):
            disk.fill()
            try:
                write(number)
            except ClientError as error:
                return error.response
        raise AssertionError("No write was refused.")

    for write in (
        lambda n: made.append(iam.create_user(UserName=f"full-{n}")["User"]["UserName"]),
        lambda n: story.log("x" * 10_000),
        lambda n: story.marram.client("ecr").initiate_layer_upload(repositoryName="kept"),
    ):
        response = refusal(write)
        assert response["ResponseMetadata"]["HTTPStatusCode"] == 503
        assert "disk is full" in response["Error"]["Message"]
    listed = iam.get_paginator("list_users").paginate(PathPrefix="/").search("Users[].UserName")
    assert {name for name in listed if name.startswith("full-")} == {*made}

    def fails(write):
        disk.fill()
        return write(check=False).returncode != 0

    burst = "dd if=/dev/urandom of=/data/burst bs=1M count=8 conv=fsync"
    until(lambda: fails(lambda **o: story.machine.sh(burst, **o)))
    until(lambda: fails(lambda **o: story.in_pod(burst, **o)))
    # Enough to abort a journal, after which ext4 stays read-only.
    names = (f"full-{n}" for n in itertools.count())
    churn = "for n in $(seq 99); do mktemp -d -p /data; sync /data || true; done"
    until(lambda: disk.fill() or "Read-only" in story.machine.sh(churn, check=False).stderr)
    taken, bulk = [], story.marram.user_home / "bulk"
    bulk.write_text("x" * 900_000)

    def store_in_etcd(**options):
        create = ("create", "configmap", name := next(names), f"--from-file={bulk}")
        result = story.kubectl(*create, "--request-timeout=5s", **options)
        taken.extend([name] * (result.returncode == 0))
        return result

    until(lambda: fails(store_in_etcd))

    disk.make_room()
    probe = "touch /data/probe; sync /data/probe; echo fine"
    until(lambda: story.machine.sh(probe))
    until(lambda: store_in_etcd(check=False).returncode == 0)
    until(lambda: story.in_pod(f"{burst}; {probe}"), MOUNT_SECONDS)
    story.promise("after-the-full-disk")
    story.is_all_there()
    story.kubectl("delete", "configmap", *taken)


def back_up_while_writing(story, folder):
    marram, archive, key = story.marram, folder / "archive", folder / "key"
    before = marram.status()["pid"], marram.processes("member-")
    with counting(story.machine, "/data/counts"):
        marram.marram("backup", archive, "--key", key, "--pause=120")
    assert (marram.status()["pid"], marram.processes("member-")) == before
    story.in_pod("echo late >/data/late; sync")
    content = archive.read_bytes()
    assert len(content) < 200 << 20, "21 GiB of disks are mostly holes"
    assert not any(
        each in content for each in (SECRET.encode(), marram.home.store_key.read_bytes())
    )
    assert "already runs" in marram.marram("restore", archive, "--key", key, check=False).stderr
    return archive, key


def restore_elsewhere(story, heir, archive, key):
    heir.marram("restore", archive, "--key", key)
    heir.marram("up")
    heir.marram("exec", "--", "aws", "eks", "update-kubeconfig", "--name=kept")
    story.marram = story.machine.marram = heir
    story.is_all_there()
    assert heir.home.settings_file.read_text() == "reserved_fraction = 0.0625\n"
    assert "late" not in story.in_pod("ls /data")
    lower, upper = counts(story.machine, "/data/counts")
    assert upper > 0 and lower - upper in (0, 1), "the disk is as it was at one instant"
    url = heir.client("ecr").get_download_url_for_layer(
        repositoryName="kept", layerDigest=story.digest
    )["downloadUrl"]
    fetched = heir.user_home / "layer"
    run("curl", "-sSf", "--cacert", heir.home.ca_certificate, "-o", fetched, url)
    assert fetched.read_bytes() == LAYER
