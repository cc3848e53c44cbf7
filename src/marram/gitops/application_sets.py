"""The Applications that an ApplicationSet generates."""

import posixpath
from collections.abc import Iterator
from functools import reduce
from typing import Any

from marram.gitops.applications import IN_CLUSTER_NAME, IN_CLUSTER_SERVER
from marram.gitops.data import at, leaves, list_at, mapping_at, merged, text_at, texts_at
from marram.gitops.errors import RenderError, Unavailable
from marram.gitops.files import Checkout, read_mapping, read_yaml
from marram.gitops.globs import matches, matches_path
from marram.gitops.labels import selects
from marram.gitops.rendering import Renderer
from marram.gitops.sync.definitions import API_VERSION
from marram.gitops.templates import Templates, as_text, normalize
from marram.kube.objects import Object

MAX_APPLICATIONS = 5000


def generate(application_set: Object, renderer: Renderer) -> list[Object]:
    spec, metadata = mapping_at(application_set, "spec"), application_set["metadata"]
    options = texts_at(spec, "goTemplateOptions")
    templates = Templates(renderer, spec.get("goTemplate") is True, options)
    generators = _Generators(renderer, templates)
    applications: dict[str, Object] = {}
    for generator in list_at(spec, "generators"):
        sets = generators.parameters(generator)
        own = mapping_at(generator, _kind_of(generator), "template")
        template = merged(mapping_at(spec, "template"), _without_blanks(own))
        patches = templates.fill(text_at(spec, "templatePatch"), sets)
        for filled, patch in zip(templates.fill(template, sets), patches, strict=True):
            filled = merged(filled, read_mapping(patch.encode(), "templatePatch"))
            name = text_at(filled, "metadata", "name")
            if not name or name in applications:
                fault = f"two Applications named {name}" if name else "an Application with no name"
                raise RenderError(f"It generates {fault}. Put a parameter in the template's name.")
            place = {"namespace": metadata["namespace"]} if metadata.get("namespace") else {}
            applications[name] = {
                "apiVersion": API_VERSION,
                "kind": "Application",
                "metadata": filled["metadata"] | place,
                "spec": filled.get("spec"),
            }
    return list(applications.values())


def _kind_of(generator: Any) -> str:
    kinds = [key for key in mapping_at(generator) if key != "selector"]
    if len(kinds) != 1:
        raise RenderError(f"A generator must be of one kind, and one here has {len(kinds)}.")
    return kinds[0]


def _without_blanks(template: Object) -> Object:
    members = {k: _without_blanks(v) if isinstance(v, dict) else v for k, v in template.items()}
    return {key: value for key, value in members.items() if value}


def _flat(parameters: Object) -> dict[str, str]:
    return {".".join(map(str, path)): as_text(leaf) for path, leaf in leaves(parameters) if path}


