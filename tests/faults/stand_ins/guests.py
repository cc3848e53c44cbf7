"""Stands in for what runs in sandboxes: control planes, nodes and load balancers."""

import asyncio
import pickle
from collections import defaultdict
from datetime import timedelta
from functools import cache, partial

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from marram.cloud.ec2.records import Instance, NetworkInterface
from marram.cloud.eks.records import Cluster, Member
from marram.cloud.iam.records import InstanceProfile, Role
from marram.cloud.iam.sessions import issue_session
from marram.cloud.record import now
from marram.guest import user_data
from marram.guest.joining import JOIN_PATH
from marram.host import etcd_sandboxes as etcd
from marram.host.balancer_channel import Channel
from marram.images.releases import RELEASES
from marram.kube.objects import KubeError, manifest
from marram.web.http import Request
from marram.web.join import Join
from marram.wire.eks_token import make_token
from marram.wire.sigv4 import Credentials
from tests.faults.harness.service import Lost
from tests.faults.harness.steps import OF_A_READ
from tests.faults.stand_ins.kubernetes import ApiServer, Client

BOOT_SECONDS = 0.12
RETRY_SECONDS = 1
GRACE_SECONDS = 40
"""How long a silent Node stays Ready."""
DATABASE = "member/snap/db"


class Guests:
    def __init__(self, patch, world):
        self.api_servers = defaultdict(ApiServer)
        """By member."""
        self._world = world
        self._proxies = {}
        patch.setattr(Channel, "open", self._open_channel)

    def start(self, sandbox):
        programs = {
            "control-plane": self._control_plane,
            "etcd": self._etcd_job,
            "balancer": self._proxy,
        }
        if run := self._node if sandbox.spec.privileged else programs.get(sandbox.spec.hostname):
            task = self._world.service.beside(run(sandbox))
            sandbox.exited.add_done_callback(lambda _: task.cancel())

    def connect(self, member, keys):
        return Client(self._world.steps, partial(self._reach, member))

    def facts(self):
        for id, server in self.api_servers.items():
            if self._world.service.records.get(Member, id):
                yield from server.facts()
        for proxy in self._proxies.values():
            yield from (f"HAProxy has {line}" for line in proxy.lines())

    def _reach(self, member):
        server = self.api_servers[member.id]
        if not (server.version and self._world.networking.reaches(member.management_address)):
            raise KubeError("The request got no answer: the connection was refused.")
        return server

    async def _control_plane(self, sandbox):
        server = self.api_servers[sandbox.name]
        await asyncio.sleep(BOOT_SECONDS)
        var = sandbox.folder / "var"
        _write(var / "log/kube-apiserver.log", b"It has started.\n")
        if not (database := var / "etcd" / DATABASE).exists():
            _write(database, pickle.dumps({}))
        server.objects = pickle.loads(database.read_bytes())
        server.serve(sandbox.spec.layers[0].name)
        try:
            await asyncio.Future()
        finally:
            server.serve(None)
            if database.exists():
                database.write_bytes(pickle.dumps(server.objects))

    async def _etcd_job(self, sandbox):
        await asyncio.sleep(BOOT_SECONDS)
        spec, result = sandbox.spec, {}
        work = spec.folders[etcd.WORK]
        if source := spec.read_only.get(etcd.SNAPSHOT):
            _write(work / etcd.UNPACKED / DATABASE, source.read_bytes())
        else:
            if data := spec.folders.get(etcd.DATA):
                objects = pickle.loads((data / DATABASE).read_bytes())
            else:
                objects = self.api_servers[spec.network.name].objects
            _write(work / etcd.COPY, pickle.dumps(objects))
            volumes = (each for key, each in objects.items() if key[0] == "persistentvolumes")
            result = {
                "revision": 1,
                "volume_ids": [v["spec"]["csi"]["volumeHandle"] for v in volumes],
            }
        _write(work / etcd.RESULT, msgspec.json.encode(result))
        sandbox.kill()

    async def _node(self, sandbox):
        await asyncio.sleep(BOOT_SECONDS)
        service = self._world.service
        instance = service.records.require(Instance, sandbox.name)
        config = user_data.parse(instance.user_data)
        if config.cluster is None:
            return
        while not await self._join(instance, config.cluster):
            await asyncio.sleep(RETRY_SECONDS)
        cluster = service.records.find(Cluster, name=config.cluster)
        server = self.api_servers[service.records.find(Member, cluster_id=cluster.id).id]
        node = partial(_node_object, instance, config, sandbox.spec.layers[0].name)
        while not server.version:
            await asyncio.sleep(RETRY_SECONDS)
        key = "nodes", None, instance.hostname
        known = server.objects.get(key)
        status = server.put(known | {"status": node(True)["status"]} if known else node(True))[
            "status"
        ]

        def miss_heartbeats():
            if server.version and server.objects.get(key, {}).get("status") == status:
                server.put(server.objects[key] | {"status": node(False)["status"]})

        loop = asyncio.get_running_loop()
        sandbox.exited.add_done_callback(lambda _: loop.call_later(GRACE_SECONDS, miss_heartbeats))

    async def _join(self, instance, cluster_name):
        """Through the service's own handler, with the instance's role."""
        await self._world.service.started()
        tx = self._world.service.records
        interface = tx.get(NetworkInterface, instance.interface_id)
        if not self._world.networking.is_plugged(instance.id):
            return False
        role = tx.require(Role, tx.require(InstanceProfile, instance.instance_profile_id).role_id)
        session = issue_session(tx, role, instance.id, timedelta(hours=1), instance.id)
        keys = Credentials(session.access_key_id, session.secret_access_key, session.session_token)
        token = make_token(keys, cluster_name, instance.region)
        body = {"cluster": cluster_name, "token": token, "signing_request": _signing_request()}
        request = Request(
            "POST", JOIN_PATH, "", {}, msgspec.json.encode(body), interface.address, None
        )
        try:
            answer = await self._world.service.ask(
                "join", lambda context: Join(context.database, interface.vpc_id)(request)
            )
        except Lost:
            return False
        return answer.status == 200

    async def _proxy(self, sandbox):
        proxy = self._proxies[sandbox.name] = _Proxy()
        try:
            await asyncio.Future()
        finally:
            del self._proxies[sandbox.name]
            proxy.hang_up()

    async def _open_channel(self, namespace, on_change):
        def connect():
            proxy = self._proxies.get(namespace.path.name)
            return proxy and proxy.accept(self._world.steps, on_change)

        return await self._world.steps.take("connect to HAProxy", connect, OSError, OF_A_READ)


