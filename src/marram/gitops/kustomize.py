"""A Kustomize source: what `kustomize build` is given, and what it makes of that."""

import json
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from marram.gitops.applications import KustomizeOptions
from marram.gitops.data import list_at, mapping_at, strings, texts_at
from marram.gitops.errors import RenderError, Unavailable
from marram.gitops.files import (
    YAML_SUFFIXES,
    Checkout,
    Files,
    read_mapping,
    read_yaml,
    refuse_alias_bomb,
    write_files,
)
from marram.gitops.manifests import Output, manifests_of
from marram.gitops.programs import Tools, run

_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_REFERENCES = ("resources", "bases", "components", "generators", "transformers", "validators")
_REMOTE = re.compile(r"(https?|ssh)://|git::|[\w.-]+@[\w.-]+:|github\.com[/:]")
_ANCHOR = re.compile(rb"[\s\[,]&\w")


class Build(msgspec.Struct, frozen=True):
    """All that a render depends on, but for remote bases."""

    kustomization: str
    files: Files
    options: KustomizeOptions
    remotes: tuple[str, ...]


def kustomization_in(checkout: Checkout, folder: str) -> str | None:
    paths = (posixpath.normpath(f"{folder}/{name}") for name in _NAMES)
    return next(filter(checkout.is_file, paths), None)


def gather(checkout: Checkout, folder: str, options: KustomizeOptions) -> Build:
    """Kustomize reads files only below a kustomization, so it needs just the folders of those."""
    if not (top := kustomization_in(checkout, folder)):
        raise RenderError(f"{folder} has no kustomization.yaml, so Kustomize cannot render it.")
    if options.ignore_missing_components:
        found = (c for c in options.components if checkout.is_folder(checkout.locate(c, folder)))
        options = msgspec.structs.replace(options, components=tuple(found))
    files: Files = {}
    remotes: list[str] = []
    folders = [folder]
    for current in folders:
        files |= checkout.snapshot(current)
        if not (name := kustomization_in(checkout, current)):
            continue
        kustomization = read_mapping(checkout.read(name), name)
        named = [each for key in _REFERENCES for each in texts_at(kustomization, key)]
        for path in (*named, *(options.components if name == top else ())):
            if _REMOTE.match(path):
                remotes.append(path)
            elif path.startswith(("/", "file://")):
                raise RenderError(f"{name}: {path} leaves the repository.")
            elif "\n" not in path and checkout.is_folder(checkout.locate(path, current)):
                base = posixpath.normpath(f"{current}/{path}")
                if base.startswith(".."):
                    raise RenderError(f"{name}: {path} leaves the repository.")
                if base not in folders:
                    folders.append(base)
    return Build(top, files, options, tuple(remotes))


def render(tools: Tools, build: Build, scratch: Path) -> Output:
    files, top = build.files, build.kustomization
    files = files | {top: _overridden(files[top], top, build.options)}
    for name, content in _anchored(files):
        refuse_alias_bomb(content, name)  # which Kustomize would expand until its memory ran out
    write_files(scratch, files)
    folder = (scratch / top).parent
    try:
        for arguments in _edits(build.options):
            run(tools.ready(tools.kustomize), "edit", *arguments, folder=folder)
        output = run(
            tools.ready(tools.kustomize),
            "build",
            folder=folder,
            online={} if build.remotes else None,
        )
    except RenderError as error:
        raise _located(error, build, scratch) from None
    documents = read_yaml(output, f"What {top} renders")
    return Output(list(manifests_of(((0, each) for _, each in documents), top)))


def _anchored(files: Files) -> Iterator[tuple[str, bytes]]:
    """What may have aliases, of all that Kustomize may read: files of any name, and inline YAML."""
    for name, content in files.items():
        if posixpath.basename(name) in _NAMES:
            inline = (text.encode() for text in strings(read_mapping(content, name)))
            yield from ((f"A patch in {name}", text) for text in inline if _ANCHOR.search(text))
        elif _ANCHOR.search(content) and _is_named(name, files):
            yield name, content


def _is_named(name: str, files: Files) -> bool:
    """Other YAML in the folders, such as a chart's templates, is not Kustomize's concern."""
    wanted = posixpath.basename(name).encode(errors="replace")
    return any(wanted in text for each, text in files.items() if posixpath.basename(each) in _NAMES)


def _overridden(content: bytes, name: str, options: KustomizeOptions) -> bytes:
    if options == KustomizeOptions():
        return content
    kustomization = read_mapping(content, name)
    replaced = {
        "namePrefix": options.name_prefix,
        "nameSuffix": options.name_suffix,
        "namespace": options.namespace,
    }
    kustomization |= {key: value for key, value in replaced.items() if value}
    labels = {} if options.label_without_selector else options.common_labels
    for key, more, is_forced in (
        ("commonLabels", labels, options.force_common_labels),
        ("commonAnnotations", options.common_annotations, options.force_common_annotations),
    ):
        if not is_forced and (both := mapping_at(kustomization, key).keys() & more.keys()):
            raise RenderError(f"{name} already has {min(both)} in {key}. Force it, or remove one.")
        kustomization[key] = mapping_at(kustomization, key) | more
    bare = {"pairs": options.common_labels, "includeTemplates": options.label_include_templates}
    components = [c for c in options.components if c not in texts_at(kustomization, "components")]
    for key, added in (
        ("labels", [bare] if options.label_without_selector else []),
        ("patches", list(options.patches)),
        ("components", components),
    ):
        kustomization[key] = list_at(kustomization, key) + added
    return json.dumps({key: value for key, value in kustomization.items() if value}).encode()


def _edits(options: KustomizeOptions) -> Iterator[list[str]]:
    """These merge with what the kustomization has, in Kustomize's own way."""
    if options.images:
        yield ["set", "image", "--", *options.images]
    if options.replicas:
        yield ["set", "replicas", "--", *(f"{r.name}={r.count}" for r in options.replicas)]


def _located(error: RenderError, build: Build, scratch: Path) -> RenderError:
    cause = str(error).replace(f"{scratch}/", "")
    if "--enable-helm" in cause or "plugins disabled" in cause:
        return Unavailable(f"{build.kustomization} needs Kustomize's plugins or its Helm support.")
    if remote := next((each for each in build.remotes if each in cause), None):
        return Unavailable(f"The base {remote} of {build.kustomization} cannot be fetched.")
    for name, content in build.files.items():
        if name.endswith(YAML_SUFFIXES) and _is_named(name, build.files):
            read_yaml(content, name)
    return RenderError(f"{build.kustomization} does not render. {cause}.")
