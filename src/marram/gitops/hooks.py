"""Hooks, waves, and the order in which Argo CD applies an application's objects."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from marram.gitops.data import annotation, text_at
from marram.gitops.kinds import CRD, GroupKind, defined_by, group_kind
from marram.kube.objects import Object

PHASES = ("PreSync", "Sync", "PostSync", "SyncFail", "PreDelete", "PostDelete")
HOOK, WAVE = "argocd.argoproj.io/hook", "argocd.argoproj.io/sync-wave"
SYNC_OPTIONS = "argocd.argoproj.io/sync-options"
INTEGER = re.compile(r"[-+]?[0-9]{1,18}")

_HELM_PHASES = {
    "pre-install": "PreSync",
    "pre-upgrade": "PreSync",
    "post-install": "PostSync",
    "post-upgrade": "PostSync",
    "post-delete": "PostDelete",
}
_POLICIES = {
    "before-hook-creation": "BeforeHookCreation",
    "hook-succeeded": "HookSucceeded",
    "hook-failed": "HookFailed",
}
# What is used comes before what uses it. Any other kind comes last.
_KINDS_IN_ORDER = """Namespace NetworkPolicy ResourceQuota LimitRange PodDisruptionBudget
    ServiceAccount Secret ConfigMap StorageClass PersistentVolume PersistentVolumeClaim
    CustomResourceDefinition ClusterRole ClusterRoleBinding Role RoleBinding Service DaemonSet Pod
    ReplicationController ReplicaSet Deployment HorizontalPodAutoscaler StatefulSet Job CronJob
    IngressClass Ingress APIService"""
_RANKS = {kind: rank for rank, kind in enumerate(_KINDS_IN_ORDER.split())}


@dataclass(frozen=True)
class Step:
    phase: str
    wave: int
    object: Object

    @property
    def moment(self) -> tuple[int, int]:
        """Steps of one moment are applied together, and awaited before the next."""
        return PHASES.index(self.phase), self.wave


def is_hook(object: Object) -> bool:
    if argo := listed(object, HOOK):
        return argo != ["Skip"]
    return listed(object, "helm.sh/hook") not in ([], ["crd-install"])


def phases(object: Object) -> tuple[str, ...]:
    """Empty for an object that is never applied. Argo CD's annotation overrides Helm's."""
    named = listed(object, HOOK)
    if "Skip" in named:
        return ()
    if not is_hook(object):
        return ("Sync",)
    named = named or [_HELM_PHASES.get(each, "") for each in listed(object, "helm.sh/hook")]
    return tuple(phase for phase in PHASES if phase in named)


def wave(object: Object) -> int:
    for name in (WAVE, "helm.sh/hook-weight"):
        if INTEGER.fullmatch(text := annotation(object, name)):
            return int(text)
    return 0


def stated_delete_policies(object: Object) -> frozenset[str]:
    helm = (_POLICIES.get(each, "") for each in listed(object, "helm.sh/hook-delete-policy"))
    named = {*listed(object, "argocd.argoproj.io/hook-delete-policy"), *helm}
    return frozenset(named.intersection(_POLICIES.values()))


def delete_policies(object: Object) -> frozenset[str]:
    return stated_delete_policies(object) or frozenset({"BeforeHookCreation"})


def has_option(object: Object, option: str) -> bool:
    return option in listed(object, SYNC_OPTIONS)


def plan(objects: Iterable[Object]) -> list[Step]:
    """By phase, wave, kind and name. A Namespace or a CRD moves up ahead of its first user."""
    steps = sorted(
        (Step(phase, wave(each), each) for each in objects for phase in phases(each)), key=_order
    )
    first_use: dict[str | GroupKind, tuple[int, Step]] = {}
    placed = []
    for index, step in enumerate(steps):
        kind = group_kind(step.object)
        user = None
        if kind == ("", "Namespace"):
            user = first_use.get(text_at(step.object, "metadata", "name"))
        elif kind == CRD:
            user = first_use.get(defined_by(step.object))
        if user and step.phase in PHASES[:3]:
            placed.append((user[0] - 0.5, Step(user[1].phase, user[1].wave, step.object)))
        else:
            placed.append((index, step))
        first_use.setdefault(text_at(step.object, "metadata", "namespace"), (index, step))
        first_use.setdefault(kind, (index, step))
    return [step for _, step in sorted(placed, key=lambda each: each[0])]


def _order(step: Step) -> tuple[tuple[int, int], int, str]:
    rank = _RANKS.get(text_at(step.object, "kind"), len(_RANKS))
    return step.moment, rank, text_at(step.object, "metadata", "name")


def listed(object: Object, name: str) -> list[str]:
    return [each.strip() for each in annotation(object, name).split(",") if each.strip()]
