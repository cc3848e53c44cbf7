"""Gives each stack its load balancer.

A member whose wish cannot be granted keeps its checkpoint, so that a fault is only ever that of
the object which has changed, and the rest of its group goes on.
"""

import asyncio
import time
from contextlib import suppress

import msgspec

from marram.guest.ingress.actions import target_groups_of
from marram.guest.ingress.calls import cluster_refusals
from marram.guest.ingress.checkpoints import Checkpoints
from marram.guest.ingress.claims import KINDS, claim_of, stacks_of
from marram.guest.ingress.context import Context
from marram.guest.ingress.deploy import Deployed, deploy
from marram.guest.ingress.inventory import Inventory
from marram.guest.ingress.lookups import issued_certificates, with_certificates
from marram.guest.ingress.merge import merge
from marram.guest.ingress.model import Member, Shape
from marram.guest.ingress.names import Stack
from marram.guest.ingress.plan_ingress import plan_ingress
from marram.guest.ingress.plan_service import plan_service
from marram.guest.ingress.problems import Missing, Problem, Refused
from marram.guest.ingress.resources import Resources
from marram.kube.finalizers import is_deleting, set_finalizer
from marram.kube.objects import KubeError, Object, path_of
from marram.wire.errors import AwsError

Members = dict[str, Member]
"""By the keys of their objects."""
Refusals = dict[bytes, tuple[Refused, float, float]]
"""By the members that were tried: the refusal, when it came, and for how long it stands."""

FIRST_REFUSAL_SECONDS = 10.0
LAST_REFUSAL_SECONDS = 600.0
ACTIVATION_LOOKS = 30
ACTIVATION_POLL_SECONDS = 0.1


class Stacks:
    def __init__(self, context: Context) -> None:
        self.checkpoints = Checkpoints(context.kube)
        self.inventory = Inventory(context.aws, context.settings)
        self._context = context
        self._refusals: dict[str, Refusals] = {}

    def objects(self, stack: Stack) -> dict[str, Object]:
        view = self._context.view
        every = view[KINDS[stack.domain]]
        keys = list(every) if stack.is_group else [stack.name]
        return {k: every[k] for k in keys if k in every and stack in stacks_of(every[k], view)}

    async def reconcile(self, key: str) -> str | None:
        """What it waits for. None once nothing is left of the stack."""
        stack = Stack.from_key(key)
        work = _Pass(self._context, self, stack, self._refusals.pop(key, {}))
        try:
            waiting_for = await work.run()
        except (AwsError, KubeError) as error:
            if not isinstance(error, KubeError) or error.status != 409:
                for object in work.objects.values():
                    await self._context.events.warn(object, Refused.reason, str(error))
            raise
        finally:
            if work.refusals:
                self._refusals[key] = work.refusals
        return waiting_for if waiting_for or work.objects else None


