"""Works out what in a tree makes an object that is in no manifest: an operator, or a Job."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

from marram.gitops.data import at, list_at, mapping_at, strings, text_at, texts_at
from marram.gitops.kinds import GroupKind
from marram.gitops.rules import pods
from marram.gitops.tree import Key, Resource, Tree

_RBAC = "rbac.authorization.k8s.io"
_ANY_NAMESPACE = "*"

# Where a kind's spec names the Secret that its operator makes. The default is its own name.
_SECRET_NAMED_AT = {
    "Certificate": ("secretName",),
    "ExternalSecret": ("target", "name"),
    "ClusterExternalSecret": ("externalSecretSpec", "target", "name"),
    "SealedSecret": ("template", "metadata", "name"),
    "VaultStaticSecret": ("destination", "name"),
    "VaultDynamicSecret": ("destination", "name"),
    "VaultPKISecret": ("destination", "name"),
    "OnePasswordItem": ("name",),
}
# Operators that name what they make after the object, with these endings.
_ENDINGS: dict[GroupKind, dict[str, tuple[str, ...]]] = {
    ("postgresql.cnpg.io", "Cluster"): {
        "Secret": ("-app", "-superuser", "-ca", "-server", "-replication"),
        "Service": ("-rw", "-ro", "-r"),
    },
    ("rabbitmq.com", "RabbitmqCluster"): {
        "Secret": ("-default-user", "-erlang-cookie"),
        "Service": ("", "-nodes"),
    },
}
# These make nothing more than is listed above, whatever their objects are called.
_KNOWN_GROUPS = (
    "argoproj.io",
    "bitnami.com",
    "cert-manager.io",
    "external-secrets.io",
    "gateway.envoyproxy.io",
    "gateway.networking.k8s.io",
    "istio.io",
    "kyverno.io",
)
_PASSIVE_KINDS = ("ServiceMonitor", "PodMonitor", "PrometheusRule")
_COPIED_ELSEWHERE = (
    "reflector.v1.k8s.emberstack.com/reflection-auto-enabled",
    "replicator.v1.mittwald.de/replicate-to",
)


class Makers:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._declared: dict[Key, list[Resource]] = defaultdict(list)
        for resource in tree.resources:
            for key in _declared_by(resource):
                self._declared[key].append(resource)
        self._rules: dict[Key, list[tuple[str, Any]]] = defaultdict(list)
        for binding in tree.of_kind(_RBAC, "RoleBinding", "ClusterRoleBinding"):
            self._learn(binding)
        self._workloads = {r: pods.required_by(r) for r in tree.resources if pods.template_of(r)}
        self._instructions = cache(lambda workload: "\n".join(self._texts_of(workload)))

    def sure(self, key: Key) -> list[Resource]:
        """The object itself, or what is known to make it."""
        anywhere = key._replace(namespace=_ANY_NAMESPACE)
        found = self._tree.find(key) + self._declared[key] + self._declared[anywhere]
        return found or [each for each in self._workloads if self._creates(each, key)]

    def possible(self, key: Key) -> list[Resource]:
        """A Job that is free to create it, or an operator's object that it is named after."""
        jobs = [
            each
            for each in self._workloads
            if each.key.kind == "Job" and each.key.namespace == key.namespace
            if self._may_create(each, key) and key not in self._workloads[each]
        ]
        return jobs + [
            each
            for each in self._tree.resources
            if each.is_custom and each.kind not in _ENDINGS and each.key.kind not in _PASSIVE_KINDS
            if not each.group.endswith(_KNOWN_GROUPS)
            if each.beside(key.kind, key.name) == key and f"-{each.key.name}-" in f"-{key.name}-"
        ]

    def _learn(self, binding: Resource) -> None:
        kind, name = (text_at(binding.object, "roleRef", member) for member in ("kind", "name"))
        role = Key(binding.key.cluster, kind, binding.key.namespace * (kind == "Role"), name)
        rules = [rule for r in self._tree.find(role, _RBAC) for rule in list_at(r.object, "rules")]
        if kind == "ClusterRole" and name in ("cluster-admin", "admin", "edit"):
            rules = [{"resources": ["*"], "verbs": ["*"]}]
        for subject in list_at(binding.object, "subjects"):
            account = binding.beside(*(text_at(subject, m) for m in ("kind", "name", "namespace")))
            self._rules[account] += [(binding.key.namespace, rule) for rule in rules]

    def _rules_about(self, workload: Resource, key: Key) -> list[Any]:
        return [
            rule
            for namespace, rule in self._rules[pods.account_of(workload)]
            if namespace in ("", key.namespace) and workload.key.cluster == key.cluster
            if {"*", f"{key.kind.lower()}s"}.intersection(texts_at(rule, "resources"))
        ]

    def _may_create(self, workload: Resource, key: Key) -> bool:
        verbs = {
            verb for rule in self._rules_about(workload, key) for verb in texts_at(rule, "verbs")
        }
        return bool(verbs & {"create", "*"})

    def _creates(self, workload: Resource, key: Key) -> bool:
        """It may create the object and names it, and can start without it."""
        if key in self._workloads[workload] or workload.key.cluster != key.cluster:
            return False
        name = rf"(?<![\w.])(?<!\w-){re.escape(key.name)}(?![\w-])"
        command = rf"create\s+{key.kind.lower()}\s[^\n]{{0,200}}?{name}"
        is_near = workload.key.namespace == key.namespace
        text = self._instructions(workload)
        if is_near and key.name in text and re.search(command, text):
            return True
        if not self._may_create(workload, key):
            return False
        if any(key.name in texts_at(r, "resourceNames") for r in self._rules_about(workload, key)):
            return True
        return (is_near or key.namespace in text) and bool(re.search(name, text))

    def _texts_of(self, workload: Resource) -> Iterator[str]:
        """Its commands, its variables, and the ConfigMaps that may hold its scripts."""
        for container in pods.containers_of(workload):
            yield " ".join(texts_at(container, "command") + texts_at(container, "args"))
            yield from (text_at(each, "value") for each in list_at(container, "env"))
        for key in self._workloads[workload]:
            for each in self._tree.find(key) if key.kind == "ConfigMap" else ():
                yield from strings(at(each.object, "data"))


