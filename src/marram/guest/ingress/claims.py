"""Which Ingresses and Services are the controller's, and in which stack."""

import re
from contextlib import suppress
from typing import NamedTuple

from marram.guest.ingress import plan_backends, plan_service
from marram.guest.ingress.annotations import Annotations
from marram.guest.ingress.labels import selects
from marram.guest.ingress.names import (
    API_GROUP,
    GROUP_FINALIZER_PREFIX,
    INGRESS,
    SERVICE,
    SERVICE_CLASS,
    Stack,
)
from marram.guest.ingress.problems import Problem
from marram.guest.ingress.view import View, namespace_of
from marram.kube.finalizers import has_finalizer, is_deleting
from marram.kube.objects import Object, key_of
from marram.wire.errors import shown

CLASS = "alb"
CONTROLLER = f"{INGRESS}/alb"
DEFAULT_CLASS = "ingressclass.kubernetes.io/is-default-class"
KINDS = {INGRESS: "Ingress", SERVICE: "Service"}
PROTECTION = "deletion_protection.enabled"


class Claim(NamedTuple):
    stack: Stack
    params: Object
    """The spec of an Ingress's IngressClassParams."""


def claim_of(object: Object, view: View) -> Claim | None:
    """None if it wants no load balancer of this controller. A Problem leaves it where it is."""
    if is_deleting(object):
        _check_unprotected(object)
        return None
    if object["kind"] == "Service":
        return Claim(_own_stack(object), {}) if _wants_network_balancer(object) else None
    if (params := _class_params(object, view)) is None:
        return None
    said = Annotations(plan_backends.PREFIX, object)
    group = params.get("group", {}).get("name") or said.text("group.name")
    if group and not re.fullmatch("[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?", group):
        raise Problem(
            f"The group.name {shown(group)} must be up to 63 lower-case letters and digits, "
            "with hyphens or dots only between them."
        )
    return Claim(Stack(INGRESS, group) if group else _own_stack(object), params)


def stacks_of(object: Object, view: View) -> set[Stack]:
    """The one that it wants, and those that may still have something of it."""
    finalizers, own = object["metadata"].get("finalizers", ()), _own_stack(object)
    held = {own} if has_finalizer(object, own.finalizer) else set()
    for finalizer in finalizers if own.domain == INGRESS else ():
        if finalizer.startswith(GROUP_FINALIZER_PREFIX):
            held.add(Stack(INGRESS, finalizer.removeprefix(GROUP_FINALIZER_PREFIX)))
    try:
        claim = claim_of(object, view)
    except Problem:
        return held or {own}
    return held | {claim.stack} if claim else held


def _own_stack(object: Object) -> Stack:
    return Stack(SERVICE if object["kind"] == "Service" else INGRESS, key_of(object))


def _wants_network_balancer(service: Object) -> bool:
    spec = service["spec"]
    if spec["type"] != "LoadBalancer":
        return False
    if "loadBalancerClass" in spec:
        return bool(spec["loadBalancerClass"] == SERVICE_CLASS)
    return Annotations(plan_service.PREFIX, service).text("type") in ("external", "nlb-ip")


def _class_params(ingress: Object, view: View) -> Object | None:
    if older := Annotations("kubernetes.io/", ingress).text("ingress.class"):
        return {} if older == CLASS else None
    if (name := ingress["spec"].get("ingressClassName") or _default_class(view)) is None:
        return None
    if name not in view["IngressClass"]:
        # The class goes a moment before the controller does, when the add-on is deleted.
        if name == CLASS or _has_own_finalizer(ingress):
            raise Problem(f"The IngressClass {name} does not exist.")
        return None
    spec = view["IngressClass"][name]["spec"]
    if spec.get("controller") != CONTROLLER:
        return None
    if (named := spec.get("parameters")) is None:
        return {}
    if (named.get("apiGroup"), named["kind"]) != (API_GROUP, "IngressClassParams"):
        raise Problem(f"The IngressClass {name} must name IngressClassParams of {API_GROUP}.")
    if named["name"] not in view["IngressClassParams"]:
        raise Problem(f"The IngressClassParams {named['name']} of the class {name} do not exist.")
    params: Object = view["IngressClassParams"][named["name"]].get("spec", {})
    namespace = view["Namespace"].get(namespace_of(ingress), {"metadata": {}})
    if not selects(params.get("namespaceSelector", {}), namespace):
        raise Problem(f"The namespaceSelector of the class {name} leaves this namespace out.")
    return params


def _default_class(view: View) -> str | None:
    """Kubernetes gives it only to new Ingresses. Of several, it too takes the newest."""
    defaults = [
        (each["metadata"]["creationTimestamp"], name)
        for name, each in view["IngressClass"].items()
        if each["metadata"].get("annotations", {}).get(DEFAULT_CLASS) == "true"
    ]
    return max(defaults)[1] if defaults else None


def _has_own_finalizer(object: Object) -> bool:
    prefixes = (GROUP_FINALIZER_PREFIX, _own_stack(object).finalizer)
    return any(each.startswith(prefixes) for each in object["metadata"].get("finalizers", ()))


def _check_unprotected(object: Object) -> None:
    prefix, name = (
        (plan_service.PREFIX, "attributes")
        if object["kind"] == "Service"
        else (plan_backends.PREFIX, "load-balancer-attributes")
    )
    said, protected = Annotations(prefix, object), False
    with suppress(Problem):
        protected = said.pairs(name).get(PROTECTION, "").lower() == "true"
    if protected and _has_own_finalizer(object):
        raise said.problem(name, f"the deletion waits until {PROTECTION} is no longer true")