class _Pass:
    def __init__(self, context: Context, stacks: Stacks, stack: Stack, before: Refusals) -> None:
        self.objects = stacks.objects(stack)
        self.refusals: Refusals = {}
        self._earlier_refusals = before
        self._context = context
        self._events = context.events
        self._checkpoints = stacks.checkpoints
        self._inventory = stacks.inventory
        self._stack = stack
        self._kept: Members = {}
        self._wished: Members = {}
        self._leaving: set[str] = set()
        self._problems: dict[str, Problem] = {}
        self._waits: list[str] = []

    async def run(self) -> str:
        for key, object in self.objects.items():
            await self._plan(key, object)
        await self._find_certificates()
        await self._add_finalizers()
        members, deployed = await self._grant()
        for key, problem in self._problems.items():
            await self._events.warn(self.objects[key], problem.reason, str(problem))
            # What was granted to the others may have ended a conflict.
            if isinstance(problem, Missing | Refused) or members != self._kept:
                self._waits.append(str(problem))
        if deployed:
            self._waits += await self._report(members, deployed)
        return " ".join(dict.fromkeys(filter(None, self._waits)))

    async def _plan(self, key: str, object: Object) -> None:
        view, settings = self._context.view, self._context.settings
        warnings: list[str] = []
        kept = self._checkpoints.of(object, self._stack)
        try:
            claim = claim_of(object, view)
            if claim is None or (claim.stack != self._stack and not _can_overlap(kept)):
                self._leaving.add(key)
                return
            if claim.stack != self._stack:
                # It is served here until that stack has taken its checkpoint.
                self._waits.append(f"{claim.stack.name} to serve {key}.")
            elif object["kind"] == "Service":
                self._wished[key] = plan_service(object, settings, warnings)
            else:
                services = view["Service"]
                self._wished[key] = plan_ingress(object, claim.params, services, settings, warnings)
        except Problem as problem:
            self._problems[key] = problem
        if kept:
            self._kept[key] = kept
        for warning in dict.fromkeys(warnings):
            await self._events.warn(object, "PartlyApplied", warning)

    async def _find_certificates(self) -> None:
        uncovered = [key for key, member in self._wished.items() if member.uncovered_hosts]
        issued = await issued_certificates(self._context.aws) if uncovered else {}
        for key in uncovered:
            try:
                self._wished[key] = with_certificates(self._wished.pop(key), issued)
            except Problem as problem:
                self._problems[key] = problem

    async def _add_finalizers(self) -> None:
        for key in list(self._wished):
            try:
                with cluster_refusals():
                    self.objects[key] = await set_finalizer(
                        self._context.kube, self.objects[key], self._stack.finalizer, present=True
                    )
            except Refused as refusal:
                del self._wished[key]
                self._problems[key] = refusal

    async def _grant(self) -> tuple[Members, Deployed | None]:
        """Tries all the changes together, then each alone, and ends on those that were granted."""
        granted, deployed = dict(self._kept), None
        changes = {key: new for key, new in self._wished.items() if new != self._kept.get(key)}
        alone = [{key: changes[key]} for key in sorted(changes, key=self._age)]
        for attempt in [changes, *alone] if len(changes) > 1 else alone:
            try:
                deployed = await self._attempt(granted | attempt, set(attempt))
            except Problem as problem:
                deployed = None
                self._problems |= dict.fromkeys(attempt, problem)
                continue
            granted |= attempt
            for key, member in attempt.items():
                self._problems.pop(key, None)
                await self._checkpoints.save(self.objects[key], self._stack, member)
            if attempt is changes:
                break
        # With nothing to go back to, what a failed attempt has made is left for the next.
        if deployed is None and (granted or self._leaving or not self.objects):
            try:
                deployed = await self._attempt(granted, set())
            except Problem as problem:
                self._problems = dict.fromkeys(self.objects, problem) | self._problems
        return granted, deployed

    def _age(self, key: str) -> tuple[str, str]:
        return self.objects[key]["metadata"]["creationTimestamp"], key

    async def _attempt(self, members: Members, changed: set[str]) -> Deployed:
        context, stack = self._context, self._stack
        plan = merge(stack, members.values(), context.settings) if members else None
        for gap in plan.gaps if plan else ():
            if gap.source in changed:
                raise Problem(gap.message)
        # To try a refused change is to make part of it and undo that, so it is not done often.
        tried, now = msgspec.json.encode(members, order="sorted"), time.monotonic()
        seconds = FIRST_REFUSAL_SECONDS
        if earlier := self._earlier_refusals.get(tried):
            if now < earlier[1] + earlier[2]:
                self.refusals[tried] = earlier
                raise earlier[0].with_traceback(None)
            seconds = min(earlier[2] * 2, LAST_REFUSAL_SECONDS)
        resources = Resources(context.aws, self._inventory, context.settings, stack)
        resources.notes += plan.gaps if plan else ()
        try:
            orphaned = not self.objects
            return await deploy(resources, context.kube, context.view, plan, orphaned=orphaned)
        except Refused as refusal:
            if changed and (len(members) > 1 or self._kept):
                self.refusals[tried] = refusal, now, seconds
            raise

    async def _report(self, members: Members, deployed: Deployed) -> list[str]:
        for note in deployed.notes:
            for key in [note.source] if note.source else members:
                await self._events.warn(self.objects[key], "PartlyApplied", note.message)
        for key in self._leaving:
            if deployed.leftover and not members:
                await self._events.normal(self.objects[key], "Deleting", deployed.leftover)
            else:
                await self._release(self.objects[key])
        if deployed.balancer is None:
            return [deployed.leftover]
        balancer = await self._once_active(deployed.balancer)
        state, name = balancer["State"], balancer["LoadBalancerName"]
        if state["Code"].startswith("active"):
            for key in members.keys() & self._wished.keys() - self._problems.keys():
                await self._publish(key, balancer["DNSName"])
            for key in members.keys() & self._problems.keys():
                await self._set_addresses(self.objects[key], [{"hostname": balancer["DNSName"]}])
            return [deployed.leftover]
        wait = f"The load balancer {name} is {state['Code']}. {state.get('Reason', '')}".strip()
        say = self._events.warn if state["Code"] == "failed" else self._events.normal
        for key in members:
            await say(self.objects[key], "WaitingForLoadBalancer", wait)
        return [wait]

    async def _once_active(self, balancer: Shape) -> Shape:
        """A new one is active in a moment, which is not worth another pass."""
        for look in range(ACTIVATION_LOOKS):
            if balancer["State"]["Code"] != "provisioning":
                break
            await asyncio.sleep(ACTIVATION_POLL_SECONDS if look else 0)
            answer = await self._context.aws.call(
                "elbv2", "describe_load_balancers", LoadBalancerArns=[balancer["LoadBalancerArn"]]
            )
            (balancer,) = answer["LoadBalancers"]
        return balancer

    async def _publish(self, key: str, hostname: str) -> None:
        object = self.objects[key]
        changed = await self._set_addresses(object, [{"hostname": hostname}]) is not object
        if changed or self._wished[key] != self._kept.get(key):
            await self._events.normal(object, "SuccessfullyReconciled", f"It is at {hostname}.")

    async def _set_addresses(self, object: Object, addresses: list[Object]) -> Object:
        if _addresses_of(object) == addresses:
            return object
        status = {"status": {"loadBalancer": {"ingress": addresses or None}}}
        return await self._context.kube.patch(f"{path_of(object)}/status", status)

    async def _release(self, object: Object) -> None:
        await self._checkpoints.forget(object, self._stack)
        with suppress(Problem):
            if not is_deleting(object) and claim_of(object, self._context.view) is None:
                foreign = [a for a in _addresses_of(object) if ".elb." not in a.get("hostname", "")]
                object = await self._set_addresses(object, foreign)
        await set_finalizer(self._context.kube, object, self._stack.finalizer, present=False)


def _addresses_of(object: Object) -> list[Object]:
    return list(object.get("status", {}).get("loadBalancer", {}).get("ingress", ()))


def _can_overlap(member: Member | None) -> bool:
    """Whether two load balancers can serve it at once. They can share no name or target group."""
    if member is None or member.balancer.name:
        return False
    return target_groups_of(member.listeners) <= {group.id for group in member.target_groups}
