"""Renders an Application as Argo CD does. Threads may share a Renderer.

A source's render is cached under a digest of its files, its values and its tool.
"""

import posixpath
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from marram.gitops import directory, helm, kustomize
from marram.gitops.applications import (
    Application,
    DirectoryOptions,
    HelmOptions,
    KustomizeOptions,
    Source,
)
from marram.gitops.cache import KEPT_SECONDS, digest
from marram.gitops.data import merged, text_at, typed
from marram.gitops.errors import RenderError, Unavailable
from marram.gitops.files import Checkout, read_mapping
from marram.gitops.kinds import API_VERSIONS, group_kind
from marram.gitops.manifests import Manifest, Output
from marram.gitops.repositories import Repositories
from marram.kube.objects import Object

_VARIABLE = re.compile(r"\$(?:(\$)|\{(\w+)\}|(\w+))")


@dataclass(frozen=True)
class Capabilities:
    """What a chart may ask about the cluster."""

    kube_version: str = ""
    api_versions: tuple[str, ...] = API_VERSIONS


@dataclass
class Rendered:
    manifests: list[Manifest] = field(default_factory=list)
    revisions: list[str] = field(default_factory=list)
    source_types: list[str] = field(default_factory=list)
    unverified: list[str] = field(default_factory=list)
    asks_for: list[str] = field(default_factory=list)
    may_vary: bool = False

    @property
    def objects(self) -> list[Object]:
        return [each.object for each in self.manifests]


class Renderer:
    def __init__(self, repositories: Repositories) -> None:
        self.repositories = repositories
        self._tools = repositories.tools

    def render(
        self, application: Application, capabilities: Capabilities | None = None, attempt: int = 0
    ) -> Rendered:
        """Another `attempt` runs Helm anew, where the cache would hide that its output varies."""
        rendered = Rendered()
        latest: dict[Any, Manifest] = {}
        for source in application.sources:
            try:
                output = self._render_source(
                    source, application, capabilities or Capabilities(), attempt, rendered
                )
            except (OSError, ValueError) as error:  # such as an unreadable file, or a NUL in a name
                raise RenderError(
                    f"{source.path or source.chart} cannot be read: {error}."
                ) from None
            latest |= {_identity(each.object, application): each for each in output.manifests}
            rendered.unverified += output.unverified
            rendered.asks_for += output.asks_for
            rendered.may_vary |= output.may_vary
        rendered.manifests = list(latest.values())
        return rendered

    def _render_source(
        self,
        source: Source,
        application: Application,
        capabilities: Capabilities,
        attempt: int,
        rendered: Rendered,
    ) -> Output:
        checkout, folder = self.open(source)
        rendered.revisions.append(checkout.revision)
        if folder is None:
            rendered.source_types.append("Directory")
            return Output([])
        source = _with_overrides(source, checkout, folder, application.name)
        rendered.source_types.append(kind := _type_of(source, checkout, folder))
        if source.kustomize and source.kustomize.version:
            rendered.unverified.append(
                f"Marram has no Kustomize {source.kustomize.version}, and used its own."
            )
        if kind == "Helm":
            return self.render_release(self.release(source, application, capabilities), attempt)
        if kind == "Kustomize":
            variables = _variables(application, source, checkout, capabilities)
            build = kustomize.gather(checkout, folder, _kustomize_options(source, variables))
            return self._render_build(build)
        files = directory.gather(checkout, folder, source.directory or DirectoryOptions())
        return self._cached(lambda _: directory.render(files), files)

    def open(self, source: Source) -> tuple[Checkout, str | None]:
        """Its files, and its folder among them. A source that is only a `ref` has none."""
        url, revision = source.repo_url, source.target_revision
        if source.chart or url.startswith("oci://"):
            passes = bool(source.helm and source.helm.pass_credentials)
            return self.repositories.open_chart(url, source.chart, revision, passes), "."
        checkout = self.repositories.open(url, revision)
        if source.ref and not source.path:
            return checkout, None
        if source.path.startswith("/"):
            raise RenderError(f"The path {source.path} leaves the repository. Make it relative.")
        if not checkout.is_folder(folder := checkout.locate(source.path)):
            raise RenderError(f"The repository has no folder {source.path}. Correct `path`.")
        return checkout, folder

    def release(
        self, source: Source, application: Application, capabilities: Capabilities
    ) -> helm.Release:
        """What Helm is given for one of the application's sources."""
        checkout, folder = self.open(source)
        references = {
            each.ref: partial(self.repositories.open, each.repo_url, each.target_revision)
            for each in application.sources
            if each.ref
        }
        variables = _variables(application, source, checkout, capabilities)
        options = _helm_options(source, application, capabilities, variables)
        return helm.gather(checkout, folder or ".", options, references)

    def render_release(self, release: helm.Release, attempt: int = 0) -> Output:
        make = partial(helm.render, self._tools, release)
        return self._cached(make, str(self._tools.helm), release, attempt)

    def trim(self, unused_seconds: float = KEPT_SECONDS) -> None:
        self.repositories.cache.trim(unused_seconds)

    def _render_build(self, build: kustomize.Build) -> Output:
        make = partial(kustomize.render, self._tools, build)
        if build.remotes:
            with self.repositories.cache.scratch() as scratch:
                return make(scratch / "work")
        return self._cached(make, str(self._tools.kustomize), build)

    def _cached(self, make: Callable[[Path], Output], *inputs: Any) -> Output:
        made: list[Output] = []

        def write(scratch: Path) -> Path:
            made.append(make(scratch / "work"))
            (scratch / "output").write_bytes(msgspec.json.encode(made[0]))
            return scratch / "output"

        path = self.repositories.cache.entry(digest(*inputs), write)
        if made:
            return made[0]
        with suppress(msgspec.DecodeError, FileNotFoundError):  # as after a power failure
            output = msgspec.json.decode(path.read_bytes(), type=Output)
            if output.expires is None or time.time() < output.expires:
                return output
        path.unlink(missing_ok=True)
        return self._cached(make, *inputs)


