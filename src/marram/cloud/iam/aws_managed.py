"""The policies under `arn:aws:iam::aws:policy/`. They are part of Marram, and are not stored.

Each allows what its namesake allows on AWS, in the services that clusters use. Identities hold
these ARNs, so one that is here must stay.
"""

import base64
import hashlib
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from marram.cloud.iam.records import Policy, PolicyVersion

ADMINISTRATOR_ACCESS = "arn:aws:iam::aws:policy/AdministratorAccess"
PUBLISHED = datetime(2026, 1, 1, tzinfo=UTC)


def _allow(on: str = "*", when: Mapping[str, Any] | None = None, **services: str) -> dict[str, Any]:
    """A statement that allows the space-separated actions of each service."""
    actions = [f"{service}:{name}" for service, names in services.items() for name in names.split()]
    statement = {"Effect": "Allow", "Action": actions, "Resource": on}
    return statement | {"Condition": when} if when else statement


def _linked_roles_for(*services: str) -> dict[str, Any]:
    names = [f"{service}.amazonaws.com" for service in services]
    return _allow(
        iam="CreateServiceLinkedRole", when={"StringEquals": {"iam:AWSServiceName": names}}
    )


def _policy(name: str, description: str, *statements: dict[str, Any]) -> Policy:
    digest = base64.b32encode(hashlib.sha256(name.encode()).digest()).decode()
    document = json.dumps({"Version": "2012-10-17", "Statement": statements})
    return Policy(
        id=Policy.id_prefix + digest[:17],
        account="aws",
        name=name,
        created=PUBLISHED,
        description=description,
        versions={"v1": PolicyVersion(document=document, created=PUBLISHED)},
    )


_PULL = "BatchGetImage GetAuthorizationToken GetDownloadUrlForLayer"

