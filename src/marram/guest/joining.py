"""Trades the instance's role for a kubelet certificate. The key never leaves the machine.

A certificate, unlike a token, keeps the node Ready while the Marram service is down.
"""

import json
import subprocess
from pathlib import Path
from typing import TypedDict

from marram.guest.metadata import Metadata, request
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
