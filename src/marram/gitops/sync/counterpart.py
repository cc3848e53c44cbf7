"""Whether real Argo CD runs in the cluster, in which case every application is its own."""

from collections.abc import Iterable

from marram.gitops.data import annotation
from marram.kube.objects import Object

TOOK_OVER = "marram.internal/took-over"
"""Marks a controller that has been ready, so that its restarts do not hand the work back."""

CONTROLLERS = [
    f"/apis/apps/v1/{plural}?labelSelector=app.kubernetes.io/component=application-controller"
    for plural in ("statefulsets", "deployments")
]


def running_argo_cd(workloads: Iterable[Object]) -> Object | None:
    for each in workloads:
        has_run = each["status"].get("readyReplicas") or annotation(each, TOOK_OVER)
        if has_run and each["metadata"]["labels"].get("app.kubernetes.io/part-of") == "argocd":
            return each
    return None