def _declared_by(resource: Resource) -> Iterator[Key]:
    spec, (_, kind, _, name) = at(resource.object, "spec"), resource.key
    notes = mapping_at(resource.object, "metadata", "annotations")
    if resource.is_custom and kind in _SECRET_NAMED_AT:
        secret = text_at(spec, *_SECRET_NAMED_AT[kind]) or text_at(spec, "externalSecretName")
        is_copied = any(each.encode() in resource.json for each in _COPIED_ELSEWHERE)
        everywhere = kind.startswith("Cluster") or is_copied
        if text_at(spec, "target", "creationPolicy") not in ("Merge", "None"):
            yield resource.beside("Secret", secret or name, _ANY_NAMESPACE * everywhere)
    for made, endings in _ENDINGS.get(resource.kind, {}).items():
        yield from (resource.beside(made, name + ending) for ending in endings)
    if any(each in notes for each in _COPIED_ELSEWHERE):
        yield resource.beside(kind, name, _ANY_NAMESPACE)
    if resource.kind == ("trust.cert-manager.io", "Bundle"):
        yield from (resource.beside(made, name, _ANY_NAMESPACE) for made in ("Secret", "ConfigMap"))
    if resource.group == "kyverno.io":
        for made in (at(rule, "generate") for rule in list_at(spec, "rules")):
            yield resource.beside(text_at(made, "kind"), text_at(made, "name"), _ANY_NAMESPACE)
    for each in list_at(spec, "secretObjects"):
        yield resource.beside("Secret", text_at(each, "secretName"))
    if connection := mapping_at(spec, "writeConnectionSecretToRef"):
        yield resource.beside(
            "Secret", text_at(connection, "name"), text_at(connection, "namespace")
        )
    if any(each.startswith(("cert-manager.io/", "kubernetes.io/tls-acme")) for each in notes):
        yield from certificates_of(resource)


def certificates_of(resource: Resource) -> Iterator[Key]:
    """The Secrets that an Ingress or a Gateway serves TLS with."""
    spec = at(resource.object, "spec")
    if resource.kind == ("networking.k8s.io", "Ingress"):
        names = (text_at(each, "secretName") for each in list_at(spec, "tls"))
        yield from (resource.beside("Secret", name) for name in names if name)
    if resource.kind == ("gateway.networking.k8s.io", "Gateway"):
        for listener in list_at(spec, "listeners"):
            for each in list_at(listener, "tls", "certificateRefs"):
                if text_at(each, "kind") in ("", "Secret"):
                    yield resource.beside(
                        "Secret", text_at(each, "name"), text_at(each, "namespace")
                    )


def doubt_about(tree: Tree, makers: Makers, key: Key) -> str:
    """Why an object that nothing is known to make may yet be there."""
    if possible := makers.possible(key):
        return f"{possible[0].key} may make it."
    if unseen := tree.unseen(key.cluster, key.namespace):
        return f"It may come from {unseen[0].name}, which was not rendered."
    return ""
