"""Keeps each TargetGroupBinding's targets registered, and opens its pods' readiness gates."""

from datetime import UTC, datetime

from marram.guest.ingress.calls import batches, write
from marram.guest.ingress.context import Context
from marram.guest.ingress.model import Shape
from marram.guest.ingress.names import BINDING_FINALIZER
from marram.guest.ingress.problems import Missing, Problem, Refused
from marram.guest.ingress.targets import Target, gate_of, gates_of, wanted_targets
from marram.guest.ingress.view import condition_of
from marram.kube.finalizers import has_finalizer, is_deleting, set_finalizer
from marram.kube.objects import KubeError, Object, key_of, path_of
from marram.wire.errors import AwsError

TARGETS_IN_A_CALL = 200
SERVING = ("healthy", "unavailable")
"""The second is the state of every target whose group has no health check."""
NO_SUCH_GROUP = ("TargetGroupNotFound", "ValidationError")


class Bindings:
    def __init__(self, context: Context) -> None:
        self._aws = context.aws
        self._kube = context.kube
        self._view = context.view
        self._events = context.events

    async def reconcile(self, key: str) -> str | None:
        """What it waits for. None once the binding is gone."""
        binding = self._view["TargetGroupBinding"].get(key)
        try:
            if binding and not is_deleting(binding):
                return await self._fill(binding)
            await self._open_gates_of_no_binding(key)
            if binding and has_finalizer(binding, BINDING_FINALIZER):
                await self._empty(binding)
        except (Problem, AwsError) as error:
            if binding:
                await self._events.warn(binding, "FailedUpdateTargets", str(error))
            return str(error) if isinstance(error, AwsError | Missing | Refused) else ""
        return None

    async def _fill(self, binding: Object) -> str:
        binding = await self._completed(binding)
        arn = binding["spec"]["targetGroupARN"]
        if (first := self._first_to_bind(binding)) != key_of(binding):
            raise Missing(f"The TargetGroupBinding {first} already fills this target group.")
        binding = await set_finalizer(self._kube, binding, BINDING_FINALIZER, present=True)
        present = await self._registered(arn)
        try:
            wanted = wanted_targets(binding, self._view)
        except Problem:
            # Their addresses may soon be other pods'.
            await self._change("deregister", arn, list(present))
            raise
        await self._change("deregister", arn, [each for each in present if each not in wanted])
        refusal = await self._register(arn, [each for each in wanted if each not in present])
        gate, waiting = gate_of(binding["metadata"]["name"]), []
        for target, pod in wanted.items():
            if pod and _is_held(pod, gate):
                health = present.get(target, {"State": "initial"})
                await self._set_gate(pod, gate, health)
                waiting += [] if health["State"] in SERVING else [pod["metadata"]["name"]]
        if refusal:
            raise refusal
        generation = {"observedGeneration": binding["metadata"]["generation"]}
        if binding.get("status") != generation:
            await self._kube.patch(f"{path_of(binding)}/status", {"status": generation})
        return f"{', '.join(sorted(waiting))} to be healthy." if waiting else ""

    async def _empty(self, binding: Object) -> None:
        if (arn := binding["spec"].get("targetGroupARN")) and (
            self._first_to_bind(binding) == key_of(binding)
        ):
            try:
                await self._change("deregister", arn, list(await self._registered(arn)))
            except (AwsError, Refused) as error:
                if error.code not in NO_SUCH_GROUP:
                    raise
        await set_finalizer(self._kube, binding, BINDING_FINALIZER, present=False)

    async def _completed(self, binding: Object) -> Object:
        """With the ARN and the target type, which its author may leave out."""
        spec = binding["spec"]
        if spec.get("targetGroupARN") and "targetType" in spec and "status" in binding:
            return binding
        named = {"TargetGroupArns": [spec["targetGroupARN"]]} if spec.get("targetGroupARN") else {}
        answer = await self._aws.call(
            "elbv2", "describe_target_groups", **(named or {"Names": [spec["targetGroupName"]]})
        )
        (group,) = answer["TargetGroups"]
        facts = {"targetGroupARN": group["TargetGroupArn"], "targetType": group["TargetType"]}
        for field, fact in (("targetType", group["TargetType"]), ("vpcID", group.get("VpcId"))):
            if spec.get(field, fact) != fact:
                raise Problem(f"Its {field} is {spec[field]}, but the target group's is {fact}.")
        if facts.items() <= spec.items():
            return binding
        return await self._kube.patch(path_of(binding), {"spec": facts})

    def _first_to_bind(self, binding: Object) -> str:
        """Two bindings of one target group would deregister each other's targets for ever."""
        arn, every = binding["spec"]["targetGroupARN"], self._view["TargetGroupBinding"].values()
        rivals = [each for each in every if each["spec"].get("targetGroupARN") == arn]

        def seniority(each: Object) -> tuple[bool, str, str]:
            return "status" not in each, each["metadata"]["creationTimestamp"], key_of(each)

        return key_of(min([binding, *rivals], key=seniority))

    async def _registered(self, arn: str) -> dict[Target, Shape]:
        answer = await self._aws.call("elbv2", "describe_target_health", TargetGroupArn=arn)
        return {
            Target(each["Target"]["Id"], each["Target"]["Port"]): each["TargetHealth"]
            for each in answer["TargetHealthDescriptions"]
            if each["TargetHealth"].get("Reason") != "Target.DeregistrationInProgress"
        }

    async def _register(self, arn: str, targets: list[Target]) -> Refused | None:
        """One that is refused, such as a terminated instance, keeps no other out."""
        try:
            await self._change("register", arn, targets)
        except Refused as refusal:
            for target in targets if len(targets) > 1 else ():
                await self._register(arn, [target])
            return refusal
        return None

    async def _change(self, verb: str, arn: str, targets: list[Target]) -> None:
        for batch in batches(targets, TARGETS_IN_A_CALL):
            shapes = [{"Id": target.id, "Port": target.port} for target in batch]
            await write(self._aws, "elbv2", f"{verb}_targets", TargetGroupArn=arn, Targets=shapes)

    async def _open_gates_of_no_binding(self, key: str) -> None:
        namespace, name = key.split("/")
        gone = {"State": "healthy", "Description": "No TargetGroupBinding has this name."}
        for pod in self._view.within(namespace, "Pod"):
            if _is_held(pod, gate_of(name)):
                await self._set_gate(pod, gate_of(name), gone)

    async def _set_gate(self, pod: Object, gate: str, health: Shape) -> None:
        before = condition_of(pod, gate)
        condition = {
            "type": gate,
            "status": str(health["State"] in SERVING),
            "reason": health.get("Reason"),
            "message": health.get("Description"),
        }
        if all(before.get(name) == value for name, value in condition.items()):
            return
        if before.get("status") != condition["status"]:
            condition["lastTransitionTime"] = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        # The uid keeps it from a later pod of the same name.
        changes = {
            "metadata": {"uid": pod["metadata"]["uid"]},
            "status": {"conditions": [condition]},
        }
        try:
            await self._kube.patch(f"{path_of(pod)}/status", changes, strategic=True)
        except KubeError as error:
            if error.status not in (404, 409, 422):
                raise


def _is_held(pod: Object, gate: str) -> bool:
    """As upstream, a gate that has opened stays open."""
    return gate in gates_of(pod) and condition_of(pod, gate).get("status") != "True"
