"""The controller's reconcilers against the real API, with a cluster that is a dict."""

import asyncio
import copy
from itertools import count

import pytest

from marram.guest.control.aws import Aws
from marram.guest.ingress import deploy_targets, stacks
from marram.guest.ingress.bindings import Bindings
from marram.guest.ingress.claims import stacks_of
from marram.guest.ingress.context import Context
from marram.guest.ingress.settings import Settings
from marram.guest.ingress.view import View
from marram.kube.events import Events
from marram.kube.objects import key_of, manifest, path_of
from tests.support.clusters import public_network, where
from tests.support.iam import new_user
from tests.support.ingress import POLICY, PUBLIC_TAG, service
from tests.support.installation import until
from tests.support.upstream import load_balancer_controller_policy


class Killed(BaseException):
    pass


class Kube:
    def __init__(self):
        self.view, self.events, self.checkpoints = View(self, print), [], {}
        self._serials = count()

    def put(self, object):
        """As a user would, so what the controller has added stays."""
        objects, serial = self._objects(object["kind"]), f"{next(self._serials):05}"
        old = objects.get(key_of(object), {"metadata": {}})
        new = {"uid": serial, "creationTimestamp": serial, "resourceVersion": "1", "generation": 1}
        metadata = new | old["metadata"] | object["metadata"]
        objects[key_of(object)] = old | copy.deepcopy(object) | {"metadata": metadata}

    def drop(self, object):
        self._change(path_of(object), {"metadata": {"deletionTimestamp": "now"}})

    async def get(self, path):
        return {"items": list(self.checkpoints.values())}

    async def create(self, collection, event):
        self.events.append(event)

    async def apply(self, objects):
        for object in objects:
            self.put(object)

    async def patch(self, path, changes, strategic=False):
        return self._change(path.removesuffix("/status"), changes)

    async def delete(self, path, uid):
        self._change(path, {"metadata": {"deletionTimestamp": "now"}})

    async def remove(self, object):
        self.drop(object)

    def _objects(self, kind):
        return self.view.mirrors[kind].objects if kind in self.view.mirrors else self.checkpoints

    def _change(self, path, changes):
        stores = [*map(self._objects, self.view.mirrors), self.checkpoints]
        (old,) = (each for store in stores for each in store.values() if path_of(each) == path)
        new = old | {part: old.get(part, {}) | changes[part] for part in changes}
        self._objects(new["kind"])[key_of(new)] = new
        if "deletionTimestamp" in new["metadata"] and not new["metadata"].get("finalizers"):
            del self._objects(new["kind"])[key_of(new)]
        return new


class WatchedAws(Aws):
    def __init__(self, clients):
        super().__init__(clients)
        self.writes, self.is_doomed = [], False

    async def call(self, service, operation, /, **request):
        answer = await super().call(service, operation, **request)
        if not operation.startswith("describe"):
            self.writes.append(operation)
            if self.is_doomed:
                raise Killed
        return answer


class World:
    def __init__(self, cloud, under_iam):
        self.ec2, self.elb = cloud.client("ec2"), cloud.client("elbv2")
        clients = {"ec2": self.ec2, "elbv2": self.elb}
        self.network = public_network(self.ec2)
        self.ec2.create_tags(Resources=self.network.subnets, Tags=[PUBLIC_TAG])
        if under_iam:
            iam = cloud.client("iam")
            ours, upstreams = (
                iam.create_policy(PolicyName=name, PolicyDocument=text)["Policy"]["Arn"]
                for name, text in (("ours", POLICY), ("up", load_balancer_controller_policy()))
            )
            user = new_user(iam, PermissionsBoundary=upstreams)
            iam.attach_user_policy(UserName=user["UserName"], PolicyArn=ours)
            clients = {s: cloud.client(s, credentials=user) for s in ("acm", *clients)}
        self.aws = WatchedAws(clients)
        self.kube = Kube()
        self.kube.put(service())
        spec = {"controller": "ingress.k8s.aws/alb"}
        self.kube.put(manifest("networking.k8s.io/v1", "IngressClass", "alb", spec=spec))
        self.restart()

    def restart(self):
        settings, kube = Settings("main", self.network.vpc), self.kube
        self.context = context = Context(self.aws, kube, kube.view, Events(kube, "test"), settings)
        self.stacks, self.bindings = stacks.Stacks(context), Bindings(context)
        asyncio.run(self.stacks.checkpoints.load())

    def apply(self, *objects):
        for object in objects:
            self.kube.put(object)
        return self.reconcile()

    def reconcile(self):
        """One pass over every stack and binding, and the writes to AWS that it made."""
        view, self.aws.writes = self.kube.view, []
        objects = [*view["Ingress"].values(), *view["Service"].values()]
        for stack in sorted({stack for each in objects for stack in stacks_of(each, view)}):
            asyncio.run(self.stacks.reconcile(stack.key))
        for key in list(view["TargetGroupBinding"]):
            asyncio.run(self.bindings.reconcile(key))
        return self.aws.writes

    def reconcile_through_kills(self):
        """The controller dies after each write, before it has seen the answer. Returns them all."""
        self.aws.is_doomed, writes = True, []
        while True:
            try:
                return writes + self.reconcile()
            except Killed:
                writes += self.aws.writes
                self.restart()

    def settle(self, run=None):
        """Until nothing is left to delete. The collector frees a security group in its own time."""
        until(lambda: not (run or self.reconcile)() and not self.leftovers())

    def leftovers(self):
        tagged = where("tag-key", "elbv2.k8s.aws/cluster")
        groups = self.ec2.describe_security_groups(Filters=tagged)["SecurityGroups"]
        objects = [*self.kube.view["Ingress"], *self.kube.view["TargetGroupBinding"]]
        targets = self.elb.describe_target_groups()["TargetGroups"]
        return self.balancers() + targets + groups + objects + list(self.kube.checkpoints)

    def warnings(self, name):
        about = [e for e in self.kube.events if e["involvedObject"]["name"] == name]
        return " ".join(event["message"] for event in about if event["type"] == "Warning")

    def balancers(self):
        return self.elb.describe_load_balancers()["LoadBalancers"]

    def paths(self):
        """Of the first listener of the only load balancer, in order."""
        (balancer,) = self.balancers()
        listeners = self.elb.describe_listeners(LoadBalancerArn=balancer["LoadBalancerArn"])
        rules = self.elb.describe_rules(ListenerArn=listeners["Listeners"][0]["ListenerArn"])
        every = [each for rule in rules["Rules"] for each in rule["Conditions"]]
        return [each["Values"][0] for each in every if each["Field"] == "path-pattern"]


@pytest.fixture
def world(cloud, monkeypatch, request):
    """No host runs here, so nothing waits for one.

    With a parameter, a call needs the consent of both our IAM policy and upstream's.
    """
    monkeypatch.setattr(stacks, "ACTIVATION_LOOKS", 0)
    monkeypatch.setattr(deploy_targets, "FILLING_LOOKS", 0)
    return World(cloud, getattr(request, "param", False))
