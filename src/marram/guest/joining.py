"""Trades the instance's role for a kubelet certificate. The key never leaves the machine.

A certificate, unlike a token, keeps the node Ready while the Marram service is down.
"""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, NotRequired, TypedDict

from marram.guest.metadata import Metadata, persistently, request
from marram.guest.supervisor import LONGEST_SLEEP_SECONDS as LONGEST_SLEEP_SECONDS
from marram.guest.supervisor import sleep_until
from marram.wire.eks_token import make_token

JOIN_PATH = "/marram/v1/join"


class JoinRequest(TypedDict):
    cluster: str
    """The cluster's name."""
    token: str
    """What `aws eks get-token` would give for the instance's role."""
    signing_request: str


class JoinAnswer(TypedDict):
    certificate: str
    """Both the kubelet's client and its server certificate, in PEM."""
    renew_at: NotRequired[float]
    """When to join again for another, in seconds since the epoch."""
    ca_certificate: str
    server: str
    """The API server's URL, at its interface in the VPC."""
    service_cidr: str
    cluster_dns: str
    subnet_cidr: str
    vpc_cidrs: list[str]
    pod_cidrs: list[str]
    """The interface's /28 prefixes, and its single addresses as /32."""
    cni: bool
    """Whether the cluster has the vpc-cni add-on."""


def new_signing_request(key_file: Path) -> str:
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", key_file]
    return subprocess.run(
        ["openssl", "req", "-new", "-subj", "/CN=node", *map(str, key)],
        check=True,
        capture_output=True,
        text=True,
    ).stdout


def join(cluster: str, signing_request: str) -> JoinAnswer:
    metadata = Metadata()
    token = make_token(metadata.credentials(), cluster, metadata.text("placement/region"))
    body = JoinRequest(cluster=cluster, token=token, signing_request=signing_request)
    answer: JoinAnswer = json.loads(request("POST", JOIN_PATH, {}, json.dumps(body).encode()))
    return answer


def renew_certificate(rejoin: Callable[[], JoinAnswer], file: Path) -> float:
    """Returns when to do so again. The kubelet reads the file by itself, so nothing restarts."""

    def renew() -> float:
        answer, draft = rejoin(), file.with_suffix(".new")
        draft.write_text(answer["certificate"])
        draft.replace(file)
        return answer["renew_at"]

    return persistently("renew the kubelet's certificate", renew)


def keep_certified(rejoin: Callable[[], JoinAnswer], file: Path, renew_at: float) -> NoReturn:
    while True:
        sleep_until(renew_at)
        renew_at = renew_certificate(rejoin, file)
