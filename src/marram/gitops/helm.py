"""A Helm source: what `helm template` is given, and what it makes of that."""

import io
import json
import posixpath
import re
import tarfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from marram.gitops.applications import HelmOptions, Parameter
from marram.gitops.data import list_at, text_at
from marram.gitops.errors import ChartFailure, RenderError, Unavailable
from marram.gitops.files import MAX_BYTES, Checkout, Files, read_mapping, read_yaml, write_files
from marram.gitops.manifests import Manifest, Output, manifests_of
from marram.gitops.programs import Tools, run

ONLINE_SECONDS = 3600

_SOURCE_LINE = re.compile(rb"^---\n# Source: [^/\n]*/(.*)\n", re.MULTILINE)
_RANDOM = re.compile(
    rb"\{\{[^}]{0,500}?\b(rand[A-Z]\w+|gen(CA|SelfSigned|Signed|PrivateKey)\w*|uuidv4|now|shuffle"
    rb"|htpasswd|bcrypt|encryptAES)\b"
)
_API_VERSION = re.compile(rb'"((?:[a-z0-9-]+\.)+[a-z0-9-]+/v\d\w*(?:/\w+)?)"')


class Release(msgspec.Struct, frozen=True):
    """All that a render depends on."""

    folder: str
    files: Files
    flags: tuple[str, ...]
    values: tuple[tuple[str, bytes], ...] = ()
    """Names and contents, the weakest first."""
    file_parameters: tuple[tuple[str, bytes], ...] = ()


def gather(
    checkout: Checkout,
    folder: str,
    options: HelmOptions,
    references: Mapping[str, Callable[[], Checkout]],
) -> Release:
    """`options` has its defaults filled in, and its variables replaced."""
    if options.version not in ("", "v3"):
        raise Unavailable(f"The source asks for Helm {options.version}, and Marram has only v3.")

    def find(path: str) -> tuple[Checkout, str]:
        reference, _, rest = path.partition("/")
        if re.match(r"https?://", path):
            raise Unavailable(f"Marram does not fetch the values file {path}. Use a `ref` source.")
        if not reference.startswith("$"):
            return checkout, checkout.locate(path, folder)
        if reference[1:] not in references:
            raise RenderError(f"{path} needs a source with `ref: {reference[1:]}`. Add one.")
        other = references[reference[1:]]()
        return other, other.locate(rest)

    values = [
        (path, holder.read(path))
        for holder, path in map(find, options.value_files)
        if holder.is_file(path) or not options.ignore_missing_value_files
    ]
    if options.values_object is not None:
        values.append(("valuesObject", json.dumps(options.values_object).encode()))
    elif options.values:
        values.append(("helm.values", options.values.encode()))
    file_parameters = [(p.name, Checkout.read(*find(p.path))) for p in options.file_parameters]
    files = _with_local_dependencies(checkout, folder)
    return Release(folder, files, tuple(_flags(options)), tuple(values), tuple(file_parameters))


def _flags(options: HelmOptions) -> Iterator[str]:
    yield f"--name-template={options.release_name}"
    yield f"--namespace={options.namespace or 'default'}"
    if options.kube_version:
        yield f"--kube-version={options.kube_version}"
    if options.api_versions:
        yield f"--api-versions={','.join(options.api_versions)}"
    yield f"--include-crds={not options.skip_crds}"
    yield f"--skip-tests={options.skip_tests}"
    yield f"--skip-schema-validation={options.skip_schema_validation}"
    yield from map(_set_flag, options.parameters)


def _set_flag(parameter: Parameter) -> str:
    """A comma is part of the value, unless that is a `{list}`."""
    value = parameter.value
    if not (value.startswith("{") and value.endswith("}")):
        value = re.sub(r"(?<!\\),", r"\\,", value)
    return f"--set{'-string' if parameter.force_string else ''}={parameter.name}={value}"


def _with_local_dependencies(checkout: Checkout, folder: str) -> Files:
    files: Files = {}
    charts = [folder]
    for chart in charts:
        files |= checkout.snapshot(chart)
        about = posixpath.normpath(f"{chart}/Chart.yaml")
        if about not in files:
            raise RenderError(f"{chart} has no Chart.yaml, so Helm cannot render it.")
        if b"file://" in files[about]:
            for dependency in list_at(read_mapping(files[about], about), "dependencies"):
                scheme, _, path = text_at(dependency, "repository").partition("://")
                if scheme == "file" and path.startswith("/"):
                    raise RenderError(f"{about}: the dependency at {path} leaves the repository.")
                found = checkout.locate(path, chart) if scheme == "file" else chart
                if found not in charts and checkout.is_folder(found):
                    charts.append(found)
    return files


