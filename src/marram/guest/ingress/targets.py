"""The targets that a TargetGroupBinding should have."""

from collections.abc import Iterator
from typing import NamedTuple

from marram.guest.ingress.labels import selects
from marram.guest.ingress.names import GATE_PREFIX
from marram.guest.ingress.problems import Problem
from marram.guest.ingress.service_ports import backend_port, find_port
from marram.guest.ingress.view import View, condition_of, namespace_of
from marram.kube.finalizers import is_deleting
from marram.kube.objects import Object

EXCLUDING_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
DOOMED_TAINT = "ToBeDeletedByClusterAutoscaler"


class Target(NamedTuple):
    id: str
    port: int


def wanted_targets(binding: Object, view: View) -> dict[Target, Object | None]:
    """Each with its pod, if it has one."""
    spec, key = binding["spec"], service_key(binding)
    if (service := view["Service"].get(key)) is None:
        raise Problem(f"The Service {key} does not exist.")
    port = find_port(service, spec["serviceRef"]["port"])
    if spec["targetType"] == "ip":
        return dict(_pods(binding, port.get("name", ""), view))
    number = int(backend_port(service, port, "instance"))
    return {Target(id, number): None for id in _instances(spec.get("nodeSelector", {}), view)}


def service_key(binding: Object) -> str:
    return f"{namespace_of(binding)}/{binding['spec']['serviceRef']['name']}"


def service_of_slice(slice: Object) -> str:
    name = slice["metadata"].get("labels", {}).get("kubernetes.io/service-name")
    return f"{namespace_of(slice)}/{name}"


def slices_of(binding: Object, view: View) -> list[Object]:
    key, slices = service_key(binding), view["EndpointSlice"].values()
    return [s for s in slices if service_of_slice(s) == key and s["addressType"] == "IPv4"]


def gate_of(binding_name: str) -> str:
    return GATE_PREFIX + binding_name


def gates_of(pod: Object) -> list[str]:
    gates = (each["conditionType"] for each in pod["spec"].get("readinessGates", ()))
    return [gate for gate in gates if gate.startswith(GATE_PREFIX)]


def instance_of(node: Object) -> str | None:
    provider = node["spec"].get("providerID", "")
    return provider.rpartition("/")[2] if provider.startswith("aws://") else None


def takes_traffic(node: Object) -> bool:
    doomed = any(taint["key"] == DOOMED_TAINT for taint in node["spec"].get("taints", ()))
    excluded = EXCLUDING_LABEL in node["metadata"].get("labels", {})
    return not (doomed or excluded or is_deleting(node))


def _pods(binding: Object, port_name: str, view: View) -> Iterator[tuple[Target, Object | None]]:
    gate = gate_of(binding["metadata"]["name"])
    for slice in slices_of(binding, view):
        numbers = [p["port"] for p in slice.get("ports") or () if p.get("name", "") == port_name]
        for endpoint in slice.get("endpoints") or ():
            state, name = endpoint.get("conditions", {}), endpoint.get("targetRef", {}).get("name")
            pod = view["Pod"].get(f"{namespace_of(slice)}/{name}")
            # The pod says that it is going a moment before its endpoint does.
            if state.get("terminating") or (pod and is_deleting(pod)):
                continue
            if state.get("ready", True) or (pod and _waits_at(gate, pod)):
                for number in numbers:
                    yield Target(endpoint["addresses"][0], number), pod


def _waits_at(gate: str, pod: Object) -> bool:
    """It cannot be Ready until it has been registered, and found healthy."""
    return gate in gates_of(pod) and condition_of(pod, "ContainersReady").get("status") == "True"


def _instances(selector: Object, view: View) -> list[str]:
    nodes = [
        node for node in view["Node"].values() if takes_traffic(node) and selects(selector, node)
    ]
    # When every node is silent, the fault is more likely the control plane's.
    for status in ("True", "Unknown"):
        if found := [node for node in nodes if condition_of(node, "Ready").get("status") == status]:
            return [id for id in map(instance_of, found) if id]
    return []
