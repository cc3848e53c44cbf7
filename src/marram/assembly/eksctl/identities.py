"""The roles that a file asks for. Each function returns an ARN: the user's own, or a made one."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs

from marram.assembly import roles
from marram.assembly.eksctl.config import Association, Document, Group, Irsa, Section
from marram.assembly.eksctl.parts import Parts
from marram.assembly.roles import AWS_POLICY, Role, put_role, trusting_pods, trusting_service

_NODE_POLICIES = (
    "AmazonEKSWorkerNodePolicy",
    "AmazonEKS_CNI_Policy",
    "AmazonSSMManagedInstanceCore",
)
_SYNONYMS = {
    "alb_ingress": "aws_load_balancer_controller",
    "ebs_csi_controller": "ebs",
    "efs_csi_controller": "efs",
}
_MANAGED = {
    "cloud_watch": "CloudWatchAgentServerPolicy",
    "ebs": "service-role/AmazonEBSCSIDriverPolicy",
    "efs": "service-role/AmazonEFSCSIDriverPolicy",
    "image_builder": "AmazonEC2ContainerRegistryPowerUser",
    "x_ray": "AWSXRayDaemonWriteAccess",
}
_ACTIONS = {
    "auto_scaler": """
        autoscaling:Describe* autoscaling:SetDesiredCapacity
        autoscaling:TerminateInstanceInAutoScalingGroup ec2:DescribeImages ec2:DescribeInstanceTypes
        ec2:DescribeLaunchTemplateVersions ec2:GetInstanceTypesFromInstanceRequirements
        eks:DescribeNodegroup""",
    "cert_manager": """
        route53:ChangeResourceRecordSets route53:GetChange route53:ListHostedZonesByName
        route53:ListResourceRecordSets""",
    "external_dns": """
        route53:ChangeResourceRecordSets route53:ListHostedZones route53:ListResourceRecordSets
        route53:ListTagsForResource route53:ListTagsForResources""",
}


def cluster_role(parts: Parts) -> str:
    iam = parts.config.iam
    arns = roles.CLUSTER.policy_arns
    if iam.vpc_resource_controller_policy:
        arns.append(AWS_POLICY + "AmazonEKSVPCResourceController")
    role = Role(parts.name("cluster"), trusting_service(roles.CLUSTER.service), arns)
    return iam.service_role_arn or _put(parts, role, iam.service_role_permissions_boundary, {})


def node_role(parts: Parts, group: Group) -> str:
    iam = group.iam
    if iam.instance_profile_arn:
        name = iam.instance_profile_arn.rpartition("/")[2]
        profile = parts.aws.iam.get_instance_profile(InstanceProfileName=name)["InstanceProfile"]
        return profile["Roles"][0]["Arn"]
    # As in eksctl, a list of the user's replaces the usual policies, but for the registry's.
    usual = [AWS_POLICY + each for each in _NODE_POLICIES]
    arns = [*(iam.attach_policy_arns or usual), AWS_POLICY + "AmazonEC2ContainerRegistryPullOnly"]
    name = iam.instance_role_name or parts.name("nodes", group.name)
    trust = trusting_service(roles.NODES.service)
    role = _role(name, trust, arns, {"attached": iam.attach_policy}, iam.with_addon_policies)
    boundary = iam.instance_role_permissions_boundary
    return iam.instance_role_arn or _put(parts, role, boundary, {})


def irsa_role(
    parts: Parts, name: str, provider_arn: str, pods: tuple[str, str], asked: Irsa
) -> str:
    """`pods` is the namespace and the name of their service account."""
    trust, own = trusting_pods(provider_arn, *pods), {"attached": asked.attach_policy}
    role = _role(name, trust, asked.attach_policy_arns, own, asked.well_known_policies)
    return _put(parts, role, asked.permissions_boundary, asked.tags)


def association_role(parts: Parts, namespace: str, asked: Association) -> str:
    name = asked.role_name or parts.name("association", namespace, asked.service_account_name)
    trust = trusting_service("pods.eks.amazonaws.com", "sts:TagSession")
    own = {asked.permission_policy_name or "attached": asked.permission_policy}
    role = _role(name, trust, asked.permission_policy_arns, own, asked.well_known_policies)
    if asked.target_role_arn:
        onward = {"Action": trust["Action"], "Resource": asked.target_role_arn}
        policies = {**role.own_policies, "target": roles.policy_document(onward)}
        role = replace(role, own_policies=policies)
    return asked.role_arn or _put(parts, role, asked.permissions_boundary_arn, asked.tags)


def _role(
    name: str,
    trust: Mapping[str, Any],
    arns: Sequence[str],
    documents: Mapping[str, Document | None],
    well_known: Section,
) -> Role:
    arns, own = list(arns), {key: json.dumps(each) for key, each in documents.items() if each}
    for key in (_SYNONYMS.get(key, key) for key, on in structs.asdict(well_known).items() if on):
        if key in _MANAGED:
            arns.append(AWS_POLICY + _MANAGED[key])
        elif key in _ACTIONS:
            own[key] = roles.policy_document({"Action": _ACTIONS[key].split(), "Resource": "*"})
        else:
            own |= roles.ADDONS["aws-load-balancer-controller"].own_policies
    return Role(name, trust, arns, own)


def _put(parts: Parts, role: Role, boundary: str | None, tags: Mapping[str, str]) -> str:
    role = replace(role, boundary=boundary, tags={**parts.tags, **tags})
    return put_role(parts.aws, parts.cluster, role)
