"""A source of plain manifests."""

from marram.gitops.applications import DirectoryOptions
from marram.gitops.errors import RenderError, Unavailable
from marram.gitops.files import YAML_SUFFIXES, Checkout, Files, read_yaml
from marram.gitops.globs import matches
from marram.gitops.manifests import Manifest, Output, manifests_of

_SUFFIXES = (*YAML_SUFFIXES, ".json")
_SKIP_MARK = b"+argocd:skip-file-rendering"
_SIGNS = (b"apiVersion:", b"kind:", b"metadata:")


def gather(checkout: Checkout, folder: str, options: DirectoryOptions) -> Files:
    files = {}
    for name, path in checkout.walk(folder, options.recurse):
        is_chosen = matches(options.include or "*", name) and not matches(options.exclude, name)
        if is_chosen and name.endswith(".jsonnet"):
            raise Unavailable(f"{path} is Jsonnet, which Marram does not render.")
        if is_chosen and name.lower().endswith(_SUFFIXES):
            files[path] = checkout.read(path)
    return files


def render(files: Files) -> Output:
    taken = [name for name in files if name.endswith(_SUFFIXES)]
    left = (name for name in files if not name.endswith(_SUFFIXES))
    return Output(
        [each for name in taken for each in _read(name, files[name])],
        [f"Argo CD does not read {name}. Write its extension in lower case." for name in left],
    )


def _read(name: str, content: bytes) -> list[Manifest]:
    if _SKIP_MARK in content:
        return []
    documents = read_yaml(content, name)
    try:
        return list(manifests_of(documents, name))
    except RenderError:
        # Argo CD passes over a file of other data, such as a values file.
        has_kind = any(isinstance(each, dict) and "apiVersion" in each for _, each in documents)
        if all(sign in content for sign in _SIGNS) or (has_kind and name.endswith(".json")):
            raise
        return []
