"""The `aws-auth` ConfigMap: what it says, and whom it lets in."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import msgspec
import yaml

from marram.cloud.eks.access import (
    NODE_GROUP,
    NODE_USERNAME,
    AccessEntry,
    new_entry,
    principal_path,
)
from marram.cloud.eks.records import Cluster
from marram.cloud.iam.callers import Caller
from marram.cloud.record import Record
from marram.wire.errors import shown

MAX_CHARACTERS = 256 * 1024
MAX_PROBLEMS = 5

# By key: the field that holds a row's ARN, and that ARN's form. A role's has no path, as on EKS.
_ROWS = {
    "mapRoles": ("rolearn", re.compile(r"arn:aws:iam::\d{12}:role/[^/]+"), "a role, with no path"),
    "mapUsers": ("userarn", re.compile(r"arn:aws:iam::\d{12}:(root|user/.+)"), "a user"),
}


class Malformed(Exception):
    pass


class Subject(msgspec.Struct, frozen=True):
    username: str = ""
    groups: tuple[str, ...] = ()


class Mappings(msgspec.Struct, frozen=True):
    subjects: dict[str, Subject] = {}
    """By ARN, in lower case."""
    accounts: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    """Why parts of the ConfigMap were left out."""


class AuthMap(Record, frozen=True, kw_only=True):
    """A cluster's `aws-auth` as last seen, under the cluster's id."""

    kind = "auth-map"

    version: str = ""
    """The ConfigMap's resourceVersion, or nothing if there is no ConfigMap."""
    mappings: Mappings = msgspec.field(default_factory=Mappings)
    node_roles: tuple[str, ...] = ()
    """The node groups' roles that Marram has written into it."""


def read_mappings(data: Mapping[str, str]) -> Mappings:
    """A fault costs its own row, or its own key if that does not parse, and no more."""
    subjects: dict[str, Subject] = {}
    accounts: list[str] = []
    problems: list[str] = []
    for key in (*_ROWS, "mapAccounts"):
        try:
            rows = _rows(key, data.get(key, ""))
        except Malformed as error:
            problems.append(str(error))
            continue
        for number, row in enumerate(rows, 1):
            try:
                if key in _ROWS:
                    subjects |= _subject(key, row)
                else:
                    accounts.append(msgspec.convert(row, str))
            except (Malformed, msgspec.ValidationError) as error:
                problems.append(f"Item {number} of {key} is ignored. {error}.")
    return Mappings(subjects, tuple(accounts), tuple(problems[:MAX_PROBLEMS]))


def mapped_entry(cluster: Cluster, mappings: Mappings, caller: Caller) -> AccessEntry | None:
    """What the ConfigMap says of a caller, as an entry that is never stored."""
    arn = caller.principal_arn if caller.session_name is None else pathless(caller.principal_arn)
    subject = mappings.subjects.get(arn.lower())
    if subject is None and caller.account in mappings.accounts:
        subject = Subject()
    if subject is None:
        return None
    is_node = subject.username == NODE_USERNAME and NODE_GROUP in subject.groups
    type = "EC2_LINUX" if is_node else "STANDARD"
    entry = new_entry(cluster, caller.principal_arn, caller.principal_id)
    return msgspec.structs.replace(
        entry, type=type, username=subject.username or arn, groups=subject.groups
    )


def pathless(role_arn: str) -> str:
    _, account, name = principal_path(role_arn).split("/")
    return f"arn:aws:iam::{account}:role/{name}"


def with_node_roles(map_roles: str, added: Collection[str], removed: Collection[str]) -> str:
    """`mapRoles` with a node's row for each role in `added`, and none for those in `removed`."""
    rows = _rows("mapRoles", map_roles)
    kept = [row for row in rows if _node_role(row) not in removed]
    present = set(map(_node_role, kept))
    groups = ("system:bootstrappers", NODE_GROUP)
    kept += [
        {"groups": list(groups), "rolearn": arn, "username": NODE_USERNAME}
        for arn in sorted(added)
        if arn not in present
    ]
    return map_roles if kept == rows else yaml.safe_dump(kept)


def _node_role(row: object) -> str | None:
    is_node = isinstance(row, dict) and row.get("username") == NODE_USERNAME
    return str(row.get("rolearn")) if isinstance(row, dict) and is_node else None


def _subject(key: str, row: object) -> dict[str, Subject]:
    field, form, what = _ROWS[key]
    given = {name.lower(): value for name, value in msgspec.convert(row, dict[str, Any]).items()}
    arn = str(given.get(field, ""))
    if not form.fullmatch(arn):
        raise Malformed(f"Its {field} {shown(arn)} is not the ARN of {what}")
    stated = {name: value for name, value in given.items() if value not in ("", "null")}
    return {arn.lower(): msgspec.convert(stated, Subject)}


class _Loader(yaml.BaseLoader):
    """Every scalar stays text, so an account keeps its leading zeros."""

    def fetch_alias(self) -> None:
        # A few aliases can stand for gigabytes.
        raise yaml.YAMLError("it has an alias, which Marram does not follow")


def _rows(key: str, text: str) -> list[object]:
    if len(text) > MAX_CHARACTERS:
        raise Malformed(f"{key} is ignored, as it has over {MAX_CHARACTERS} characters.")
    try:
        rows = yaml.load(text, _Loader) or []
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise Malformed(f"{key} is ignored, as it is not valid YAML: {cause}.") from None
    if not isinstance(rows, list):
        raise Malformed(f"{key} is ignored, as it is not a list.")
    return rows
