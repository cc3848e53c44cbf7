"""What the webhook changes in new pods and Services, as JSON patches."""

from marram.guest.ingress.labels import selects
from marram.guest.ingress.names import SERVICE_CLASS
from marram.guest.ingress.targets import gate_of, gates_of, service_key
from marram.guest.ingress.view import View
from marram.kube.finalizers import is_deleting
from marram.kube.objects import Object

MOST_GATE_NAME_CHARACTERS = 63


def patch_for(request: Object, view: View) -> list[Object]:
    if request["kind"]["kind"] == "Pod":
        return _gates(request["namespace"], request["object"], view)
    spec = request["object"]["spec"]
    if spec.get("type") != "LoadBalancer" or spec.get("loadBalancerClass"):
        return []
    # A class cannot change, so a Service that is replaced from its manifest needs it again.
    old = request.get("oldObject")
    if old and old["spec"].get("loadBalancerClass") != SERVICE_CLASS:
        return []
    return [{"op": "add", "path": "/spec/loadBalancerClass", "value": SERVICE_CLASS}]


def _gates(namespace: str, pod: Object, view: View) -> list[Object]:
    def will_register(binding: Object) -> bool:
        service = view["Service"].get(service_key(binding), {"spec": {}})
        labels = service["spec"].get("selector")
        by_address = binding["spec"].get("targetType") == "ip" and not is_deleting(binding)
        return by_address and bool(labels) and selects({"matchLabels": labels}, pod)

    bindings = filter(will_register, view.within(namespace, "TargetGroupBinding"))
    names = sorted(binding["metadata"]["name"] for binding in bindings)
    gates = [gate_of(name) for name in names if len(name) <= MOST_GATE_NAME_CHARACTERS]
    added = [{"conditionType": gate} for gate in gates if gate not in gates_of(pod)]
    every = [*(pod["spec"].get("readinessGates") or ()), *added]
    return [{"op": "add", "path": "/spec/readinessGates", "value": every}] if added else []
