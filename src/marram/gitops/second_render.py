"""What becomes of a root when Argo CD renders it again, from its own Application."""

import posixpath
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from marram.gitops.applications import Application, Source, is_application
from marram.gitops.data import differences, dotted, leaves, text_at
from marram.gitops.errors import RenderError, Unavailable
from marram.gitops.files import read_file, read_mapping
from marram.gitops.findings import Finding, Severity, some
from marram.gitops.platform import Platform
from marram.gitops.rendering import Capabilities, Rendered, Renderer
from marram.gitops.root import Own, Root, find_own, installer_of
from marram.gitops.tree import Key
from marram.kube.objects import Object

MAX_RENDERS = 6

_SHOWS_VALUES = {
    "Chart.yaml": b"{apiVersion: v2, name: values, version: 1.0.0}",
    "templates/values.yaml": b"{apiVersion: v1, kind: Values, metadata: {name: values}, "
    b"values: {{ toJson .Values }} }",
}


@dataclass
class Sequel:
    renders: list[Rendered] = field(default_factory=list)
    """The second and those after it, while each differs from the one before."""
    findings: list[Finding] = field(default_factory=list)
    loses_values: bool = False


@dataclass(frozen=True)
class _Input:
    """One of the installer's."""

    description: str
    fix: str
    without: Platform


class SecondRender:
    def __init__(self, platform: Platform, renderer: Renderer, root: Root, own: Own) -> None:
        self._platform, self._renderer, self._root, self._own = platform, renderer, root, own
        self._capabilities = Capabilities(platform.kubernetes)

    def follow(self, pool: Executor) -> Sequel:
        renders, failure = self._renders()
        if not renders and not failure:
            return Sequel()
        if not renders and isinstance(failure, Unavailable):
            message = f"The root's second render cannot be compared with its first. {failure}"
            return Sequel([], [self._finding("unverified", message)])
        differing = self._differing_values()
        lost = list(self._lost_inputs(set(differing)))
        effects = list(pool.map(self._effect, lost))
        sequel = _in_words([self._root.rendered, *renders], failure)
        findings = [
            self._finding(
                "error",
                f"The installer gives {each.description}, but the root's own Application does not, "
                f"so it is lost when Argo CD renders the root again. {effect}{sequel} {each.fix}",
            )
            for each, effect in zip(lost, effects, strict=True)
            if effect or not any(effects)
        ]
        if findings:
            return Sequel(renders, findings, loses_values=True)
        is_broken = failure and not isinstance(failure, Unavailable)
        which = f", for {some(differing)}" if differing else ""
        fix = f"Give the installer the same values as the root's own Application{which}."
        finding = self._finding("error" if is_broken else "warning", f"{sequel} {fix}")
        # With equal values a render may still differ, as by a second source, and lose nothing.
        return Sequel(renders, [finding] if differing or failure else [])

    def _renders(self) -> tuple[list[Rendered], RenderError | None]:
        renders = [self._root.rendered]
        own: Own | None = self._own
        while own and len(renders) < MAX_RENDERS:
            try:
                rendered = self._renderer.render(own.application, self._capabilities)
            except RenderError as error:
                return renders[1:], error
            if not _changes(renders[-1], rendered):
                return renders[1:], None
            renders.append(rendered)
            own = find_own(self._platform, self._renderer, rendered)
        return renders[1:], RenderError(
            "The root's own spec never stops changing."
        ) if own else None

    def _differing_values(self) -> list[str]:
        """A null is no value: Helm drops a chart's own if its values.yaml is named again."""
        if not self._root.is_chart:
            return []
        installer = self._root.installer
        given = self._values(installer.sources[0], installer)
        try:
            kept = self._values(self._own.source, self._own.application)
        except RenderError:
            return []  # which the second render reports
        stated = {
            path for each in (given, kept) for path, leaf in leaves(each) if leaf not in (None, {})
        }
        return [dotted(path) for path in differences(given, kept) if path in stated]

    def _lost_inputs(self, lost: set[str]) -> Iterator[_Input]:
        platform = self._platform
        for name, value in platform.parameters:
            key = name.replace("\\.", ".")
            if below := {p for p in lost if p == key or p.startswith((f"{key}.", f"{key}["))}:
                lost -= below
                others = tuple(each for each in platform.parameters if each[0] != name)
                yield _Input(
                    name if _may_be_secret(name) else f"{name}={value}",
                    f"Repeat {name} in its helm.parameters.",
                    replace(platform, parameters=others),
                )
        for file in platform.value_files:
            values = read_mapping(read_file(file, file.name), file.name)
            if keys := [dotted(path) for path, _ in leaves(values) if dotted(path) in lost]:
                yield _Input(
                    f"{file.name} (with {some(keys)})",
                    f"Name {file.name} in its helm.valueFiles.",
                    replace(
                        platform, value_files=tuple(f for f in platform.value_files if f != file)
                    ),
                )

    def _values(self, source: Source, application: Application) -> Any:
        """Helm merges them, so that no rule of its own is repeated here."""
        release = self._renderer.release(source, application, self._capabilities)
        defaults = release.files.get(posixpath.normpath(f"{release.folder}/values.yaml"), b"")
        files = _SHOWS_VALUES | {"values.yaml": defaults}
        shown = msgspec.structs.replace(release, folder=".", files=files)
        return self._renderer.render_release(shown).manifests[0].object["values"]

    def _effect(self, lost: _Input) -> str:
        try:
            installer = installer_of(lost.without, self._own)
            rendered = self._renderer.render(installer, self._capabilities)
        except RenderError:
            return "The root does not render without it. "
        changed = _changes(self._root.rendered, rendered)
        return f"It decides {some(changed)}. " if changed else ""

    def _finding(self, severity: Severity, message: str) -> Finding:
        application = self._own.application
        manifest = next(m for m in self._root.rendered.manifests if m.object is self._own.object)
        subject = str(Key("", "Application", application.namespace, application.name))
        return Finding(
            "lost-value", severity, application.name, subject, message, manifest.file, manifest.line
        )


def _may_be_secret(name: str) -> bool:
    """Findings end up in the logs of CI."""
    return any(word in name.lower() for word in ("pass", "secret", "token", "key", "credential"))


def _by_name(rendered: Rendered) -> dict[str, Object]:
    def name_of(object: Object) -> str:
        name = text_at(object, "metadata", "name")
        return name if is_application(object) else f"{object['kind']}/{name}"

    return {name_of(each): each for each in rendered.objects}


def _changes(one: Rendered, other: Rendered) -> list[str]:
    before, after = _by_name(one), _by_name(other)
    return [name for name in before | after if before.get(name) != after.get(name)]


def _in_words(renders: list[Rendered], failure: RenderError | None) -> str:
    ordinals = ("second", "third", "fourth", "fifth", "sixth")
    sentences = []
    for ordinal, one, other in zip(ordinals, renders, renders[1:3], strict=False):
        before, after = _by_name(one), _by_name(other)
        counts = {
            "changes": sum(name in before and name in after for name in _changes(one, other)),
            "adds": len(after.keys() - before.keys()),
            "removes": len(before.keys() - after.keys()),
        }
        acts = some(f"{verb} {count}" for verb, count in counts.items() if count)
        sentences.append(f"The {ordinal} render {acts} of the root's {len(before)} objects.")
    if failure and not isinstance(failure, Unavailable):
        sentences.append(f"Argo CD's render then fails: {failure}")
    return " ".join(sentences)