def _with_overrides(source: Source, checkout: Checkout, folder: str, name: str) -> Source:
    """Files beside the manifests may override a source's options."""
    for file in (".argocd-source.yaml", f".argocd-source-{name}.yaml"):
        if checkout.is_file(path := posixpath.normpath(f"{folder}/{file}")):
            overrides = read_mapping(checkout.read(path), path)
            options = {key: overrides.get(key) for key in ("helm", "kustomize", "directory")}
            given = {key: value for key, value in options.items() if value}
            as_written = msgspec.json.decode(msgspec.json.encode(source))
            source = typed(merged(as_written, given), Source, path)
    return source


def _type_of(source: Source, checkout: Checkout, folder: str) -> str:
    if source.plugin is not None:
        raise Unavailable(f"{source.path} needs a config management plugin, and Marram runs none.")
    options = {"Helm": source.helm, "Kustomize": source.kustomize, "Directory": source.directory}
    # Argo CD drops options that say nothing before it looks.
    named = [kind for kind, each in options.items() if each and each != type(each)()]
    if len(named) > 1:
        raise RenderError(f"The source {source.path} has {' and '.join(named)} options. Keep one.")
    if named:
        return named[0]
    if kustomize.kustomization_in(checkout, folder):
        return "Kustomize"
    return "Helm" if checkout.is_file(f"{folder}/Chart.yaml") else "Directory"


def _variables(
    application: Application, source: Source, checkout: Checkout, capabilities: Capabilities
) -> dict[str, str]:
    revision = checkout.revision or source.target_revision
    return {
        "ARGOCD_APP_NAME": application.name,
        "ARGOCD_APP_NAMESPACE": application.destination.namespace,
        "ARGOCD_APP_PROJECT_NAME": application.project,
        "ARGOCD_APP_REVISION": revision,
        "ARGOCD_APP_REVISION_SHORT": revision[:7],
        "ARGOCD_APP_REVISION_SHORT_8": revision[:8],
        "ARGOCD_APP_SOURCE_PATH": source.path,
        "ARGOCD_APP_SOURCE_REPO_URL": source.repo_url,
        "ARGOCD_APP_SOURCE_TARGET_REVISION": source.target_revision,
        "KUBE_VERSION": capabilities.kube_version,
    }


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: found[1] or variables.get(found[2] or found[3], ""), text)


def _helm_options(
    source: Source,
    application: Application,
    capabilities: Capabilities,
    variables: Mapping[str, str],
) -> HelmOptions:
    def expanded_path(path: str) -> str:
        reference, slash, rest = path.partition("/")
        if reference.startswith("$") and not reference.startswith(("$ARGOCD_", "${", "$KUBE_")):
            return reference + slash + _expanded(rest, variables)
        return _expanded(path, variables)

    options = source.helm or HelmOptions()
    return replace(
        options,
        release_name=options.release_name or application.name,
        namespace=options.namespace or application.destination.namespace,
        kube_version=options.kube_version or capabilities.kube_version,
        api_versions=options.api_versions or tuple(capabilities.api_versions),
        value_files=tuple(map(expanded_path, options.value_files)),
        parameters=tuple(
            replace(p, value=_expanded(p.value, variables)) for p in options.parameters
        ),
    )


def _kustomize_options(source: Source, variables: Mapping[str, str]) -> KustomizeOptions:
    def expanded(texts: Mapping[str, str]) -> dict[str, str]:
        return {key: _expanded(text, variables) for key, text in texts.items()}

    options = source.kustomize or KustomizeOptions()
    notes = options.common_annotations
    return replace(
        options,
        images=tuple(_expanded(image, variables) for image in options.images),
        common_labels=expanded(options.common_labels),
        common_annotations=expanded(notes) if options.common_annotations_envsubst else notes,
    )


def _identity(object: Object, application: Application) -> Any:
    name = text_at(object, "metadata", "name")
    namespace = text_at(object, "metadata", "namespace") or application.destination.namespace
    return (group_kind(object), namespace, name) if name else id(object)