class _Generators:
    """Parameters are nested for Go templates, and otherwise flat, with dotted names."""

    def __init__(self, renderer: Renderer, templates: Templates) -> None:
        self._repositories, self._templates = renderer.repositories, templates

    def parameters(self, generator: Any) -> list[Object]:
        kind = _kind_of(generator)
        known = {
            "list": self._list,
            "git": self._git,
            "clusters": self._clusters,
            "matrix": self._matrix,
            "merge": self._merge,
        }
        if kind not in known:
            raise Unavailable(f"Marram has the generators {', '.join(known)}, and not {kind}.")
        settings, sets = mapping_at(generator, kind), []
        for each in known[kind](settings):
            sets.append(each if self._templates.is_go else _flat(each))
            if len(sets) > MAX_APPLICATIONS:
                raise RenderError(f"It generates more than {MAX_APPLICATIONS} Applications.")
        if values := mapping_at(settings, "values"):
            filled = self._templates.fill({"values": values}, sets)
            extra = filled if self._templates.is_go else map(_flat, filled)
            sets = list(map(merged, sets, extra))
        return [each for each in sets if selects(mapping_at(generator, "selector"), _flat(each))]

    def _list(self, settings: Object) -> Iterator[Object]:
        written = read_yaml(text_at(settings, "elementsYaml").encode(), "elementsYaml")
        for element in list_at(settings, "elements") + [e for _, d in written for e in list_at(d)]:
            if not isinstance(element, dict):
                raise RenderError(f"The list's element {element!r} is not a mapping.")
            yield element

    def _clusters(self, settings: Object) -> Iterator[Object]:
        """Marram knows one cluster, which has no labels."""
        if mapping_at(settings, "selector"):
            raise Unavailable("A clusters generator with a selector needs Argo CD's own clusters.")
        yield {"server": IN_CLUSTER_SERVER} | dict.fromkeys(
            ("name", "nameNormalized"), IN_CLUSTER_NAME
        )

    def _git(self, settings: Object) -> Iterator[Object]:
        url, revision = text_at(settings, "repoURL"), text_at(settings, "revision")
        checkout = self._repositories.open(url, revision)
        prefix = text_at(settings, "pathParamPrefix")
        folders, files = checkout.listing()
        for folder in _chosen(folders, list_at(settings, "directories"), matches_path):
            if not any(name.startswith(".") for name in folder.split("/")):
                yield self._about(folder, "", prefix)
        for file in _chosen(files, list_at(settings, "files"), _matches_file):
            for entry in _entries(checkout, file):
                yield merged(entry, self._about(*posixpath.split(file), prefix))

    def _about(self, folder: str, file: str, prefix: str) -> Object:
        folder = folder or "."
        names = {"basename": posixpath.basename(folder)} | ({"filename": file} if file else {})
        names |= {f"{key}Normalized": normalize(name) for key, name in names.items()}
        segments = folder.split("/")
        about: Object = {"path": {"path": folder, "segments": segments, **names}}
        if not self._templates.is_go:
            about = {"path": folder} | {f"path.{key}": name for key, name in names.items()}
            about |= {f"path[{index}]": segment for index, segment in enumerate(segments)}
        return {prefix: about} if prefix else about

    def _matrix(self, settings: Object) -> Iterator[Object]:
        """The second generator may use the first one's parameters."""
        if len(generators := list_at(settings, "generators")) != 2:
            raise RenderError(f"A matrix takes two generators, and has {len(generators)}.")
        firsts, kind = self.parameters(generators[0]), _kind_of(generators[1])
        second = dict(mapping_at(generators[1], kind))
        own = {"values": second.pop("values")} if "values" in second else {}
        for first, filled in zip(firsts, self._templates.fill(second, firsts), strict=True):
            for each in self.parameters(generators[1] | {kind: filled | own}):
                yield merged(each, first)

    def _merge(self, settings: Object) -> Iterator[Object]:
        keys = texts_at(settings, "mergeKeys")
        if not keys or len(list_at(settings, "generators")) < 2:
            raise RenderError("A merge takes mergeKeys, and at least two generators.")
        base, *others = (
            {tuple(map(_flat(each).get, keys)): each for each in self.parameters(generator)}
            for generator in settings["generators"]
        )
        for key, each in base.items():
            yield reduce(merged, (other.get(key, {}) for other in others), each)


def _matches_file(pattern: str, path: str) -> bool:
    """As in git, where `*` crosses slashes."""
    return matches(pattern, path) or matches_path(pattern, path)


def _chosen(paths: list[str], entries: list[Any], is_match: Any) -> Iterator[str]:
    for path in paths:
        naming = [each for each in entries if is_match(text_at(each, "path"), path)]
        if naming and not any(at(each, "exclude") for each in naming):
            yield path


def _entries(checkout: Checkout, file: str) -> Iterator[Object]:
    line, document = next(iter(read_yaml(checkout.read(file), file)), (1, {}))
    for entry in document if isinstance(document, list) else [document]:
        if not isinstance(entry, dict):
            raise RenderError(f"{file}, line {line}: it should hold a mapping, or a list of them.")
        yield entry
