"""The steps of a drain, in an order that lets no request fail that could have been served.

Cluster-critical pods leave last, because the others' moves depend on them: the load balancer
controller is one. A step with a `patience` is a courtesy, and is passed over when that runs out.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from marram.cloud.autoscaling.records import Departure
from marram.cloud.database import Database
from marram.cloud.eks.nodes import Node
from marram.cloud.eks.records import Cluster
from marram.cloud.elb.observed import TargetHealth
from marram.cloud.elb.records import Target, TargetGroup
from marram.cloud.record import now
from marram.controllers import node_pods as pods
from marram.controllers.nodes import EXCLUDING_LABEL, NODES
from marram.kube.objects import KubeError, Object, key_of

if TYPE_CHECKING:
    from marram.kube.client import KubeClient

MOVE_PATIENCE = timedelta(seconds=60)
"""How long an evicted pod's replacement may take to serve."""
CORDON_LAG = timedelta(seconds=2)
"""A pod that comes later than this came in spite of the cordon, and would come again."""
STUCK_AFTER = timedelta(seconds=15)
"""Past the end of a pod's grace period."""


@dataclass(frozen=True)
class Wait:
    what: str
    blocked: bool = False
    """Whether someone may have to act."""


@dataclass
class Drain:
    """One pass over one node."""

    database: Database
    kube: "KubeClient"
    node: Node
    departure: Departure
    cordoned: datetime
    forced: bool
    """Whether a pod is deleted when its eviction is refused."""
    succeeded: bool
    """Whether a new node has come for its pods, so that waiting for them to move makes sense."""
    stalled: timedelta = timedelta()
    """How long the present step has made no progress."""
    evicted: bool = False

    async def await_other_targets(self) -> Wait | None:
        leaving = {each.id for each in self._round()}
        if self.succeeded and self._serves_alone(self.node.instance_id, leaving):
            return Wait("its load balancers to find another node healthy")
        return None

    async def leave_balancers(self) -> Wait | None:
        if self.node.takes_traffic:
            labels = {EXCLUDING_LABEL: "true"}
            await self.kube.patch(f"{NODES}/{self.node.name}", {"metadata": {"labels": labels}})
        if any(not each.draining_until for each in self._targets(self.node.instance_id)):
            return Wait("its load balancers to deregister it")
        return None

    async def finish_requests(self) -> Wait | None:
        if self.departure.reason != "deletion" and self._targets(self.node.instance_id):
            return Wait("the requests that pass through it to end")
        return None

    async def evict_ordinary(self) -> Wait | None:
        return await self._evict(critical_too=False)

    async def await_ordinary(self) -> Wait | None:
        return await self._await_replacements(critical=False)

    async def await_round(self) -> Wait | None:
        for other in self._round():
            if other.id != self.departure.id and position(other) < position_of("await_round"):
                return Wait(f"the ordinary pods of {other.id} to leave too")
        return None

    async def evict_critical(self) -> Wait | None:
        return await self._evict(critical_too=True)

    async def await_critical(self) -> Wait | None:
        return await self._await_replacements(critical=True)

    async def _evict(self, *, critical_too: bool) -> Wait | None:
        courteous = self.succeeded and self.stalled < MOVE_PATIENCE
        listed = await pods.unfinished(self.kube, None if courteous else self.node.name)
        going = [each for each in listed if pods.is_ending(each)]
        waits = []
        for pod in filter(self._must_move, listed):
            if pods.is_critical(pod) and not critical_too:
                continue
            if pods.is_ending(pod):
                waits.append(self._wait_for_end(pod))
            elif courteous and self._is_last_to_serve(pod, listed, going):
                waits.append(Wait(f"another pod to serve in place of {key_of(pod)}"))
            elif refusal := await self._evict_one(pod):
                waits.append(Wait(f"the eviction of pod {key_of(pod)}. {refusal}", blocked=True))
            else:
                self.evicted = True
                going.append(pod)
                waits.append(Wait(f"the pod {key_of(pod)} to stop"))
        return max(filter(None, waits), key=lambda wait: wait.blocked, default=None)

    async def _evict_one(self, pod: Object) -> KubeError | None:
        try:
            await self.kube.evict(pod["metadata"]["namespace"], pod["metadata"]["name"])
        except KubeError as refusal:
            if refusal.status != 404 and not self.forced:
                return refusal
            await self.kube.delete(pods.place_of(pod), pod["metadata"]["uid"])
        return None

    def _must_move(self, pod: Object) -> bool:
        return (
            pod["spec"].get("nodeName") == self.node.name
            and not pods.goes_with_node(pod)
            and pods.time_of(pod, "creationTimestamp") <= self.cordoned + CORDON_LAG
        )

    def _wait_for_end(self, pod: Object) -> Wait | None:
        if now() < pods.time_of(pod, "deletionTimestamp") + STUCK_AFTER:
            return Wait(f"the pod {key_of(pod)} to stop")
        stuck = Wait(f"the pod {key_of(pod)} to stop. Its grace period is over.", blocked=True)
        return None if self.forced else stuck

    def _is_last_to_serve(self, pod: Object, listed: list[Object], going: list[Object]) -> bool:
        """So a workload with several replicas keeps one even if it has no disruption budget."""
        siblings = pods.siblings(pod, listed)
        if not (siblings and pods.is_ready(pod)):
            return False
        if not any(pods.is_ready(each) and each not in going for each in siblings):
            return True
        return self._serves_alone(pods.address_of(pod), set(map(pods.address_of, going)))

    async def _await_replacements(self, *, critical: bool) -> Wait | None:
        if not self.succeeded:
            return None
        since = self.cordoned.replace(microsecond=0)
        for pod in await pods.unfinished(self.kube, None):
            new = pods.time_of(pod, "creationTimestamp") >= since
            if new and pods.is_starting_replica(pod) and pods.is_critical(pod) == critical:
                return Wait(f"the new pod {key_of(pod)} to be Ready")
        return None

    def _round(self) -> list[Departure]:
        """The nodes of its group that an update replaces together with it."""
        if self.departure.reason != "outdated":
            return []
        tx = self.database.read()
        return tx.all(Departure, group_key=self.departure.group_key, reason="outdated")

    def _targets(self, target_id: str) -> list[Target]:
        tx = self.database.read()
        vpc_id = tx.require(Cluster, self.node.cluster_id).vpc_id
        return [
            target
            for target in tx.all(Target, target_id=target_id)
            if (group := tx.get(TargetGroup, target.target_group_id)) and group.vpc_id == vpc_id
        ]

    def _serves_alone(self, target_id: str, leaving: set[str]) -> bool:
        """Whether some target group would be left with no healthy target."""
        tx = self.database.read()
        for own in self._targets(target_id):
            healthy = {
                target.target_id
                for target in tx.all(Target, target_group_id=own.target_group_id)
                if not target.draining_until
                if (health := tx.get(TargetHealth, target.id)) and health.state == "healthy"
            }
            if target_id in healthy and healthy <= {target_id, *leaving}:
                return True
        return False


@dataclass(frozen=True)
class Step:
    run: Callable[[Drain], Awaitable[Wait | None]]
    patience: timedelta | None = None

    @property
    def name(self) -> str:
        """Departures store it."""
        return self.run.__name__


STEPS = (
    Step(Drain.await_other_targets, timedelta(seconds=30)),
    Step(Drain.leave_balancers, timedelta(seconds=15)),
    Step(Drain.finish_requests, timedelta(seconds=5)),
    Step(Drain.evict_ordinary),
    Step(Drain.await_ordinary, MOVE_PATIENCE),
    Step(Drain.await_round),
    Step(Drain.evict_critical),
    Step(Drain.await_critical, MOVE_PATIENCE),
)


def position_of(name: str) -> int:
    return next((index for index, step in enumerate(STEPS) if step.name == name), 0)


def position(departure: Departure) -> int:
    return position_of(departure.step)
