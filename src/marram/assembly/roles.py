"""The IAM roles of a cluster's control plane, its nodes and its add-ons."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from marram.assembly import TAG
from marram.assembly.clients import Aws, tolerating
from marram.assembly.errors import AssemblyError
from marram.assembly.waiting import Description

_AUDIENCE = "sts.amazonaws.com"
_REGION_TAG = "marram:region"


@dataclass(frozen=True)
class Purpose:
    name: str
    service: str
    """Who may assume it: an AWS service, or for an add-on, a service account of kube-system."""
    policies: tuple[str, ...]
    own_policy: str | None = None
    """A file beside this one, for what AWS has no managed policy."""


CLUSTER = Purpose("cluster", "eks.amazonaws.com", ("AmazonEKSClusterPolicy",))
NODES = Purpose(
    "nodes",
    "ec2.amazonaws.com",
    ("AmazonEKSWorkerNodePolicy", "AmazonEKS_CNI_Policy", "AmazonEC2ContainerRegistryReadOnly"),
)
ADDONS = {
    "aws-load-balancer-controller": Purpose(
        "ingress", "aws-load-balancer-controller", (), "load_balancer_policy.json"
    ),
    "aws-ebs-csi-driver": Purpose(
        "volumes", "ebs-csi-controller-sa", ("service-role/AmazonEBSCSIDriverPolicy",)
    ),
}
_PURPOSES = (CLUSTER, NODES, *ADDONS.values())


def make_role(aws: Aws, cluster: str, purpose: Purpose, provider_arn: str | None = None) -> str:
    """Returns its ARN. An add-on's role needs the ARN of its cluster's OIDC provider."""
    name, trust = _role_name(aws, cluster, purpose), _trust(purpose, provider_arn)
    with tolerating("EntityAlreadyExists"):
        aws.iam.create_role(
            RoleName=name, AssumeRolePolicyDocument=trust, Tags=[{"Key": TAG, "Value": cluster}]
        )
    arn = _our_role(aws, cluster, purpose)
    if arn is None:
        raise AssemblyError(f"The role {name} exists, and this command did not make it. Delete it.")
    if provider_arn:  # The role may be left from an earlier cluster, which had another issuer.
        aws.iam.update_assume_role_policy(RoleName=name, PolicyDocument=trust)
    for policy in purpose.policies:
        aws.iam.attach_role_policy(RoleName=name, PolicyArn=f"arn:aws:iam::aws:policy/{policy}")
    if purpose.own_policy:
        document = Path(__file__).with_name(purpose.own_policy).read_text()
        aws.iam.put_role_policy(RoleName=name, PolicyName=purpose.name, PolicyDocument=document)
    return arn


def make_provider(aws: Aws, cluster: Description) -> str:
    """Lets roles trust the cluster's service accounts. Returns its ARN."""
    issuer = cluster["identity"]["oidc"]["issuer"]
    tags: list[Any] = [
        {"Key": TAG, "Value": cluster["name"]},
        {"Key": _REGION_TAG, "Value": aws.region},
    ]
    with tolerating("EntityAlreadyExists"):
        aws.iam.create_open_id_connect_provider(Url=issuer, ClientIDList=[_AUDIENCE], Tags=tags)
    account = cluster["arn"].split(":")[4]
    return f"arn:aws:iam::{account}:oidc-provider/{issuer.removeprefix('https://')}"


def has_roles(aws: Aws, cluster: str) -> bool:
    return any(_our_role(aws, cluster, purpose) for purpose in _PURPOSES)


def remove_roles(aws: Aws, cluster: str) -> None:
    """With the OIDC provider that was made for them."""
    iam = aws.iam
    for provider in iam.list_open_id_connect_providers()["OpenIDConnectProviderList"]:
        found = iam.get_open_id_connect_provider(OpenIDConnectProviderArn=provider["Arn"])
        tags = {tag["Key"]: tag["Value"] for tag in found.get("Tags", [])}
        if (tags.get(TAG), tags.get(_REGION_TAG)) == (cluster, aws.region):
            iam.delete_open_id_connect_provider(OpenIDConnectProviderArn=provider["Arn"])
    for purpose in _PURPOSES:
        if _our_role(aws, cluster, purpose):
            name = _role_name(aws, cluster, purpose)
            for attached in iam.list_attached_role_policies(RoleName=name)["AttachedPolicies"]:
                iam.detach_role_policy(RoleName=name, PolicyArn=attached["PolicyArn"])
            for inline in iam.list_role_policies(RoleName=name)["PolicyNames"]:
                iam.delete_role_policy(RoleName=name, PolicyName=inline)
            iam.delete_role(RoleName=name)


def _trust(purpose: Purpose, provider_arn: str | None) -> str:
    grant: dict[str, Any] = {"Principal": {"Service": purpose.service}, "Action": "sts:AssumeRole"}
    if provider_arn:
        issuer = provider_arn.partition("/")[2]
        subject = f"system:serviceaccount:kube-system:{purpose.service}"
        grant = {
            "Principal": {"Federated": provider_arn},
            "Action": "sts:AssumeRoleWithWebIdentity",
            "Condition": {"StringEquals": {f"{issuer}:sub": subject, f"{issuer}:aud": _AUDIENCE}},
        }
    return json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **grant}]})


def _our_role(aws: Aws, cluster: str, purpose: Purpose) -> str | None:
    with tolerating("NoSuchEntity"):
        role = aws.iam.get_role(RoleName=_role_name(aws, cluster, purpose))["Role"]
        if {"Key": TAG, "Value": cluster} in role.get("Tags", []):
            return role["Arn"]
    return None


def _role_name(aws: Aws, cluster: str, purpose: Purpose) -> str:
    """Role names have 64 characters at most, ignore case, and are shared by all regions."""
    digest = hashlib.sha256(f"{aws.region}/{cluster}".encode()).hexdigest()[:10]
    return f"marram-{cluster[:36]}-{digest}-{purpose.name}"