class _Proxy:
    """It takes any orders, and finds every target healthy."""

    def __init__(self):
        self.orders = None
        self._channels = []

    @property
    def report(self):
        pools = self.orders["pools"].values() if self.orders else ()
        healthy = {"state": "healthy", "reason": None, "description": None}
        health = {id: healthy for pool in pools for id in pool["servers"]}
        return {"running": self.orders is not None, "problem": None, "health": health}

    def accept(self, steps, on_change):
        self._channels.append(_Channel(self, steps, on_change))
        return self._channels[-1]

    def hang_up(self):
        for channel in self._channels:
            channel.close()

    def lines(self):
        if self.orders:
            yield from self.orders["configuration"].splitlines()
            for pool in self.orders["pools"].values():
                yield from map(str, pool["servers"].values())


class _Channel:
    def __init__(self, proxy, steps, on_change):
        self.report, self.is_open = proxy.report, True
        self._proxy, self._steps, self._on_change = proxy, steps, on_change

    def send(self, orders):
        if self.is_open and orders != self._proxy.orders:
            self._proxy.orders = orders
            asyncio.get_running_loop().call_later(BOOT_SECONDS, self._hear)
            self._steps.did("send orders to HAProxy")

    def close(self):
        self.is_open = False

    def _hear(self):
        if self.is_open:
            self.report = self._proxy.report
            self._on_change()


def _write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def _node_object(instance, config, minor, ready):
    flags = dict(flag.split("=", 1) for flag in config.kubelet_flags)
    labels = dict(pair.split("=") for pair in flags["--node-labels"].split(","))
    status = {
        "conditions": [
            {
                "type": "Ready",
                "status": "True" if ready else "Unknown",
                "lastHeartbeatTime": now().isoformat(),
            }
        ],
        "nodeInfo": {"kubeletVersion": f"v{RELEASES[minor].version}"},
    }
    spec = {"providerID": f"aws:///{instance.zone}/{instance.id}"}
    return manifest("v1", "Node", instance.hostname, labels=labels, spec=spec, status=status)


@cache
def _signing_request():
    builder = x509.CertificateSigningRequestBuilder(x509.Name([]))
    request = builder.sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    return request.public_bytes(serialization.Encoding.PEM).decode()
