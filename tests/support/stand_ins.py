"""A host and an API server that do at once what the real ones take seconds over."""

import asyncio
import copy
import uuid

from marram.cloud.ec2.records import Instance, Machine
from marram.cloud.eks.records import Cluster, Member, MemberStatus
from marram.cloud.eks.stopping import is_balancer_stopped
from marram.cloud.elb.observed import BalancerStatus
from marram.cloud.elb.records import LoadBalancer
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import now
from marram.controllers.services import SERVICES
from marram.kube.objects import KubeError, path_of
from marram.reconcile.queue import SETTLED

NODES = "/api/v1/nodes"


class FakeKube:
    """Stands for KubeClient. It tells watchers of each change to a Node or a Service."""

    def __init__(self):
        self.outage = None
        self.refusal = None
        self.applied = []
        self.patches = []
        self.objects = {}
        self.pods_run = True
        self.version = None
        self.nodes = {}
        self.services = {}
        self.pods = {}
        self.guarded = set()
        """The pods whose disruption budgets allow no eviction."""
        self.evicted = []
        self.created = []
        self._events = []
        self._changed = asyncio.Event()
        self._closes = 0

    def put_node(self, name, provider_id, ready=True):
        uid = self.nodes[name]["metadata"]["uid"] if name in self.nodes else str(uuid.uuid4())
        condition = {"type": "Ready", "status": str(ready), "lastHeartbeatTime": now().isoformat()}
        self.nodes[name] = {
            "metadata": {"name": name, "uid": uid, "resourceVersion": "1"},
            "spec": {"providerID": provider_id},
            "status": {"conditions": [condition]},
        }
        self._tell("MODIFIED", self.nodes[name])

    def put_pod(self, name, node, owner=None, *, ready=True, priority=0, address=""):
        """`owner` is KIND/NAME."""
        owners = [dict(zip(("kind", "uid"), owner.split("/"), strict=True))] if owner else []
        metadata = {"name": name, "namespace": "default", "uid": name, "ownerReferences": owners}
        self.pods[name] = {
            "metadata": metadata | {"creationTimestamp": now().isoformat()},
            "spec": {"nodeName": node, "priority": priority},
            "status": {"podIP": address, "conditions": [{"type": "Ready", "status": str(ready)}]},
        }

    async def evict(self, namespace, name):
        await self.check_ready()
        if name in self.guarded:
            raise KubeError("The disruption budget allows no eviction.", 429)
        self.evicted.append(name)
        self.pods.pop(name, None)

    def put_service(self, service):
        name = service["metadata"]["name"]
        service["metadata"]["uid"] = f"uid-{name}"
        self.services[name] = {"status": self.services.get(name, {}).get("status", {})} | service
        self._tell("MODIFIED", self.services[name], SERVICES)

    def drop_service(self, name):
        self._tell("DELETED", self.services.pop(name), SERVICES)

    async def create(self, collection, object):
        self.created.append(object)

    async def check_ready(self):
        if self.outage:
            raise KubeError(self.outage)

    async def apply(self, objects, force=True):
        for each in objects:
            await self.apply_at(path_of(each), each, force=force)

    async def apply_at(self, path, object, force, dry_run=False):
        await self.check_ready()
        if self.refusal and object["kind"] == "Deployment":
            raise KubeError(self.refusal, 422)
        if not dry_run:
            self.applied.append((path, object))
            self.objects[path] = object

    async def remove(self, object):
        await self.remove_at(path_of(object))

    async def remove_at(self, path):
        await self.check_ready()
        self.objects.pop(path, None)

    async def get(self, path):
        await self.check_ready()
        if path == "/version":
            return {"gitVersion": self.version}
        if path in self.objects:
            return self._with_status(copy.deepcopy(self.objects[path]))
        if path.startswith(f"{NODES}/") and (node := self.nodes.get(path.rpartition("/")[2])):
            return copy.deepcopy(node)
        if path.startswith("/api/v1/pods?"):
            on = path.partition("spec.nodeName=")[2]
            pods = [each for each in self.pods.values() if on in ("", each["spec"]["nodeName"])]
            return {"items": copy.deepcopy(pods)}
        if path.startswith("/apis/apps/"):
            raise KubeError(f"{path} is not found.", 404)
        listed = {NODES: self.nodes, SERVICES: self.services}.get(path, {})
        items = copy.deepcopy(list(listed.values()))
        return {"items": items, "metadata": {"resourceVersion": str(len(self._events))}}

    async def patch(self, path, changes, strategic=False):
        await self.check_ready()
        self.patches.append((path, changes))
        if node := self.nodes.get(path.removeprefix(f"{NODES}/")):
            self.nodes[node["metadata"]["name"]] = node = _merged(node, changes)
            self._tell("MODIFIED", node)
        if service := self.services.get(changes.get("metadata", {}).get("name")):
            self.put_service(service | {"status": changes["status"]})

    async def delete(self, path, uid, at_once=False):
        await self.check_ready()
        name = path.rpartition("/")[2]
        if "/pods/" in path:
            self.pods.pop(name, None)
        elif name in self.nodes and self.nodes[name]["metadata"]["uid"] == uid:
            self._tell("DELETED", self.nodes.pop(name))

    async def watch(self, path, since):
        position, closes = int(since), self._closes
        while closes == self._closes:
            if position < len(self._events):
                collection, *event = self._events[position]
                position += 1
                if collection == path:
                    yield event
            else:
                self._changed.clear()
                await self._changed.wait()
        raise KubeError("The connection was closed.")

    async def close(self):
        self._closes += 1
        self._changed.set()

    def _with_status(self, object):
        if object["kind"] not in ("Deployment", "DaemonSet", "APIService"):
            return object
        wanted = object["spec"].get("replicas", len(self.nodes))
        running = wanted if self.pods_run and self.nodes else 0
        object["metadata"]["generation"] = 1
        object["status"] = {
            "observedGeneration": 1,
            "desiredNumberScheduled": wanted,
            "numberAvailable": running,
            "availableReplicas": running,
            "conditions": [{"type": "Available", "status": str(bool(running))}],
        }
        return object

    def _tell(self, change, object, collection=NODES):
        self._events.append((collection, change, object))
        self._changed.set()


