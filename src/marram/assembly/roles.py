"""The IAM roles of a cluster's control plane, its nodes and its add-ons."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from marram.assembly import TAG
from marram.assembly.clients import Aws, listed, tolerating
from marram.assembly.errors import AssemblyError
from marram.assembly.tags import as_pairs
from marram.assembly.waiting import Description

AWS_POLICY = "arn:aws:iam::aws:policy/"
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

    @property
    def policy_arns(self) -> list[str]:
        return [AWS_POLICY + policy for policy in self.policies]

    @property
    def own_policies(self) -> dict[str, str]:
        file = self.own_policy
        return {self.name: Path(__file__).with_name(file).read_text()} if file else {}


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


@dataclass(frozen=True)
class Role:
    name: str
    trust: Mapping[str, Any]
    """The one statement of its trust policy."""
    policy_arns: Sequence[str] = ()
    own_policies: Mapping[str, str] = field(default_factory=dict)
    boundary: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)


def trusting_service(service: str, *more_actions: str) -> dict[str, Any]:
    action = ["sts:AssumeRole", *more_actions] if more_actions else "sts:AssumeRole"
    return {"Principal": {"Service": service}, "Action": action}


def trusting_pods(provider_arn: str, namespace: str, account: str) -> dict[str, Any]:
    """Those of a service account, whose name may have wildcards."""
    issuer = provider_arn.partition("/")[2]
    condition = {"StringEquals": {f"{issuer}:aud": _AUDIENCE}}
    subject = condition.setdefault("StringLike" if {*"*?"} & {*account} else "StringEquals", {})
    subject[f"{issuer}:sub"] = f"system:serviceaccount:{namespace}:{account}"
    return {
        "Principal": {"Federated": provider_arn},
        "Action": "sts:AssumeRoleWithWebIdentity",
        "Condition": condition,
    }


def policy_document(*statements: Mapping[str, Any]) -> str:
    allowed = [{"Effect": "Allow", **each} for each in statements]
    return json.dumps({"Version": "2012-10-17", "Statement": allowed})


def make_role(aws: Aws, cluster: str, purpose: Purpose, provider_arn: str | None = None) -> str:
    """Returns its ARN. An add-on's role needs the ARN of its cluster's OIDC provider."""
    trust = trusting_service(purpose.service)
    if provider_arn:
        trust = trusting_pods(provider_arn, "kube-system", purpose.service)
    name = _role_name(aws, cluster, purpose)
    return put_role(aws, cluster, Role(name, trust, purpose.policy_arns, purpose.own_policies))


def put_role(aws: Aws, cluster: str, role: Role) -> str:
    """Returns its ARN."""
    name, trust = role.name, policy_document(role.trust)
    bounded: dict[str, Any] = {"PermissionsBoundary": role.boundary} if role.boundary else {}
    with tolerating("EntityAlreadyExists"):
        aws.iam.create_role(
            RoleName=name,
            AssumeRolePolicyDocument=trust,
            Description=_description(aws, cluster),
            Tags=as_pairs({**role.tags, TAG: cluster}),
            **bounded,
        )
    arn = our_role(aws, cluster, name)
    if arn is None:
        raise AssemblyError(f"The role {name} exists, and this command did not make it. Delete it.")
    if "Federated" in role.trust["Principal"]:
        # The role may be left from an earlier cluster, which had another issuer.
        aws.iam.update_assume_role_policy(RoleName=name, PolicyDocument=trust)
    for policy_arn in role.policy_arns:
        aws.iam.attach_role_policy(RoleName=name, PolicyArn=policy_arn)
    for policy_name, document in role.own_policies.items():
        aws.iam.put_role_policy(RoleName=name, PolicyName=policy_name, PolicyDocument=document)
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
    return bool(_our_roles(aws, cluster))


def remove_roles(aws: Aws, cluster: str) -> None:
    """With the OIDC provider that was made for them."""
    iam = aws.iam
    for provider in iam.list_open_id_connect_providers()["OpenIDConnectProviderList"]:
        found = iam.get_open_id_connect_provider(OpenIDConnectProviderArn=provider["Arn"])
        tags = {tag["Key"]: tag["Value"] for tag in found.get("Tags", [])}
        if (tags.get(TAG), tags.get(_REGION_TAG)) == (cluster, aws.region):
            iam.delete_open_id_connect_provider(OpenIDConnectProviderArn=provider["Arn"])
    for name in _our_roles(aws, cluster):
        for attached in iam.list_attached_role_policies(RoleName=name)["AttachedPolicies"]:
            iam.detach_role_policy(RoleName=name, PolicyArn=attached["PolicyArn"])
        for inline in iam.list_role_policies(RoleName=name)["PolicyNames"]:
            iam.delete_role_policy(RoleName=name, PolicyName=inline)
        iam.delete_role(RoleName=name)


def our_role(aws: Aws, cluster: str, name: str) -> str | None:
    """Its ARN, if it was made for the cluster."""
    with tolerating("NoSuchEntity"):
        role = aws.iam.get_role(RoleName=name)["Role"]
        if {"Key": TAG, "Value": cluster} in role.get("Tags", []):
            return role["Arn"]
    return None


def _our_roles(aws: Aws, cluster: str) -> list[str]:
    """An eksctl file may give a role any name, and ListRoles shows descriptions but no tags."""
    usual = {_role_name(aws, cluster, purpose) for purpose in _PURPOSES}
    return [
        name
        for role in listed(aws.iam.list_roles, "Roles")
        if (name := role["RoleName"]) in usual
        or role.get("Description") == _description(aws, cluster)
        if our_role(aws, cluster, name)
    ]


def _description(aws: Aws, cluster: str) -> str:
    return f"Made for the cluster {cluster} in {aws.region}, and deleted with it."


def _role_name(aws: Aws, cluster: str, purpose: Purpose) -> str:
    """Role names have 64 characters at most, ignore case, and are shared by all regions."""
    digest = hashlib.sha256(f"{aws.region}/{cluster}".encode()).hexdigest()[:10]
    return f"marram-{cluster[:36]}-{digest}-{purpose.name}"
