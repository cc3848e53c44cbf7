"""The cluster's objects that the controller follows."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from marram.guest.ingress.names import API_GROUP
from marram.kube.mirror import Mirror
from marram.kube.objects import Object

if TYPE_CHECKING:
    from marram.kube.client import KubeClient

COLLECTIONS = {
    "Ingress": "/apis/networking.k8s.io/v1/ingresses",
    "IngressClass": "/apis/networking.k8s.io/v1/ingressclasses",
    "IngressClassParams": f"/apis/{API_GROUP}/v1beta1/ingressclassparams",
    "TargetGroupBinding": f"/apis/{API_GROUP}/v1beta1/targetgroupbindings",
    "EndpointSlice": "/apis/discovery.k8s.io/v1/endpointslices",
    "MutatingWebhookConfiguration": (
        "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
    ),
    **{kind: f"/api/v1/{kind.lower()}s" for kind in ("Service", "Pod", "Node", "Namespace")},
}

OnChange = Callable[[str, Object | None, Object | None], None]
"""Gets the kind, and the object before and after."""


class View:
    def __init__(self, kube: "KubeClient", on_change: OnChange) -> None:
        self.mirrors = {
            kind: Mirror(kube, path, partial(on_change, kind)) for kind, path in COLLECTIONS.items()
        }

    def __getitem__(self, kind: str) -> Mapping[str, Object]:
        return self.mirrors[kind].objects

    def within(self, namespace: str, kind: str) -> list[Object]:
        return [each for each in self[kind].values() if namespace_of(each) == namespace]


def namespace_of(object: Object) -> str:
    return str(object["metadata"]["namespace"])


def condition_of(object: Object, type: str) -> Object:
    conditions = object.get("status", {}).get("conditions", ())
    return next((each for each in conditions if each["type"] == type), {})
