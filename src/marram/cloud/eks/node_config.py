"""Labels and taints, and the user data that carries them into a node's kubelet flags."""

import base64
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from marram.cloud.eks.errors import invalid_parameter

MAX_LABELS = 50
MAX_TAINTS = 50

_TWO_PARTS = """\
MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="//"

--//
Content-Type: application/node.eks.aws

{node_config}
--//
Content-Type: application/octet-stream
Content-Transfer-Encoding: base64

{users_own}
--//--
"""
_EFFECTS = {
    "NO_SCHEDULE": "NoSchedule",
    "NO_EXECUTE": "NoExecute",
    "PREFER_NO_SCHEDULE": "PreferNoSchedule",
}
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?")
_DNS_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_NAME_RULE = "letters, digits, '-', '_' and '.', with a letter or a digit at each end"
# A kubelet refuses to start with a label in Kubernetes' own domains, but for these two.
_RESERVED_DOMAINS = (".kubernetes.io", ".k8s.io", ".eks.amazonaws.com")
_KUBELET_DOMAINS = (".node.kubernetes.io", ".kubelet.kubernetes.io")


class Taint(msgspec.Struct, frozen=True, kw_only=True):
    key: str
    value: str | None = None
    effect: str
    """As EKS spells it, such as `NO_SCHEDULE`."""

    @property
    def kubernetes_effect(self) -> str:
        return _EFFECTS[self.effect]


class Marks(msgspec.Struct, frozen=True):
    """The labels and taints that a user gives a node group."""

    labels: dict[str, str]
    taints: tuple[Taint, ...]


def check_labels(labels: Mapping[str, str]) -> None:
    if len(labels) > MAX_LABELS:
        raise invalid_parameter(f"There are {len(labels)} labels, and the limit is {MAX_LABELS}.")
    for key, value in labels.items():
        _check_pair("label", key, value)
        domain = "." + key.rpartition("/")[0]
        if domain.endswith(_RESERVED_DOMAINS) and not domain.endswith(_KUBELET_DOMAINS):
            raise invalid_parameter(
                f"The label {key!r} has the prefix {domain[1:]}/, which is reserved."
            )


def check_taints(taints: Sequence[Taint]) -> None:
    if len(taints) > MAX_TAINTS:
        raise invalid_parameter(f"There are {len(taints)} taints, and the limit is {MAX_TAINTS}.")
    for taint in taints:
        _check_pair("taint", taint.key, taint.value)
        if taint.effect not in _EFFECTS:
            raise invalid_parameter(
                f"The taint {taint.key!r} needs an effect: {', '.join(_EFFECTS)}."
            )
    for (key, effect), count in Counter((taint.key, taint.effect) for taint in taints).items():
        if count > 1:
            raise invalid_parameter(
                f"The taint {key!r} is given {count} times with the effect {effect}."
            )


def user_data(cluster_name: str | None, marks: Marks, users_own: bytes) -> bytes:
    """A NodeConfig document, as nodeadm reads it, and after it the user's own data."""
    flags = ["--node-labels=" + ",".join(f"{key}={value}" for key, value in marks.labels.items())]
    if marks.taints:
        texts = (f"{t.key}={t.value or ''}:{t.kubernetes_effect}" for t in marks.taints)
        flags.append("--register-with-taints=" + ",".join(texts))
    spec = {"cluster": {"name": cluster_name} if cluster_name else {}, "kubelet": {"flags": flags}}
    text = json.dumps({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec})
    if users_own:
        text = _TWO_PARTS.format(node_config=text, users_own=base64.encodebytes(users_own).decode())
    return text.encode()


def _check_pair(what: str, key: str, value: str | None) -> None:
    domain, slash, name = key.rpartition("/")
    if not _NAME.fullmatch(name) or (
        slash and not all(map(_DNS_LABEL.fullmatch, domain.split(".")))
    ):
        raise invalid_parameter(
            f"The {what} key {key!r} must be {_NAME_RULE}, after an optional DNS name and '/'."
        )
    if value and not _NAME.fullmatch(value):
        raise invalid_parameter(f"The value {value!r} of the {what} {key!r} must be {_NAME_RULE}.")
