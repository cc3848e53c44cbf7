"""References to Services, and to their ports."""

from collections.abc import Iterator
from typing import Any

from marram.gitops.data import at, list_at, mapping_at, text_at
from marram.gitops.findings import Finding, some
from marram.gitops.kinds import CRD
from marram.gitops.labels import selects
from marram.gitops.rules import pods
from marram.gitops.rules.makers import Makers, doubt_about
from marram.gitops.tree import Key, Resource, Tree

_BUILT_IN = ("Service/default/kubernetes", "Service/kube-system/kube-dns")
_HTTPS = 443


def missing_backends(tree: Tree) -> Iterator[Finding]:
    makers = Makers(tree)
    for resource in tree.resources:
        for key, port in _backends(resource):
            if services := tree.find(key):
                yield from _missing_port(resource, services[-1], port)
            elif str(key) not in _BUILT_IN and not tree.is_provided(key) and not makers.sure(key):
                doubt = doubt_about(tree, makers, key)
                message = (
                    f"It names the Service {key.namespace}/{key.name}, which is not in the tree. "
                    f"{doubt}{' ' * bool(doubt)}Correct the name, add the Service, or pass "
                    f"--provides {str(key).lower()}."
                )
                yield resource.finding(
                    "missing-service", "unverified" if doubt else "error", message
                )


def _missing_port(resource: Resource, service: Resource, port: Any) -> Iterator[Finding]:
    ports = list_at(service.object, "spec", "ports")
    if not port or text_at(service.object, "spec", "type") == "ExternalName":
        return
    if any(str(port) in (str(at(each, "port")), text_at(each, "name")) for each in ports):
        return
    has = some(f"{at(p, 'port')} ({text_at(p, 'name')})".removesuffix(" ()") for p in ports)
    meant = [at(each, "port") for each in ports if at(each, "targetPort") == port]
    fix = "Name one of those, or add the port to the Service."
    if meant:
        fix = f"{port} is the pods' own port, so name {meant[0]}."
    message = (
        f"It names port {port} of the Service {service.key.namespace}/{service.key.name} (from "
        f"{service.node.name}), which has {f'only {has}' if has else 'no ports'}. {fix}"
    )
    yield resource.finding("missing-port", "error", message)


def _backends(resource: Resource) -> Iterator[tuple[Key, Any]]:
    def backend(reference: Any, port: Any) -> tuple[Key, Any]:
        name, namespace = text_at(reference, "name"), text_at(reference, "namespace")
        return resource.beside("Service", name, namespace), port

    spec = at(resource.object, "spec")
    if resource.kind == ("networking.k8s.io", "Ingress"):
        paths = (each for rule in list_at(spec, "rules") for each in list_at(rule, "http", "paths"))
        for each in (at(spec, "defaultBackend"), *(at(path, "backend") for path in paths)):
            port = at(each, "service", "port", "number") or at(each, "service", "port", "name")
            # The load balancer controller takes that name to mean an action, and not a Service.
            if port and port != "use-annotation":
                yield backend(at(each, "service"), port)
    elif resource.is_custom:
        if b'"backendRef' in resource.json:
            yield from (backend(each, each.get("port")) for each in _backend_references(spec))
    else:
        clients = [at(each, "clientConfig") for each in list_at(resource.object, "webhooks")]
        if resource.kind == CRD:
            clients.append(at(spec, "conversion", "webhook", "clientConfig"))
        if resource.key.kind == "APIService":
            clients.append(spec)
        for service in filter(None, (mapping_at(each, "service") for each in clients)):
            yield backend(service, service.get("port", _HTTPS))


def _backend_references(value: Any) -> Iterator[Any]:
    """The Gateway API's routes, and the policies of its implementations, all spell them so."""
    for each in (at(value, "backendRef"), *list_at(value, "backendRefs")):
        is_service = text_at(each, "kind") in ("", "Service") and text_at(each, "group") in (
            "",
            "core",
        )
        if is_service and text_at(each, "name"):
            yield each
    for each in value.values() if isinstance(value, dict) else list_at(value):
        yield from _backend_references(each)


def missing_target_ports(tree: Tree) -> Iterator[Finding]:
    """A port by number need not be declared, but one by name must be."""
    workloads: dict[tuple[str, str], list[Resource]] = {}
    for each in filter(pods.template_of, tree.resources):
        workloads.setdefault((each.key.cluster, each.key.namespace), []).append(each)
    for service in tree.of_kind("", "Service"):
        selector = {"matchLabels": mapping_at(service.object, "spec", "selector")}
        selected = [
            each
            for each in workloads.get((service.key.cluster, service.key.namespace), [])
            if selector["matchLabels"]
            if selects(selector, mapping_at(pods.template_of(each), "metadata", "labels"))
        ]
        containers = (container for each in selected for container in pods.containers_of(each))
        names = {text_at(port, "name") for each in containers for port in list_at(each, "ports")}
        for port in list_at(service.object, "spec", "ports") if selected else ():
            if (target := text_at(port, "targetPort")) and target not in names:
                message = (
                    f"Its port {at(port, 'port')} leads to the port named {target}, and "
                    f"{selected[0].key} has no such port. Correct targetPort, or name the port."
                )
                yield service.finding("missing-port", "warning", message)
