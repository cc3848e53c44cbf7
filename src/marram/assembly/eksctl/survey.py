"""Looks up all that a file names, and refuses it if something is not there. It makes nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import to_builtins

from marram.assembly.clients import listed, tolerating
from marram.assembly.eksctl.addons import Planned, plan_addons
from marram.assembly.eksctl.config import Group, ManagedGroup, keyed
from marram.assembly.eksctl.faults import Faults
from marram.assembly.eksctl.launching import public_key, template_data
from marram.assembly.eksctl.parts import Parts
from marram.assembly.eksctl.rules import named_roles
from marram.assembly.eksctl.vpc import Network, plan_network
from marram.assembly.errors import AssemblyError
from marram.assembly.roles import our_role
from marram.assembly.tags import where

_NAMING_ROLES = """
    serviceRoleARN instanceRoleARN instanceProfileARN attachRoleARN serviceAccountRoleARN roleARN
    principalARN"""
_NAMING_POLICIES = """
    attachPolicyARNs permissionPolicyARNs permissionsBoundary permissionsBoundaryARN
    instanceRolePermissionsBoundary serviceRolePermissionsBoundary"""
_NAMING_GROUPS = "securityGroup controlPlaneSecurityGroupIDs attachIDs sourceSecurityGroupIds"
_FREE_FORM = (
    "tags labels annotations requiredClaims attachPolicy permissionPolicy kubeletExtraConfig"
)


@dataclass(frozen=True)
class Plan:
    version: str
    network: Network
    addons: Sequence[Planned]


def survey(parts: Parts, version: str) -> Plan:
    aws, config, faults = parts.aws, parts.config, Faults()
    network = plan_network(aws, config, faults)
    if network:
        with faults.about("vpc"):
            network.for_control_plane(config.vpc)
    for key, name, text in _texts("", "", to_builtins(config)):
        with faults.about(key):
            _look_up(parts, network, name, text)
    for key, name in named_roles(config):
        with tolerating("NoSuchEntity"):
            aws.iam.get_role(RoleName=name)
            if not our_role(aws, parts.cluster, name):
                faults.add(key, f"there is already a role {name}")
    gpus = [_survey_group(parts, network, key, group, faults) for key, group in config.groups()]
    addons = plan_addons(aws, config, version, faults, gpus=any(gpus))
    faults.refuse_any()
    assert network
    return Plan(version, network, addons)


def _texts(key: str, name: str, value: Any) -> Iterator[tuple[str, str, str]]:
    """Each text in the file, after its whole key and the last name in that."""
    if isinstance(value, str):
        yield key, name, value
    elif isinstance(value, list | tuple):
        for at, item in keyed(key, value):
            yield from _texts(at, name, item)
    elif isinstance(value, dict) and name not in _FREE_FORM.split():
        for inner, item in value.items():
            yield from _texts(f"{key}.{inner}".lstrip("."), inner, item)


def _look_up(parts: Parts, network: Network | None, name: str, text: str) -> None:
    """Raises if a key of this name refers to something, and that is not there."""
    aws = parts.aws
    if name in _NAMING_ROLES.split():
        _look_up_principal(parts, text)
    elif name in _NAMING_POLICIES.split():
        aws.iam.get_policy(PolicyArn=text)
    elif name in _NAMING_GROUPS.split():
        group = aws.ec2.describe_security_groups(GroupIds=[text])["SecurityGroups"][0]
        _require_inside(network, text, group["VpcId"])
    elif name == "controlPlaneSubnetIDs" or (name == "subnets" and text.startswith("subnet-")):
        subnet = aws.ec2.describe_subnets(SubnetIds=[text])["Subnets"][0]
        _require_inside(network, text, subnet["VpcId"])
    elif name == "policyARN":
        policies = listed(aws.eks.list_access_policies, "accessPolicies")
        if text not in (each["arn"] for each in policies):
            raise AssemblyError("is not among those of `aws eks list-access-policies`")
    elif name == "keyARN":
        aws.client("kms").describe_key(KeyId=text)
    elif name == "targetGroupARNs":
        aws.client("elbv2").describe_target_groups(TargetGroupArns=[text])
    elif name == "releaseVersion":
        if not aws.ec2.describe_images(Filters=[where("name", f"marram-node-{text}")])["Images"]:
            raise AssemblyError("is not among those of `marram node-image list`")
    elif name == "snapshotID":
        aws.ec2.describe_snapshots(SnapshotIds=[text])


def _look_up_principal(parts: Parts, arn: str) -> None:
    iam, resource = parts.aws.iam, arn.split(":", 5)[5]
    kind, name = resource.partition("/")[0], resource.rpartition("/")[2]
    found: Any = {}
    if kind == "role" and name in dict(named_roles(parts.config)).values():
        return
    with tolerating("NoSuchEntity"):
        if kind == "role":
            found = iam.get_role(RoleName=name)["Role"]
        elif kind == "user":
            found = iam.get_user(UserName=name)["User"]
        elif kind == "instance-profile":
            found = iam.get_instance_profile(InstanceProfileName=name)["InstanceProfile"]
            if not found["Roles"]:
                raise AssemblyError(f"the instance profile {name} has no role")
    if found.get("Arn") != arn:
        namesake = f", but it has {found['Arn']}" if found else ""
        raise AssemblyError(f"this account has no {arn}{namesake}")


def _require_inside(network: Network | None, id: str, vpc_id: str) -> None:
    if network and vpc_id != network.existing_id:
        raise AssemblyError(f"{id} is in {vpc_id}, which is not the cluster's VPC")


def _survey_group(
    parts: Parts, network: Network | None, key: str, group: Group, faults: Faults
) -> bool:
    """Whether its nodes have GPUs."""
    ec2, ssh = parts.aws.ec2, group.ssh
    with faults.about(key):
        if network:
            network.for_group(group)
    with faults.about(key), tolerating("DryRunOperation"):
        data: Any = template_data(parts, group)
        ec2.create_launch_template(
            LaunchTemplateName=parts.name("rehearsal"), LaunchTemplateData=data, DryRun=True
        )
    with faults.about(f"{key}.ssh"):
        if ssh.is_on and ssh.public_key_name:
            ec2.describe_key_pairs(KeyNames=[ssh.public_key_name])
        elif ssh.is_on:
            public_key(ssh)
    if group.image_id:
        with faults.about(f"{key}.ami"):
            ec2.describe_images(ImageIds=[group.image_id])
    if isinstance(group, ManagedGroup) and (own := group.launch_template):
        with faults.about(f"{key}.launchTemplate"):
            versions = [str(own.version or "$Default")]
            ec2.describe_launch_template_versions(LaunchTemplateId=own.id, Versions=versions)
    types: list[Any] = list(group.types)
    if types:
        with faults.about(f"{key}.instanceType{'s' * (len(types) > 1)}"):
            found = ec2.describe_instance_types(InstanceTypes=types)["InstanceTypes"]
            return any("GpuInfo" in each for each in found)
    return False
