"""User data: a script, nodeadm's NodeConfig, or a MIME document of those, perhaps gzipped."""

import email
import gzip
import json
import zlib
from dataclasses import dataclass, field
from typing import Any

import yaml

from marram.guest.kubelet import merged

NODE_CONFIG_TYPE = "application/node.eks.aws"
WRAPPING_TYPES = ("application/octet-stream", "application/x-gzip")
BYTE_ORDER_MARK = b"\xef\xbb\xbf"


@dataclass
class UserData:
    scripts: list[bytes] = field(default_factory=list)
    cluster: str | None = None
    kubelet_flags: list[str] = field(default_factory=list)
    kubelet_config: dict[str, Any] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    """Why some part is not acted on. Programs in the machine may still read it."""


def parse(raw: bytes) -> UserData:
    data = UserData()
    try:
        _add_whole(data, raw)
    except RecursionError:
        data.problems.append("the rest of user data is not read: it is nested too deeply")
    return data


def _add_whole(data: UserData, raw: bytes) -> None:
    try:
        _add(data, gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        data.problems.append(f"user data is not valid gzip: {error}")


def _add(data: UserData, content: bytes, content_type: str = "") -> None:
    content = content.removeprefix(BYTE_ORDER_MARK).lstrip()
    if content.startswith(b"#!") or content_type == "text/x-shellscript":
        script = content if content.startswith(b"#!") else b"#!/bin/sh\n" + content
        # A script saved on Windows would ask for the interpreter "/bin/sh\r".
        saved_on_windows = script.partition(b"\n")[0].endswith(b"\r")
        data.scripts.append(script.replace(b"\r\n", b"\n") if saved_on_windows else script)
    elif not content_type and (message := email.message_from_bytes(content)).is_multipart():
        for part in message.walk():
            if not isinstance(payload := part.get_payload(decode=True), bytes):
                continue
            if part.get_content_type() in WRAPPING_TYPES:
                _add_whole(data, payload)
            else:
                _add(data, payload, part.get_content_type())
    elif content_type == NODE_CONFIG_TYPE or b"node.eks.aws/" in content:
        _add_node_config(data, content)
    elif content.startswith(b"#cloud-config") or content_type == "text/cloud-config":
        data.problems.append("#cloud-config is not run: the image has no cloud-init")
    elif content:
        data.problems.append("user data is not run: it is neither a #! script nor a NodeConfig")


def _add_node_config(data: UserData, content: bytes) -> None:
    try:
        spec = yaml.safe_load(content)["spec"]
        kubelet = spec.get("kubelet") or {}
        name = (spec.get("cluster") or {}).get("name")
        flags, config = kubelet.get("flags") or [], dict(kubelet.get("config") or {})
        if not isinstance(flags, list):
            raise TypeError("spec.kubelet.flags must be a list")
        json.dumps(config, default=str)  # The kubelet gets JSON, and YAML can say more than that.
    except (yaml.YAMLError, TypeError, KeyError, AttributeError, ValueError) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        data.problems.append(f"the NodeConfig in user data is malformed: {cause}")
        return
    data.cluster = str(name) if name else data.cluster
    data.kubelet_flags += map(str, flags)
    data.kubelet_config = merged(data.kubelet_config, config)
    unread = (spec.keys() - {"cluster", "kubelet"}) | (kubelet.keys() - {"flags", "config"})
    data.problems += [f"NodeConfig's {key} is not supported" for key in sorted(map(str, unread))]
