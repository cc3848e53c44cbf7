"""An object's health, in Argo CD's words. A kind with no rule has none."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from marram.gitops.sync.tracking import Ref
from marram.kube.finalizers import is_deleting
from marram.kube.objects import Object, condition_of

BEST_TO_WORST = ("Healthy", "Suspended", "Progressing", "Missing", "Degraded", "Unknown")


class Health(NamedTuple):
    status: str
    message: str = ""


HEALTHY, MISSING = Health("Healthy"), Health("Missing")


def health_of(live: Object) -> Health | None:
    if is_deleting(live):
        return Health("Progressing", "It is being deleted.")
    return own_health(live)


def own_health(live: Object) -> Health | None:
    """Whether or not it is being deleted."""
    ref = Ref.of(live)
    if (rule := _RULES.get((ref.group, ref.kind))) is None:
        return None
    status = live.get("status") or {}
    if ref.group == "apps" and status.get("observedGeneration", 0) < live["metadata"]["generation"]:
        return Health("Progressing", "Its controller has not seen the latest change.")
    return rule(live.get("spec") or {}, status)


def worst(healths: Iterable[Health | None]) -> str:
    statuses = (each.status for each in healths if each)
    return max(statuses, key=BEST_TO_WORST.index, default="Healthy")


def _holds(status: Object, type: str) -> bool:
    return condition_of(status, type).get("status") == "True"


def _says(status: Object, type: str, otherwise: str = "") -> str:
    return str(condition_of(status, type).get("message") or otherwise)


def _counted(wanted: int, **counts: int) -> Health:
    for word, count in counts.items():
        if count < wanted:
            return Health("Progressing", f"{count} of {wanted} pods are {word}.")
    return HEALTHY


def _deployment(spec: Object, status: Object) -> Health:
    if spec.get("paused"):
        return Health("Suspended", "Its rollout is paused.")
    if condition_of(status, "Progressing").get("reason") == "ProgressDeadlineExceeded":
        return Health("Degraded", _says(status, "Progressing"))
    if _holds(status, "ReplicaFailure"):
        return Health("Progressing", _says(status, "ReplicaFailure"))
    updated = status.get("updatedReplicas", 0)
    if updated >= spec["replicas"] and (old := status.get("replicas", 0) - updated):
        return Health("Progressing", f"{old} pods of an earlier revision remain.")
    return _counted(spec["replicas"], updated=updated, available=status.get("availableReplicas", 0))


def _stateful_set(spec: Object, status: Object) -> Health:
    ready, strategy = status.get("readyReplicas", 0), spec["updateStrategy"]
    if ready < spec["replicas"] or strategy["type"] == "OnDelete":
        return _counted(spec["replicas"], ready=ready)
    held_back = strategy.get("rollingUpdate", {}).get("partition", 0)
    return _counted(spec["replicas"] - held_back, updated=status.get("updatedReplicas", 0))


def _daemon_set(spec: Object, status: Object) -> Health:
    if spec["updateStrategy"]["type"] == "OnDelete":
        return HEALTHY
    updated, available = status.get("updatedNumberScheduled", 0), status.get("numberAvailable", 0)
    return _counted(status["desiredNumberScheduled"], updated=updated, available=available)


def _replica_set(spec: Object, status: Object) -> Health:
    if _holds(status, "ReplicaFailure"):
        return Health("Degraded", _says(status, "ReplicaFailure"))
    return _counted(spec["replicas"], available=status.get("availableReplicas", 0))


def _job(spec: Object, status: Object) -> Health:
    for type, word in (("Failed", "Degraded"), ("Complete", "Healthy"), ("Suspended", "Suspended")):
        if _holds(status, type):
            return Health(word, _says(status, type))
    return Health("Progressing", "It has not finished.")


def _pod(spec: Object, status: Object) -> Health:
    if status.get("phase") in ("Succeeded", "Failed"):
        return _phased(spec, status)
    if spec["restartPolicy"] != "Always":
        return Health("Progressing", "It has not finished.")
    for container in status.get("containerStatuses", ()):
        reason = container["state"].get("waiting", {}).get("reason", "")
        if reason.startswith("Err") or reason.endswith(("Error", "BackOff")):
            return Health("Degraded", f"Its container {container['name']} is in {reason}.")
    return _when("Ready")(spec, status)


def _phased(spec: Object, status: Object) -> Health:
    phase = status.get("phase") or "Pending"
    if phase in ("Bound", "Succeeded"):
        return HEALTHY
    word = "Degraded" if phase in ("Lost", "Failed", "Error") else "Progressing"
    return Health(word, status.get("message") or f"It is {phase}.")


def _addressed(spec: Object, status: Object) -> Health:
    if status.get("loadBalancer", {}).get("ingress"):
        return HEALTHY
    return Health("Progressing", "It has no load balancer yet.")


def _service(spec: Object, status: Object) -> Health:
    return _addressed(spec, status) if spec["type"] == "LoadBalancer" else HEALTHY


def _autoscaler(spec: Object, status: Object) -> Health:
    for each in status.get("conditions") or ():
        if each["status"] == "False" and each["reason"].startswith(("Failed", "Invalid")):
            return Health("Degraded", each["message"])
    return _when("AbleToScale")(spec, status)


def _application_set(spec: Object, status: Object) -> Health:
    if _holds(status, "ErrorOccurred"):
        return Health("Degraded", _says(status, "ErrorOccurred"))
    return _when("ResourcesUpToDate")(spec, status)


def _when(type: str) -> Callable[[Object, Object], Health]:
    def rule(spec: Object, status: Object) -> Health:
        if _holds(status, type):
            return HEALTHY
        return Health("Progressing", _says(status, type, f"It is not {type} yet."))

    return rule


# An Application has no rule, so a parent never waits for its children.
_RULES: dict[tuple[str, str], Callable[[Object, Object], Health]] = {
    ("", "PersistentVolumeClaim"): _phased,
    ("", "Pod"): _pod,
    ("", "Service"): _service,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): _when("Established"),
    ("apiregistration.k8s.io", "APIService"): _when("Available"),
    ("apps", "DaemonSet"): _daemon_set,
    ("apps", "Deployment"): _deployment,
    ("apps", "ReplicaSet"): _replica_set,
    ("apps", "StatefulSet"): _stateful_set,
    ("argoproj.io", "ApplicationSet"): _application_set,
    ("argoproj.io", "Workflow"): _phased,
    ("autoscaling", "HorizontalPodAutoscaler"): _autoscaler,
    ("batch", "Job"): _job,
    ("networking.k8s.io", "Ingress"): _addressed,
    **{
        (group, kind): _when("Ready")
        for group, kinds in {
            "cert-manager.io": ("Certificate", "ClusterIssuer", "Issuer"),
            "external-secrets.io": ("ClusterSecretStore", "ExternalSecret", "SecretStore"),
        }.items()
        for kind in kinds
    },
}