_POLICIES = [
    _policy(
        "AdministratorAccess",
        "Do anything.",
        {"Effect": "Allow", "Action": "*", "Resource": "*"},
    ),
    _policy(
        "AmazonEKSClusterPolicy",
        "For a cluster's role: manage the volumes, routes and load balancers of a cluster.",
        _allow(
            autoscaling="DescribeAutoScalingGroups UpdateAutoScalingGroup",
            ec2="""
                AttachVolume AuthorizeSecurityGroupIngress CreateRoute CreateSecurityGroup
                CreateTags CreateVolume DeleteRoute DeleteSecurityGroup DeleteVolume
                DescribeAccountAttributes DescribeAddresses DescribeAvailabilityZones
                DescribeDhcpOptions DescribeInstanceTopology DescribeInstances
                DescribeInternetGateways DescribeNetworkInterfaces DescribeRouteTables
                DescribeSecurityGroups DescribeSubnets DescribeVolumes DescribeVolumesModifications
                DescribeVpcs DetachVolume ModifyInstanceAttribute ModifyVolume
                RevokeSecurityGroupIngress
            """,
            elasticloadbalancing="""
                AddTags ApplySecurityGroupsToLoadBalancer AttachLoadBalancerToSubnets
                ConfigureHealthCheck CreateListener CreateLoadBalancer CreateLoadBalancerListeners
                CreateLoadBalancerPolicy CreateTargetGroup DeleteListener DeleteLoadBalancer
                DeleteLoadBalancerListeners DeleteTargetGroup DeregisterInstancesFromLoadBalancer
                DeregisterTargets DescribeListeners DescribeLoadBalancerAttributes
                DescribeLoadBalancerPolicies DescribeLoadBalancers DescribeTargetGroupAttributes
                DescribeTargetGroups DescribeTargetHealth DetachLoadBalancerFromSubnets
                ModifyListener ModifyLoadBalancerAttributes ModifyTargetGroup
                ModifyTargetGroupAttributes RegisterInstancesWithLoadBalancer RegisterTargets
                SetLoadBalancerPoliciesForBackendServer SetLoadBalancerPoliciesOfListener
            """,
            kms="DescribeKey",
        ),
        _linked_roles_for("elasticloadbalancing"),
    ),
    _policy(
        "AmazonEKSServicePolicy",
        "For a cluster's role: manage the control plane's interfaces and logs.",
        _allow(
            ec2="""
                CreateNetworkInterface CreateNetworkInterfacePermission DeleteNetworkInterface
                DescribeInstances DescribeNetworkInterfaces DescribeSecurityGroups DescribeSubnets
                DescribeVpcs DetachNetworkInterface ModifyNetworkInterfaceAttribute
            """,
            eks="UpdateClusterVersion",
            iam="ListAttachedRolePolicies",
            logs="CreateLogGroup",
            route53="AssociateVPCWithHostedZone",
        ),
        _allow(ec2="CreateTags DeleteTags", on="arn:aws:ec2:*:*:vpc/*"),
        _allow(ec2="CreateTags DeleteTags", on="arn:aws:ec2:*:*:subnet/*"),
        _allow(
            logs="CreateLogStream DescribeLogStreams", on="arn:aws:logs:*:*:log-group:/aws/eks/*:*"
        ),
        _allow(logs="PutLogEvents", on="arn:aws:logs:*:*:log-group:/aws/eks/*:*:*"),
        _linked_roles_for("eks"),
    ),
    _policy(
        "AmazonEKSVPCResourceController",
        "For a cluster's role: manage the interfaces and addresses of nodes.",
        _allow(
            ec2="""
                AssignPrivateIpAddresses AttachNetworkInterface CreateNetworkInterface
                DeleteNetworkInterface DetachNetworkInterface ModifyNetworkInterfaceAttribute
                UnassignPrivateIpAddresses
            """
        ),
        _allow(
            ec2="CreateNetworkInterfacePermission",
            when={"StringEquals": {"ec2:ResourceTag/eks:eni:owner": "eks-vpc-resource-controller"}},
        ),
    ),
    _policy(
        "AmazonEKSWorkerNodePolicy",
        "For a node's role: read its cluster and surroundings, and get pods their credentials.",
        _allow(
            ec2="""
                DescribeInstanceTypes DescribeInstances DescribeRouteTables DescribeSecurityGroups
                DescribeSubnets DescribeVolumes DescribeVolumesModifications DescribeVpcs
            """,
            eks="DescribeCluster",
        ),
        {"Effect": "Allow", "Action": "eks-auth:AssumeRoleForPodIdentity", "Resource": "*"},
    ),
    _policy(
        "AmazonEKS_CNI_Policy",
        "For the VPC CNI: give a node the interfaces and addresses that its pods need.",
        _allow(
            ec2="""
                AssignPrivateIpAddresses AttachNetworkInterface CreateNetworkInterface
                DeleteNetworkInterface DescribeInstanceTypes DescribeInstances
                DescribeNetworkInterfaces DescribeSubnets DescribeTags DetachNetworkInterface
                ModifyNetworkInterfaceAttribute UnassignPrivateIpAddresses
            """
        ),
        _allow(ec2="CreateTags", on="arn:aws:ec2:*:*:network-interface/*"),
    ),
    _policy(
        "AmazonEC2ContainerRegistryReadOnly",
        "Pull images, and read everything about repositories.",
        _allow(
            ecr=f"""
                {_PULL} BatchCheckLayerAvailability DescribeImageScanFindings DescribeImages
                DescribeRepositories GetLifecyclePolicy GetLifecyclePolicyPreview
                GetRepositoryPolicy ListImages ListTagsForResource
            """
        ),
    ),
    _policy(
        "AmazonEC2ContainerRegistryPullOnly",
        "Pull images.",
        _allow(ecr=f"{_PULL} BatchImportUpstreamImage"),
    ),
    _policy(
        "AmazonEC2ReadOnlyAccess",
        "Describe everything in EC2, load balancing and Auto Scaling.",
        _allow(
            autoscaling="Describe*",
            cloudwatch="Describe* GetMetricStatistics ListMetrics",
            ec2="Describe* GetSecurityGroupsForVpc",
            elasticloadbalancing="Describe*",
        ),
    ),
    _policy(
        "AmazonEC2FullAccess",
        "Do anything in EC2, load balancing and Auto Scaling, except pass a role.",
        _allow(autoscaling="*", cloudwatch="*", ec2="*", elasticloadbalancing="*"),
        _linked_roles_for(
            "autoscaling",
            "ec2scheduled",
            "elasticloadbalancing",
            "spot",
            "spotfleet",
            "transitgateway",
        ),
    ),
    _policy(
        "IAMReadOnlyAccess",
        "Read everything in IAM.",
        _allow(
            iam="""
                GenerateCredentialReport GenerateServiceLastAccessedDetails Get* List*
                SimulateCustomPolicy SimulatePrincipalPolicy
            """
        ),
    ),
    _policy("IAMFullAccess", "Do anything in IAM.", _allow(iam="*")),
]

AWS_MANAGED: Mapping[str, Policy] = {policy.arn: policy for policy in _POLICIES}
