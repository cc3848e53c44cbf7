"""The IAM roles of a cluster's control plane and of its nodes."""

import hashlib
import json
from dataclasses import dataclass

from marram.cli.aws import Aws, tolerating
from marram.cli.parts import TAG
from marram.daemon.errors import UserError


@dataclass(frozen=True)
class Purpose:
    name: str
    service: str
    policies: tuple[str, ...]


CLUSTER = Purpose("cluster", "eks.amazonaws.com", ("AmazonEKSClusterPolicy",))
NODES = Purpose(
    "nodes",
    "ec2.amazonaws.com",
    ("AmazonEKSWorkerNodePolicy", "AmazonEKS_CNI_Policy", "AmazonEC2ContainerRegistryReadOnly"),
)


def make_role(aws: Aws, cluster: str, purpose: Purpose) -> str:
    """Returns its ARN."""
    name = _role_name(aws, cluster, purpose)
    trust = {
        "Effect": "Allow",
        "Principal": {"Service": purpose.service},
        "Action": "sts:AssumeRole",
    }
    with tolerating("EntityAlreadyExists"):
        aws.iam.create_role(
            RoleName=name,
            AssumeRolePolicyDocument=json.dumps({"Version": "2012-10-17", "Statement": [trust]}),
            Tags=[{"Key": TAG, "Value": cluster}],
        )
    arn = _our_role(aws, cluster, purpose)
    if arn is None:
        raise UserError(f"The role {name} exists, and this command did not make it. Delete it.")
    for policy in purpose.policies:
        aws.iam.attach_role_policy(RoleName=name, PolicyArn=f"arn:aws:iam::aws:policy/{policy}")
    return arn


def has_roles(aws: Aws, cluster: str) -> bool:
    return any(_our_role(aws, cluster, purpose) for purpose in (CLUSTER, NODES))


def remove_roles(aws: Aws, cluster: str) -> None:
    iam = aws.iam
    for purpose in (CLUSTER, NODES):
        if _our_role(aws, cluster, purpose):
            name = _role_name(aws, cluster, purpose)
            for attached in iam.list_attached_role_policies(RoleName=name)["AttachedPolicies"]:
                iam.detach_role_policy(RoleName=name, PolicyArn=attached["PolicyArn"])
            for inline in iam.list_role_policies(RoleName=name)["PolicyNames"]:
                iam.delete_role_policy(RoleName=name, PolicyName=inline)
            iam.delete_role(RoleName=name)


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
