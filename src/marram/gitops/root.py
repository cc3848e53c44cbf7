"""The root's first render: the one that an installer makes, with the bootstrap values."""

import os
import posixpath
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import takewhile

from marram.gitops import git
from marram.gitops.applications import (
    IN_CLUSTER_SERVER,
    Application,
    HelmOptions,
    Source,
    is_application,
    read_application,
)
from marram.gitops.data import merged
from marram.gitops.errors import RenderError
from marram.gitops.files import read_file, read_mapping
from marram.gitops.platform import Platform
from marram.gitops.rendering import Capabilities, Rendered, Renderer
from marram.gitops.sync.definitions import NAMESPACE
from marram.gitops.urls import same_repository
from marram.kube.objects import Object

ARGO_NAMESPACE = NAMESPACE


@dataclass(frozen=True)
class Own:
    """The Application by which a root manages itself."""

    object: Object
    application: Application
    source: Source


@dataclass(frozen=True)
class Root:
    installer: Application
    """An Application that renders what the installer does."""
    rendered: Rendered
    own: Own | None
    repositories: tuple[str, ...]
    """The URLs that are this checkout: its own source's, then those that git and the user name."""

    @property
    def objects(self) -> list[Object]:
        return self.rendered.objects

    @property
    def is_chart(self) -> bool:
        return self.rendered.source_types == ["Helm"]

    @property
    def application(self) -> Object | None:
        return self.own.object if self.own else None


def render_root(platform: Platform, renderer: Renderer) -> Root:
    """From now on the renderer reads this checkout's URLs from its folder."""
    known = [*git.remotes(platform.path), *platform.repositories]
    spellings = [str(platform.path), platform.path.as_uri()]
    renderer.repositories.local |= dict.fromkeys([*known, *spellings], platform.path)
    capabilities = Capabilities(platform.kubernetes)
    installer = installer_of(platform, None)
    rendered = renderer.render(installer, capabilities)
    if own := find_own(platform, renderer, rendered):
        known.insert(0, own.source.repo_url)
        # The installer's release would have the name that Argo CD goes on to use.
        installer = installer_of(platform, own)
        rendered = renderer.render(installer, capabilities)
        own = find_own(platform, renderer, rendered)
    return Root(installer, rendered, own, tuple(dict.fromkeys(known)))


def find_own(platform: Platform, renderer: Renderer, rendered: Rendered) -> Own | None:
    """Its repository is this checkout by definition, and the renderer is told so."""
    local, candidates = renderer.repositories.local, []
    for object in filter(is_application, rendered.objects):
        with suppress(RenderError):  # the tree reports it
            application = read_application(object)
            candidates += [
                Own(object, application, source)
                for source in application.sources
                if source.path and posixpath.normpath(source.path) == platform.root
                if not source.chart and not source.repo_url.startswith("oci://")
            ]
    candidates.sort(key=lambda own: not any(same_repository(own.source.repo_url, u) for u in local))
    if not candidates:
        return None
    renderer.repositories.local = local | {candidates[0].source.repo_url: platform.path}
    return candidates[0]


def installer_of(platform: Platform, own: Own | None) -> Application:
    name, namespace = (platform.path / platform.root).name, ARGO_NAMESPACE
    source: Object = bootstrap_source(platform) | {"repoURL": str(platform.path)}
    if own:
        name, namespace = own.application.name, own.application.destination.namespace
    if "helm" in source:
        options = (own.source.helm if own else None) or HelmOptions()
        release = options.release_name or (name if own else "root")
        source["helm"] |= {"releaseName": release, "namespace": options.namespace}
    destination = {"server": IN_CLUSTER_SERVER, "namespace": namespace or ARGO_NAMESPACE}
    spec = {"source": source, "destination": destination}
    return read_application({"metadata": {"name": name}, "spec": spec})


def bootstrap_source(platform: Platform) -> Object:
    """An Application's source, but for its repository, that gives the installer's render.

    A values file from outside the checkout goes inline, and so must any that overrides it.
    """
    root = platform.path / platform.root
    if not (root / "Chart.yaml").is_file():
        return {"path": platform.root}
    inside = list(takewhile(lambda f: f.is_relative_to(platform.path), platform.value_files))
    inline = (
        read_mapping(read_file(f, str(f)), str(f)) for f in platform.value_files[len(inside) :]
    )
    options = {
        "valueFiles": [os.path.relpath(file, root) for file in inside],
        "valuesObject": reduce(merged, inline, {}),
        # Argo CD would take a lone `$` for one of its variables.
        "parameters": [{"name": k, "value": v.replace("$", "$$")} for k, v in platform.parameters],
    }
    return {"path": platform.root, "helm": {key: each for key, each in options.items() if each}}
