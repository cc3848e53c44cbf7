"""Secrets, ConfigMaps and service accounts that nothing makes, or that come too late."""

from collections.abc import Iterator

from marram.gitops.data import list_at, text_at
from marram.gitops.findings import Finding, Severity, some
from marram.gitops.rules import pods
from marram.gitops.rules.makers import Makers, certificates_of, doubt_about
from marram.gitops.tree import Key, Node, Resource, Tree

_IN_EVERY_NAMESPACE = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}
_IN_KUBE_SYSTEM = ("coredns", "kube-proxy", "extension-apiserver-authentication")
_AWAITED = ("Pod", "Job", "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Rollout")


def unmet_needs(tree: Tree) -> Iterator[Finding]:
    makers = Makers(tree)
    users: dict[tuple[Node, Key, str], list[Resource]] = {}
    for resource in tree.resources:
        for key, without in _needs(resource):
            if not _is_built_in(key) and not tree.is_provided(key):
                users.setdefault((resource.node, key, without), []).append(resource)
    for (_, key, without), needing in users.items():
        sure = makers.sure(key)
        late = not without and _too_late(key, needing, sure or makers.possible(key))
        if late:
            yield late
        elif not sure:
            yield _missing(key, needing, without, doubt_about(tree, makers, key))


def _needs(resource: Resource) -> Iterator[tuple[Key, str]]:
    """Each with what happens without it, if that is short of failing."""
    yield from ((key, "") for key in pods.required_by(resource))
    for each in list_at(pods.template_of(resource), "spec", "imagePullSecrets"):
        if name := text_at(each, "name"):
            yield resource.beside("Secret", name), " Only public images can be pulled without it."
    fallback = " The controller will serve a default certificate, or none."
    for key in certificates_of(resource):
        yield key, fallback if resource.key.kind == "Ingress" else ""


def _is_built_in(key: Key) -> bool:
    is_systems = key.namespace == "kube-system" and key.name in _IN_KUBE_SYSTEM
    return is_systems or (key.kind, key.name) in _IN_EVERY_NAMESPACE


def _missing(key: Key, needing: list[Resource], without: str, doubt: str) -> Finding:
    others = f", as {some(str(each.key) for each in needing[1:])} would" if needing[1:] else ""
    message = (
        f"It needs the {key.kind} {key.namespace}/{key.name}{others}, and nothing in the tree "
        f"{'is known to make' if doubt else 'makes'} it.{without} {doubt}{' ' * bool(doubt)}"
        f"Add it, or if it is made before the install, pass --provides {str(key).lower()}."
    )
    severity: Severity = "unverified" if doubt else "warning" if without else "error"
    return needing[0].finding("missing-secret", severity, message)


def _too_late(key: Key, needing: list[Resource], makers: list[Resource]) -> Finding | None:
    """Each wave waits for the one before, so what a later one makes never comes."""
    user = next((each for each in needing if each.key.kind in _AWAITED), None)
    if not user or not makers:
        return None
    if any(each.node is not user.node or each.moment <= user.moment for each in makers):
        return None
    maker = min(makers, key=lambda each: each.moment)
    source = "is applied" if maker.key == key else f"can come only from {maker.key}"
    rule, fix = "wave-order", f"Give {maker.key} a sync-wave of {user.moment[1]} or less."
    if maker.moment[0] != user.moment[0]:
        rule, fix = "hook-order", f"Make {maker.key} a hook of {user.when} or earlier."
    message = (
        f"It starts in {user.when}, and needs the {key.kind} {key.namespace}/{key.name}, which "
        f"{source} in {maker.when}. Each waits for the other, so the first sync never ends. {fix}"
    )
    return user.finding(rule, "error", message)
