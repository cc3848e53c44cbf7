"""Reads a file as a ClusterConfig, and names every key that does not fit `config`."""

import difflib
import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from marram.assembly.eksctl.config import ClusterConfig, Metadata, keyed
from marram.assembly.eksctl.faults import Faults
from marram.assembly.eksctl.unsupported import CAUSES, asks_nothing, is_unsupported
from marram.assembly.errors import AssemblyError
from marram.kube.documents import DocumentError, read_with_lines

MAX_BYTES = 256 * 1024
MAX_VALUES = 20_000
_SHAPES: dict[type, tuple[type, str]] = {
    inspect.StructType: (dict, "a mapping"),
    inspect.DictType: (dict, "a mapping"),
    inspect.VarTupleType: (list, "a list"),
    inspect.StrType: (str, "text"),
    inspect.IntType: (int, "a whole number"),
    inspect.FloatType: (float, "a number"),
    inspect.BoolType: (bool, "true or false"),
}


def read_config(path: Path, *, skip_unsupported: bool = False) -> tuple[ClusterConfig, list[str]]:
    """With a line for each key that was skipped."""
    sieve = _Sieve()
    kept = sieve.sift("", _document(path), inspect.type_info(ClusterConfig))
    if sieve.unsupported.lines and not skip_unsupported:
        sieve.faults.lines += sieve.unsupported.lines
        sieve.faults.refuse_any("--skip-unsupported leaves out the keys that are not supported.")
    sieve.faults.refuse_any()
    return msgspec.convert(kept, ClusterConfig), sieve.unsupported.lines


def read_identity(path: Path) -> tuple[str, str | None]:
    """The cluster's name and region, whatever else the file has come to hold."""
    sieve, given = _Sieve(), _document(path).get("metadata")
    metadata = sieve.sift("metadata", given, inspect.type_info(Metadata))
    if sieve.faults.lines:
        raise AssemblyError(f"{path}: {sieve.faults.lines[0]}")
    return metadata["name"], metadata.get("region")


def _document(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise AssemblyError(f"{path} is over the limit of {MAX_BYTES // 1024} KiB.")
    try:
        found = read_with_lines(content.decode("utf-8-sig"), MAX_VALUES, unique_keys=True)
    except UnicodeDecodeError:
        raise AssemblyError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except DocumentError as error:
        hint = " It has no-break spaces." if "\N{NO-BREAK SPACE}".encode() in content else ""
        raise AssemblyError(f"{path} is not valid YAML: {error}.{hint}") from None
    if len(found) > 1:
        raise AssemblyError(
            f"{path} must be one document, but another starts on line {found[1][0]}."
        )
    document = found[0][1] if found else None
    if not isinstance(document, dict) or "kind" not in document:
        raise AssemblyError(f"{path} is not an eksctl file, which has `kind: ClusterConfig`.")
    if document["kind"] != "ClusterConfig":
        raise AssemblyError(f"{path} has the kind {document['kind']!r:.80}, not 'ClusterConfig'.")
    return document


class _Sieve:
    """msgspec would stop at the first fault, and knows nothing of the keys that are unsupported."""

    def __init__(self) -> None:
        self.faults, self.unsupported = Faults(), Faults()

    def sift(self, key: str, value: Any, kind: inspect.Type, rule: str = "") -> Any:
        match kind, value:
            case inspect.AnyType(), _:
                pass
            case inspect.Metadata(), _:
                rule = (kind.extra_json_schema or {})["description"]
                return self.sift(key, value, kind.type, rule)
            case inspect.UnionType(), _:
                fitting = (each for each in kind.types if _has_shape(value, each))
                return self.sift(key, value, next(fitting, kind.types[0]))
            case inspect.LiteralType(), _:
                return self._choice(key, value, kind.values)
            case _ if not _has_shape(value, kind):
                wanted, words = _SHAPES[type(kind)]
                if wanted is str and isinstance(value, int | float):
                    words += ", so put it in quotes"
                elif wanted in (int, bool) and isinstance(value, str):
                    words += ", with no quotes"
                self.faults.add(key, f"must be {words}")
            case inspect.StructType(), _:
                return self._section(key, value, kind)
            case inspect.DictType(), _:
                return dict(self._member(key, name, each, kind) for name, each in value.items())
            case inspect.VarTupleType(), _:
                return [self.sift(*each, kind.item_type) for each in keyed(key, value)]
            case inspect.StrType(pattern=str(pattern)), _ if not re.fullmatch(pattern, value):
                self.faults.add(key, f"{value[:80]!r} must be {rule}")
            case inspect.IntType(ge=int(least), le=int(most)), _ if not least <= value <= most:
                self.faults.add(key, f"{value} must be from {least} to {most}")
        return value

    def _choice(self, key: str, value: Any, choices: tuple[Any, ...]) -> Any:
        for choice in choices:
            if str(choice).lower() == str(value).lower():
                return choice
        self.faults.add(key, f"{value!r:.80} is not among {', '.join(map(str, choices))}")
        return value

    def _member(self, key: str, name: str, value: Any, kind: inspect.DictType) -> tuple[str, Any]:
        if value is None and not isinstance(kind.value_type, inspect.AnyType):
            value = {} if isinstance(kind.value_type, inspect.StructType) else ""
        self.sift(key, name, kind.key_type)
        return name, self.sift(f"{key}.{name}", value, kind.value_type)

    def _section(self, key: str, section: dict[str, Any], kind: inspect.StructType) -> Any:
        fields = {each.encode_name: each for each in kind.fields}
        kept, prefix = {}, key and f"{key}."
        for name, value in section.items():
            if name not in fields and not is_unsupported(name, kind.cls):
                self.faults.add(prefix + name, f"eksctl has no such key here{_guess(name, fields)}")
            elif value is None or value == "":
                continue
            elif name in fields:
                value = _listed_taints(value) if name == "taints" else value
                kept[name] = self.sift(prefix + name, value, fields[name].type)
            elif not asks_nothing(name, value):
                self.unsupported.add(prefix + name, f"not supported: {CAUSES[name]}")
        for name, field in fields.items():
            if field.required and name not in kept:
                self.faults.add(prefix + name, "is missing")
        return kept


def _has_shape(value: object, kind: inspect.Type) -> bool:
    return type(kind) in _SHAPES and type(value) is _SHAPES[type(kind)][0]


def _guess(name: str, known: dict[str, Any]) -> str:
    spellings = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower()[:80], spellings, n=1, cutoff=0.75)
    return f". Did you mean {spellings[close[0]]}?" if close else ""


def _listed_taints(taints: Any) -> Any:
    """Older files have a mapping from each key to VALUE:EFFECT."""
    if not isinstance(taints, dict):
        return taints
    parts = ((key, *str(text).rpartition(":")) for key, text in taints.items())
    return [{"key": key, "value": value, "effect": effect} for key, value, _, effect in parts]
