"""What every pass shares."""

from dataclasses import dataclass

from marram.gitops.sync.cluster import Cluster
from marram.gitops.sync.definitions import NAMESPACE
from marram.gitops.sync.sources import Sources
from marram.gitops.sync.watches import Watches
from marram.kube.events import Events
from marram.kube.mirror import Mirror

FINALIZER = "resources-finalizer.argocd.argoproj.io"
ELSEWHERE = f"marram-sync serves only the namespace {NAMESPACE}."


@dataclass(frozen=True)
class Context:
    cluster: Cluster
    watches: Watches
    sources: Sources
    events: Events
    applications: Mirror
    projects: Mirror
    config_maps: Mirror

    @property
    def settings(self) -> dict[str, str]:
        found = self.config_maps.objects.get(f"{NAMESPACE}/argocd-cm", {})
        return dict(found.get("data", {}))
