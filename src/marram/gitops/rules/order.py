"""Objects that are applied before what they wait for."""

from collections.abc import Iterator

from marram.gitops import hooks
from marram.gitops.applications import is_application, is_application_set, is_project
from marram.gitops.data import annotation, at, text_at
from marram.gitops.findings import Finding, some
from marram.gitops.kinds import GroupKind
from marram.gitops.rules import pods
from marram.gitops.tree import Node, Resource, Tree

_SKIPS_DRY_RUN = "SkipDryRunOnMissingResource=true"


def kinds_before_crds(tree: Tree) -> Iterator[Finding]:
    """Within one application, Argo CD applies a CRD ahead of its users."""
    first_uses: dict[tuple[Node, GroupKind], Resource] = {}
    for each in tree.resources:
        is_argos = any(
            test(each.object) for test in (is_application, is_application_set, is_project)
        )
        if each.is_custom and not is_argos:
            first_uses.setdefault((each.node, each.kind), each)
    for (node, kind), user in first_uses.items():
        crds = tree.crds.get((node.cluster, kind), [])
        if _is_provided(tree, kind):
            continue
        if not crds:
            yield _undefined(tree, user)
        elif all(crd.node is not node for crd in crds):
            verdicts = [_before(user, crd.node) for crd in crds]
            yield from [each for each in verdicts[:1] if each and all(verdicts)]


def _is_provided(tree: Tree, kind: GroupKind) -> bool:
    """Only the CRD knows its plural."""
    name = kind[1].lower()
    plurals = (name, f"{name}s", f"{name}es", f"{name[:-1]}ies")
    return any(tree.is_provided(f"crd/{plural}.{kind[0]}") for plural in plurals)


def _undefined(tree: Tree, user: Resource) -> Finding:
    unseen = [node.name for node in tree.unseen(user.key.cluster)]
    doubt = f" It may be in an application that was not rendered: {some(unseen)}." * bool(unseen)
    message = (
        f"The tree has no CRD for the kind {user.key.kind}.{doubt} Add one, or if the cluster has "
        f"it already, pass --provides crd/{user.key.kind.lower()}.{user.group}."
    )
    return user.finding("kind-before-crd", "unverified" if unseen else "warning", message)


def _before(user: Resource, definer: Node) -> Finding | None:
    about = f"Its kind is defined by {definer.name}"
    if user.node in definer.lineage:
        child = definer.lineage[len(user.node.lineage)]
        if user.has_option(_SKIPS_DRY_RUN) and _wave(child) <= user.moment[1]:
            return None
        message = (
            f"{about}, which this application has yet to create, so the first sync fails. Give it "
            f"a later wave than {child.name} and the sync option {_SKIPS_DRY_RUN}, or move it."
        )
        return user.finding("kind-before-crd", "error", message)
    pairs = zip(user.node.lineage, definer.lineage, strict=False)
    using, defining = next((pair for pair in pairs if pair[0] is not pair[1]), (None, None))
    if not using or not defining or _wave(using) >= _wave(defining):
        return None
    message = (
        f"{about}, in wave {_wave(defining)}, but {using.name} is in wave {_wave(using)}. Its sync "
        f"fails until a retry finds the CRD. Give {using.name} a sync-wave after {_wave(defining)}."
    )
    return user.finding("kind-before-crd", "warning", message)


def _wave(node: Node) -> int:
    return hooks.wave(node.declared.object) if node.declared else 0


def claims_before_pods(tree: Tree) -> Iterator[Finding]:
    """A wave waits for its claims to be bound."""
    users: dict[object, list[Resource]] = {}
    for resource in tree.resources:
        for key in pods.claims_of(resource):
            users.setdefault(key, []).append(resource)
    for claim in tree.of_kind("", "PersistentVolumeClaim"):
        using = users.get(claim.key, [])
        is_early = using and all(u.node is claim.node and u.moment > claim.moment for u in using)
        name = at(claim.object, "spec", "storageClassName")
        if not is_early or name == "" or text_at(claim.object, "spec", "volumeName"):
            continue
        classes = [each for each in _classes(tree, name) if each.key.cluster == claim.key.cluster]
        if classes and text_at(classes[0].object, "volumeBindingMode") != "WaitForFirstConsumer":
            continue
        binds = "Its class binds" if classes else "If its class, which is not in the tree, binds"
        message = (
            f"It is in {claim.when}, and its first user, {using[0].key}, in {using[0].when}. "
            f"{binds} with WaitForFirstConsumer, {'so ' * bool(classes)}each waits for the other. "
            "Put the claim in its pod's wave."
        )
        yield claim.finding("claim-order", "error" if classes else "warning", message)


def _classes(tree: Tree, name: object) -> Iterator[Resource]:
    for each in tree.of_kind("storage.k8s.io", "StorageClass"):
        is_default = (
            annotation(each.object, "storageclass.kubernetes.io/is-default-class") == "true"
        )
        if each.key.name == name or (name is None and is_default):
            yield each