def _merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    new = (old or {}) | {key: _merged((old or {}).get(key), value) for key, value in patch.items()}
    return {key: value for key, value in new.items() if value is not None}


class FakeHost:
    """Writes what a host would observe, and registers each node with its cluster's FakeKube."""

    def __init__(self, database, kubes):
        self.member_problem = None
        self.machine_problem = None
        self.nodes_join = True
        self.machines = self.members = None
        """The real reconcilers, on drivers of the test's, in place of those here."""
        self._database = database
        self._kubes = kubes

    def reconcilers(self):
        return [
            Reconciler("members", Member, self._reconcile_member),
            Reconciler("machines", Instance, self._reconcile_machine),
            Reconciler("balancers", LoadBalancer, lambda id: self._pass(self._balancer, id)),
        ]

    def _reconcile_member(self, id):
        return self.members.reconcile(id) if self.members else self._pass(self._member, id)

    def _reconcile_machine(self, id):
        return self.machines.reconcile(id) if self.machines else self._pass(self._machine, id)

    async def _pass(self, step, id):
        await self._database.transact(lambda tx: step(tx, id))
        return SETTLED

    def _member(self, tx, id):
        member, status = tx.get(Member, id), tx.get(MemberStatus, id)
        if member and not member.deleting:
            problem = self.member_problem
            status = status or MemberStatus(id=id, running=not problem, problem=problem)
            if member.stopped != status.stopped:
                status = tx.update(status, running=not member.stopped, stopped=member.stopped)
            cluster = tx.require(Cluster, member.cluster_id)
            self._kubes[cluster.id].version = f"v{cluster.running_version}.0"
            tx.update(status, serial=cluster.serial)
        elif status:
            tx.delete(status)

    def _balancer(self, tx, id):
        balancer, status = tx.get(LoadBalancer, id), tx.get(BalancerStatus, id)
        if balancer and not balancer.deleting and not is_balancer_stopped(tx, id):
            tx.put(status or BalancerStatus(id=id, active=True))
        elif status:
            tx.delete(status)

    def _machine(self, tx, id):
        instance, machine = tx.get(Instance, id), tx.get(Machine, id)
        if instance is None or instance.desired == "terminated":
            if machine:
                tx.delete(machine)
        elif instance.desired == "stopped":
            machine = machine or Machine(id=id, state="stopped", starts=0)
            tx.update(machine, state="stopped", starts=instance.starts)
        elif not machine or machine.starts != instance.starts:
            state = "starting" if self.machine_problem else "running"
            machine = machine or Machine(id=id, state=state, starts=0)
            tx.update(machine, state=state, starts=instance.starts, problem=self.machine_problem)
            if self.nodes_join and instance.group_key and not self.machine_problem:
                self._join(tx, instance)

    def _join(self, tx, instance):
        for cluster in tx.all(Cluster, region=instance.region):
            by_hand = f"kubernetes.io/cluster/{cluster.name}" in instance.tags
            if by_hand or instance.tags.get("eks:cluster-name") == cluster.name:
                provider_id = f"aws:///{instance.zone}/{instance.id}"
                self._kubes[cluster.id].put_node(instance.hostname, provider_id)
