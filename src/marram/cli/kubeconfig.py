"""Adds clusters to Marram's own kubeconfig and takes them out, keeping all else in it."""

import fcntl
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from marram.cli.token import API_VERSION
from marram.daemon.errors import UserError
from marram.daemon.home import Home
from marram.linux.durable import rename_durably

_KINDS = ("cluster", "user", "context")


def add_context(
    home: Home, name: str, *, region: str, server: str, ca_data: str, program: Path | None = None
) -> None:
    """kubectl gets its tokens from the program, which is by default the one that runs now."""
    plugin = {
        "apiVersion": API_VERSION,
        "command": str(program or Path(sys.argv[0]).absolute()),
        "args": ["token", name, region],
        "env": [{"name": "MARRAM_HOME", "value": str(home.root)}],
        "interactiveMode": "Never",
    }
    entries = {
        "cluster": {"server": server, "certificate-authority-data": ca_data},
        "user": {"exec": plugin},
        "context": {"cluster": name, "user": name},
    }
    with _editing(home) as config:
        _drop(config, name)
        for kind in _KINDS:
            config[f"{kind}s"].append({"name": name, kind: entries[kind]})
        config["current-context"] = name


def remove_context(home: Home, name: str) -> None:
    with _editing(home) as config:
        _drop(config, name)
        if config.get("current-context") == name:
            config["current-context"] = ""


def _drop(config: dict[str, Any], name: str) -> None:
    for kind in _KINDS:
        config[f"{kind}s"] = [each for each in config[f"{kind}s"] if each["name"] != name]


@contextmanager
def _editing(home: Home) -> Iterator[dict[str, Any]]:
    """One editor at a time. The new file replaces the old whole, and is the folder's owner's."""
    folder = os.open(home.client, os.O_DIRECTORY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        config = _read(home.kubeconfig)
        yield config
        with tempfile.NamedTemporaryFile("w", dir=home.client, delete=False) as draft:
            yaml.safe_dump(config, draft)
            if os.geteuid() == 0:
                owner = os.fstat(folder)
                os.fchown(draft.fileno(), owner.st_uid, owner.st_gid)
        rename_durably(Path(draft.name), home.kubeconfig)
    finally:
        os.close(folder)


def _read(path: Path) -> dict[str, Any]:
    broken = UserError(f"{path} is not a kubeconfig. Mend or delete it, and run this again.")
    try:
        found = yaml.safe_load(path.read_bytes()) if path.exists() else None
    except yaml.YAMLError:
        raise broken from None
    if not isinstance(found or {}, dict):
        raise broken
    config: dict[str, Any] = {"apiVersion": "v1", "kind": "Config", **(found or {})}
    for kind in _KINDS:
        entries = config[f"{kind}s"] = config.get(f"{kind}s") or []
        if not isinstance(entries, list) or not all(map(_is_named, entries)):
            raise broken
    return config


def _is_named(entry: object) -> bool:
    return isinstance(entry, dict) and "name" in entry