def _output(tools: Tools, release: Release, scratch: Path) -> tuple[bytes, list[str]]:
    """Helm's output, and what had to be left out."""
    write_files(scratch / "repository", release.files)
    arguments = ["template", str(scratch / "repository" / release.folder), *release.flags]
    inputs = {}
    for index, (name, content) in enumerate(release.values):
        # Read here, so that a fault is named by its own file and line.
        inputs[f"{index}.json"] = json.dumps(
            read_mapping(content, name), ensure_ascii=False
        ).encode()
        arguments.append(f"--values={index}.json")
    for index, (name, content) in enumerate(release.file_parameters):
        inputs[f"{index}.data"] = content
        arguments.append(f"--set-file={name}={index}.data")
    write_files(scratch, inputs)
    try:
        return _template(tools, arguments, scratch)
    except RenderError as error:
        if "missing in charts/ directory" not in str(error):
            raise _located(error, release) from None
    _build_dependencies(tools, release, scratch)
    return _template(tools, arguments, scratch)


def _template(tools: Tools, arguments: list[str], scratch: Path) -> tuple[bytes, list[str]]:
    try:
        return run(tools.ready(tools.helm), *arguments, folder=scratch), []
    except RenderError as error:
        if not (remote := re.search(r'failing loading "(https?://[^"]+)"', str(error))):
            raise
    output = run(tools.ready(tools.helm), *arguments, "--skip-schema-validation", folder=scratch)
    return output, [f"Its values were not checked: their schema needs {remote[1]}."]


def _build_dependencies(tools: Tools, release: Release, scratch: Path) -> None:
    chart = scratch / "repository" / release.folder
    listings = [each for each in ("Chart.yaml", "requirements.yaml") if (chart / each).is_file()]
    urls = {
        text_at(dependency, "repository")
        for name in listings
        for dependency in list_at(read_mapping((chart / name).read_bytes(), name), "dependencies")
    }
    indexed = sorted(url for url in urls if url.startswith(("http://", "https://")))
    listed = [{"name": f"r{index}", "url": url} for index, url in enumerate(indexed)]
    (scratch / "repositories.yaml").write_text(json.dumps({"repositories": listed}))
    variables = {
        "HELM_REPOSITORY_CONFIG": str(scratch / "repositories.yaml"),
        "HELM_REPOSITORY_CACHE": str(scratch / "indexes"),
    }
    try:
        run(
            tools.ready(tools.helm),
            "dependency",
            "build",
            str(chart),
            folder=scratch,
            online=variables,
        )
    except RenderError as error:
        silent = re.search(r"no cached repository for r(\d+) ", str(error))
        reason = f"{indexed[int(silent[1])]} gives no index" if silent else error
        is_remote = any(not url.startswith("file://") for url in urls if url)
        cause = f"The dependencies of {release.folder} cannot be fetched: {reason}."
        raise (Unavailable if is_remote else RenderError)(cause) from None


def _located(error: RenderError, release: Release) -> RenderError:
    for name, content in release.files.items():
        if posixpath.basename(name) in ("Chart.yaml", "values.yaml") and "templates/" not in name:
            read_mapping(content, name)
    return ChartFailure(f"The chart {release.folder} does not render. {error}.")


def render(tools: Tools, release: Release, scratch: Path) -> Output:
    output, unverified = _output(tools, release, scratch)
    texts = [*_texts(release.files), *(content for _, content in release.values)]
    asking = (text for text in texts if b"APIVersions" in text)
    asks_for = {found.decode() for text in asking for found in _API_VERSION.findall(text)}
    may_vary = any(map(_RANDOM.search, texts))
    was_online = unverified or (scratch / "indexes").exists()
    expires = time.time() + ONLINE_SECONDS if was_online else None
    return Output(_read(output, release.folder), unverified, sorted(asks_for), may_vary, expires)


def _texts(files: Files) -> Iterator[bytes]:
    for name, content in files.items():
        if name.endswith(".tgz"):
            with (
                suppress(tarfile.TarError, EOFError),
                tarfile.open(fileobj=io.BytesIO(content)) as t,
            ):
                for member in t:
                    if member.offset_data + member.size > MAX_BYTES:
                        break
                    if member.isfile() and (file := t.extractfile(member)):
                        yield file.read()
        elif not name.endswith((".md", ".gotmpl", "NOTES.txt")):
            yield content


def _read(output: bytes, folder: str) -> list[Manifest]:
    _, *pieces = _SOURCE_LINE.split(output)
    manifests: list[Manifest] = []
    for template, text in zip(pieces[::2], pieces[1::2], strict=True):
        file = posixpath.normpath(f"{folder}/{template.decode(errors='replace')}")
        documents = read_yaml(text, f"What {file} renders")
        manifests += manifests_of(((0, document) for _, document in documents), file)
    return manifests
