"""Clients that write all the time, and remember what was acknowledged."""

import base64
import itertools
import ssl
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
from botocore.exceptions import BotoCoreError, ClientError

from marram.kube.objects import manifest
from tests.support.clusters import name_of, where
from tests.support.ec2 import IMAGE, instances, tagged

PAUSE_SECONDS = 0.2
STEPS_TO_A_DELETION = 3
CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"

_abandoned = threading.Event()


class Unanswered(Exception):
    """The write may or may not have been made."""


class Ledger:
    """Creates and deletes named things. A subclass has `create`, `delete` and `listed`."""

    def __init__(self):
        self.present, self.absent = set(), set()
        self.acknowledged = self.unanswered = 0

    def step(self, number):
        try:
            self.create(name := f"soak-{number}")
            self._note(self.present, name)
            earlier = f"soak-{number // 2}"
            if number % STEPS_TO_A_DELETION == 0 and earlier in self.present:
                self.present.remove(earlier)
                self.delete(earlier)
                self._note(self.absent, earlier)
        except (Unanswered, BotoCoreError, httpx.TransportError):
            self.unanswered += 1

    def check(self):
        listed = set(self.listed())
        assert self.present, "Nothing was acknowledged."
        assert not self.present - listed, f"Lost: {sorted(self.present - listed)}"
        assert not self.absent & listed, f"Back after their deletion: {self.absent & listed}"

    def _note(self, names, name):
        names.add(name)
        self.acknowledged += 1


class LogGroups(Ledger):
    title = "AWS"

    def __init__(self, marram):
        super().__init__()
        self._logs = marram.client("logs")

    def create(self, name):
        self._logs.create_log_group(logGroupName=name)

    def delete(self, name):
        self._logs.delete_log_group(logGroupName=name)

    def listed(self):
        return (
            self._logs.get_paginator("describe_log_groups")
            .paginate()
            .search("logGroups[].logGroupName")
        )


class ConfigMaps(Ledger):
    """As a service account, which can write while the service is down."""

    title = "Kubernetes"

    def __init__(self, cluster):
        super().__init__()
        cluster.kubectl("create", "serviceaccount", "soak")
        binding = ("--clusterrole=cluster-admin", "--serviceaccount=default:soak")
        cluster.kubectl("create", "clusterrolebinding", "soak", *binding)
        token = cluster.kubectl("create", "token", "soak", "--duration=24h").strip()
        described = cluster.describe()
        authority = base64.b64decode(described["certificateAuthority"]["data"]).decode()
        self._http = httpx.Client(
            base_url=described["endpoint"],
            verify=ssl.create_default_context(cadata=authority),
            headers={"authorization": f"Bearer {token}"},
            timeout=httpx.Timeout(10, connect=2),
        )

    def create(self, name):
        self._send("POST", CONFIG_MAPS, json=manifest("v1", "ConfigMap", name))

    def delete(self, name):
        self._send("DELETE", f"{CONFIG_MAPS}/{name}")

    def listed(self):
        return map(name_of, self._send("GET", CONFIG_MAPS)["items"])

    def _send(self, method, path, **body):
        answer = self._http.request(method, path, **body)
        assert answer.status_code != 404, f"Lost: {path}"
        # An API server that is starting, or has lost its etcd, refuses in many ways.
        if not answer.is_success:
            raise Unanswered(answer.text)
        return answer.json()


class Machines:
    """Takes an instance and a volume through their lives, so that a kill finds the host at work.

    It repeats each call until it is answered, with the same token.
    """

    title = "instances and volumes"

    def __init__(self, marram, subnet):
        self.acknowledged = self.unanswered = 0
        self._ec2, self._subnet = marram.client("ec2"), subnet

    def step(self, number):
        ec2, token = self._ec2, f"soak-{number}"
        launch = {"ImageId": IMAGE, "InstanceType": "t3.small", "MinCount": 1, "MaxCount": 1}
        (instance,) = self._insist(
            ec2.run_instances,
            **launch,
            SubnetId=self._subnet,
            ClientToken=token,
            TagSpecifications=tagged("instance", soak=token),
        )["Instances"]
        id, zone = instance["InstanceId"], instance["Placement"]["AvailabilityZone"]
        volume = self._insist(ec2.create_volume, AvailabilityZone=zone, Size=1, ClientToken=token)
        named = {"VolumeId": volume["VolumeId"]}
        self._await_volume(volume, "available")
        self._await(lambda: instances(ec2, InstanceIds=[id])[0]["State"]["Name"] == "running")
        self._insist(ec2.attach_volume, "VolumeInUse", **named, InstanceId=id, Device="/dev/sdf")
        self._await(lambda: self._volume(volume)["Attachments"][0]["State"] == "attached")
        self._insist(ec2.terminate_instances, InstanceIds=[id])
        self._await_volume(volume, "available")
        self._insist(ec2.delete_volume, "InvalidVolume.NotFound", **named)
        time.sleep(10 * PAUSE_SECONDS)

    def check(self):
        """Terminated instances stay listed for an hour."""
        launched = instances(self._ec2, Filters=where("tag-key", "soak"))
        tokens = Counter(each["Tags"][0]["Value"] for each in launched)
        assert set(tokens.values()) == {1}, f"Launches for each token: {tokens}"
        assert {each["State"]["Name"] for each in launched} == {"terminated"}
        assert self._ec2.describe_volumes()["Volumes"] == []

    def _insist(self, call, already_done=None, **request):
        repeated = False
        while True:
            try:
                answer = call(**request)
            except BotoCoreError:
                self.unanswered += 1
                repeated = True
                self._pause()
            except ClientError as error:
                if repeated and error.response["Error"]["Code"] == already_done:
                    return None
                raise
            else:
                self.acknowledged += 1
                return answer

    def _volume(self, volume):
        return self._ec2.describe_volumes(VolumeIds=[volume["VolumeId"]])["Volumes"][0]

    def _await_volume(self, volume, state):
        self._await(lambda: self._volume(volume)["State"] == state)

    def _await(self, condition):
        while True:
            with suppress(BotoCoreError):
                if condition():
                    return
            self._pause()

    def _pause(self):
        if _abandoned.wait(PAUSE_SECONDS):
            raise Unanswered("The soak has failed.")


class Load:
    def __init__(self, writers):
        self._writers = writers
        self._ending = threading.Event()

    def __enter__(self):
        self._pool = ThreadPoolExecutor(len(self._writers))
        self._running = [self._pool.submit(self._write, each) for each in self._writers]
        return self

    def __exit__(self, failure, *_):
        """Each writer ends its step, unless the soak has failed."""
        self._ending.set()
        try:
            for each in () if failure else self._running:
                each.result()
        finally:
            _abandoned.set()
            self._pool.shutdown()

    def raise_failures(self):
        for each in self._running:
            if each.done():
                each.result()

    def _write(self, writer):
        for number in itertools.count(1):
            writer.step(number)
            if self._ending.wait(PAUSE_SECONDS):
                return
