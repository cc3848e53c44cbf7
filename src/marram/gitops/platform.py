"""What to check or install: a checkout, its root, and the values that an installer would give."""

import json
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from marram.gitops.data import dotted, leaves
from marram.gitops.errors import RenderError
from marram.gitops.files import Checkout

SETTINGS_FILE = "platform.toml"

_PROVIDED_KINDS = ("secret", "configmap", "serviceaccount", "service", "appproject")
_PROVIDED = re.compile(rf"({'|'.join(_PROVIDED_KINDS)})/[^/\s]+/[^/\s]+|crd/[^/\s]+")
_ASSIGNMENT = re.compile(r"([^=,]+)=(\{[^}]*\}|(?:\\.|[^,\\])*)(?:,|\Z)", re.DOTALL)


class Waiver(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    rule: str
    reason: str
    application: str = "*"
    object: str = "*"
    message: str = "*"

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ValueError("A waiver needs a reason")


class Profile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    values: tuple[str, ...] = ()
    set: dict[str, Any] | tuple[str, ...] = ()
    provides: tuple[str, ...] = ()


class Settings(Profile, frozen=True, kw_only=True):
    """As in platform.toml, or on the command line."""

    root: str = ""
    size: str = ""
    kubernetes: str = ""
    repositories: tuple[str, ...] = ()
    addons: tuple[str, ...] = ()
    sizes: dict[str, Profile] = {}
    waive: tuple[Waiver, ...] = ()


@dataclass(frozen=True)
class Platform:
    path: Path
    root: str = "root"
    size: str = ""
    value_files: tuple[Path, ...] = ()
    """The weakest first, which is the size's."""
    parameters: tuple[tuple[str, str], ...] = ()
    provides: tuple[str, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    repositories: tuple[str, ...] = ()
    """More URLs that are this checkout."""
    kubernetes: str = ""
    addons: tuple[str, ...] = ()
    """What `install` gives a Marram cluster first."""

    @property
    def sizes(self) -> list[str]:
        return _sizes(self.path / self.root)


def read_platform(path: Path, given: Settings, default_kubernetes: str = "") -> Platform:
    """What is `given` overrides platform.toml, and adds to its lists."""
    if not path.is_dir():
        raise RenderError(f"{path} is not a folder. Name the top of a checkout.")
    checkout = Checkout(path.resolve())
    written = _read_settings(checkout)
    root = checkout.locate(given.root or written.root or "root")
    if not checkout.is_folder(root):
        raise RenderError(
            f"{path} has no folder {root}. Name the root chart or folder with --root."
        )
    folder, size = checkout.folder / root, given.size or written.size
    for name in filter(None, (size, *written.sizes)):
        if name not in _sizes(folder):
            known = ", ".join(_sizes(folder)) or "none"
            raise RenderError(f"{root} has no values_{name}.yaml. Its sizes are: {known}.")
    profiles = (written, written.sizes.get(size, Profile()))
    names = [f"{root}/values_{size}.yaml"] if size else []
    names += [name for profile in profiles for name in profile.values]
    value_files = [_values_file(name, checkout, root) for name in names]
    for name in given.values:
        is_here = Path(name).is_file()
        value_files.append(Path(name).resolve() if is_here else _values_file(name, checkout, root))
    parameters = dict(pair for each in (*profiles, given) for pair in _parameters(each.set))
    if (value_files or parameters) and not checkout.is_file(f"{root}/Chart.yaml"):
        raise RenderError(f"{root} is not a Helm chart, so it takes no size and no values.")
    kubernetes = given.kubernetes or written.kubernetes or default_kubernetes
    if not re.fullmatch(r"(v?1\.\d+(\.\d+)?)?", kubernetes):
        raise RenderError(f"{kubernetes!r} is not a Kubernetes version, such as 1.34.")
    return Platform(
        path=checkout.folder,
        root=root,
        size=size,
        value_files=tuple(value_files),
        parameters=tuple(parameters.items()),
        provides=tuple(_provided(name) for each in (*profiles, given) for name in each.provides),
        waivers=written.waive,
        addons=written.addons,
        repositories=(*written.repositories, *given.repositories),
        kubernetes=kubernetes.removeprefix("v") + (".0" if kubernetes.count(".") == 1 else ""),
    )


def _sizes(root: Path) -> list[str]:
    return sorted(each.stem.removeprefix("values_") for each in root.glob("values_*.yaml"))


def _read_settings(checkout: Checkout) -> Settings:
    if not checkout.is_file(SETTINGS_FILE):
        return Settings()
    content = checkout.read(SETTINGS_FILE)
    try:
        text = content.decode(json.detect_encoding(content))
        return msgspec.convert(tomllib.loads(text), Settings)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise RenderError(f"{SETTINGS_FILE}: {str(error).replace('$.', '')}.") from None


def _values_file(name: str, checkout: Checkout, root: str) -> Path:
    for base in ("", root):
        if checkout.is_file(path := checkout.locate(name, base)):
            return checkout.folder / path
    raise RenderError(f"The values file {name} does not exist.")


def _parameters(assignments: dict[str, Any] | tuple[str, ...]) -> Iterable[tuple[str, str]]:
    """A string is as for Helm's --set, where a comma starts another assignment."""
    if isinstance(assignments, dict):
        for path, value in leaves(assignments):
            if path and value != {}:
                text = str(value).lower() if isinstance(value, bool) else str(value)
                yield dotted(path), "{}" if value == [] else text
        return
    for text in assignments:
        if not text or _ASSIGNMENT.sub("", text):
            raise RenderError(
                f"--set {text!r} is not KEY=VALUE. Write a comma in a value as `\\,`."
            )
        yield from _ASSIGNMENT.findall(text)


def _provided(name: str) -> str:
    if not _PROVIDED.fullmatch(name.lower()):
        raise RenderError(
            f"--provides {name!r} is not KIND/NAMESPACE/NAME or crd/NAME. "
            f"The kinds are {', '.join(_PROVIDED_KINDS)}."
        )
    return name.lower()
