"""Which change wakes which reconciler."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING

from marram.guest.ingress.bindings import Bindings
from marram.guest.ingress.claims import KINDS, stacks_of
from marram.guest.ingress.context import Context, Patience
from marram.guest.ingress.names import GATE_PREFIX, stack_of_binding
from marram.guest.ingress.node_access import NodeAccess
from marram.guest.ingress.settings import Settings
from marram.guest.ingress.stacks import Stacks
from marram.guest.ingress.targets import gates_of, service_key, service_of_slice, takes_traffic
from marram.guest.ingress.view import View, condition_of, namespace_of
from marram.kube.events import Events
from marram.kube.finalizers import is_deleting
from marram.kube.objects import KubeError, Object, key_of
from marram.reconcile.queue import SETTLED, Outcome, WorkQueue
from marram.wire.errors import AwsError

if TYPE_CHECKING:
    from marram.guest.control.aws import Aws
    from marram.kube.client import KubeClient

NAME = "aws-load-balancer-controller"
ALL = "all"
"""The key of work that is about the whole cluster."""


class Controller:
    def __init__(self, aws: "Aws", kube: "KubeClient", settings: Settings) -> None:
        self.view = View(kube, self._on_change)
        self.is_active = False
        """Not before the cluster has been read, and not while upstream's controller runs."""
        self.on_webhooks_change: Callable[[], None] = lambda: None
        self._kube = kube
        self._events = Events(kube, NAME)
        context = Context(aws, kube, self.view, self._events, settings)
        self._stacks = Stacks(context)
        self._stack_work = self._queue("stacks", self._stacks.reconcile)
        self._binding_work = self._queue("bindings", Bindings(context).reconcile)
        self._access_work = self._queue("node access", NodeAccess(context).reconcile)
        self._sweep_work = self._queue("sweep", self._sweep)
        self._duty_work = WorkQueue("duty", self._decide_duty)
        self._rivals: dict[str, Object] = {}
        self.decided = asyncio.Event()
        """Set once `is_active` means something."""

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for mirror in self.view.mirrors.values():
                    tasks.create_task(mirror.run())
                self._duty_work.wake(ALL)
        finally:
            queues = (self._stack_work, self._binding_work, self._access_work, self._sweep_work)
            for queue in (self._duty_work, *queues):
                await queue.close()

    def _queue(self, name: str, reconcile: Callable[[str], Awaitable[str | None]]) -> WorkQueue:
        patience = Patience()

        async def one_pass(key: str) -> Outcome:
            if not self.is_active:
                return SETTLED
            try:
                # Cut off or outliving its cluster, a pod would make AWS match a stale view.
                await self._kube.get("/version")
                waiting_for = await reconcile(key)
            except (AwsError, KubeError) as error:
                waiting_for = str(error)
            delay = patience.delay(key, waiting_for or "")
            return SETTLED if waiting_for is None else Outcome(waiting_for, delay)

        return WorkQueue(name, one_pass)

    async def _decide_duty(self, key: str) -> Outcome:
        for mirror in self.view.mirrors.values():
            await mirror.listed.wait()
        if self._rivals:
            self.is_active = False
            self.decided.set()
            message = f"Marram's own {NAME} does nothing while this pod runs."
            for pod in list(self._rivals.values()):
                await self._events.normal(pod, "BuiltInControllerStandsDown", message)
            return Outcome(f"the end of {min(self._rivals, default='')}, which is upstream's.")
        if not self.is_active:
            await self._stacks.checkpoints.load()
            self.is_active = True
            self.decided.set()
            for kind in (*KINDS.values(), "TargetGroupBinding", "Pod"):
                for object in self.view[kind].values():
                    self._on_change(kind, None, object)
            self._access_work.wake(ALL)
            self._sweep_work.wake(ALL)
        return SETTLED

    async def _sweep(self, key: str) -> None:
        """For what belongs to an object that was deleted by force while no controller ran."""
        for stack in await self._stacks.inventory.by_stack():
            if not self._stacks.objects(stack):
                self._stack_work.wake(stack.key)

    def _on_change(self, kind: str, before: Object | None, after: Object | None) -> None:
        both = [each for each in (before, after) if each]
        if kind == "MutatingWebhookConfiguration":
            self.on_webhooks_change()
        if kind == "Pod" and any(map(_is_upstream, both)):
            self._rivals = {k: pod for k, pod in self.view["Pod"].items() if _is_upstream(pod)}
            self._duty_work.wake(ALL)
        if not self.is_active or (before and after and _gist(before) == _gist(after)):
            return
        object, every_binding = both[-1], self.view["TargetGroupBinding"].values()
        match kind:
            case "Ingress":
                self._wake_stacks(both)
            case "IngressClass" | "IngressClassParams":
                self._wake_stacks(self.view["Ingress"].values())
            case "Namespace":
                self._wake_stacks(self.view.within(key_of(object), "Ingress"))
            case "Service":
                name, near = object["metadata"]["name"], self.view.within
                users = [
                    each for each in near(namespace_of(object), "Ingress") if name in str(each)
                ]
                self._wake_stacks([*both, *users])
                self._wake_bindings(b for b in every_binding if service_key(b) == key_of(object))
            case "EndpointSlice":
                bound = [b for b in every_binding if service_key(b) == service_of_slice(object)]
                self._wake_bindings(b for b in bound if b["spec"].get("targetType") == "ip")
                if bound and (before or {}).get("ports") != (after or {}).get("ports"):
                    self._access_work.wake(ALL)
            case "Pod":
                for gate in gates_of(object):
                    name = gate.removeprefix(GATE_PREFIX)
                    self._binding_work.wake(f"{namespace_of(object)}/{name}")
            case "Node":
                self._wake_bindings(b for b in every_binding if b["spec"].get("targetType") != "ip")
                if every_binding:
                    self._access_work.wake(ALL)
            case "TargetGroupBinding":
                self._wake_bindings([object])
                self._access_work.wake(ALL)
                if stack := stack_of_binding(object):
                    self._stack_work.wake(stack.key)

    def _wake_stacks(self, objects: Iterable[Object]) -> None:
        for stack in {stack for object in objects for stack in stacks_of(object, self.view)}:
            self._stack_work.wake(stack.key)

    def _wake_bindings(self, bindings: Iterable[Object]) -> None:
        for binding in bindings:
            self._binding_work.wake(key_of(binding))


def _gist(object: Object) -> object:
    """What matters of an object: not a heartbeat, nor what the controller itself writes."""
    metadata = object["metadata"]
    common = metadata["uid"], metadata.get("labels"), is_deleting(object)
    match object["kind"]:
        case "Pod":
            return common, condition_of(object, "ContainersReady").get("status")
        case "Node":
            ready = condition_of(object, "Ready").get("status")
            return common, ready, takes_traffic(object), object["spec"].get("providerID")
        case "EndpointSlice":
            return common, object.get("endpoints"), object.get("ports")
    return common, metadata.get("annotations"), object.get("spec")


def _is_upstream(pod: Object) -> bool:
    labels = pod["metadata"].get("labels", {})
    named = labels.get("app.kubernetes.io/name") == NAME and labels.get("k8s-app") != NAME
    return bool(named and pod.get("status", {}).get("phase") == "Running")
