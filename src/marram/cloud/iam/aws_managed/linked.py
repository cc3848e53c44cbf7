"""The services that have a service-linked role, and the policy that each one's role gets."""

from dataclasses import dataclass

from marram.cloud.iam.aws_managed.writing import allow, policy
from marram.cloud.iam.records import LINKED_PATH, Policy


@dataclass(frozen=True, slots=True)
class LinkedService:
    role_name: str
    policy: Policy
    takes_suffix: bool = False


def _policy(name: str, **services: str) -> Policy:
    statement = allow("*", None, **services)
    return policy(name, "Only for a service-linked role.", statement, path=LINKED_PATH)


_INTERFACES = "CreateNetworkInterface DeleteNetworkInterface Describe*"
_INSTANCES = "CreateTags Describe* RunInstances TerminateInstances"

LINKED_SERVICES = {
    "autoscaling.amazonaws.com": LinkedService(
        "AWSServiceRoleForAutoScaling",
        _policy("AutoScalingServiceRolePolicy", ec2=_INSTANCES),
        takes_suffix=True,
    ),
    "ec2fleet.amazonaws.com": LinkedService(
        "AWSServiceRoleForEC2Fleet", _policy("AWSEC2FleetServiceRolePolicy", ec2=_INSTANCES)
    ),
    "eks.amazonaws.com": LinkedService(
        "AWSServiceRoleForAmazonEKS", _policy("AmazonEKSServiceRolePolicy", ec2=_INTERFACES)
    ),
    "eks-fargate.amazonaws.com": LinkedService(
        "AWSServiceRoleForAmazonEKSForFargate",
        _policy("AmazonEKSForFargateServiceRolePolicy", ec2=_INTERFACES),
    ),
    "eks-nodegroup.amazonaws.com": LinkedService(
        "AWSServiceRoleForAmazonEKSNodegroup",
        _policy("AWSServiceRoleForAmazonEKSNodegroup", ec2=_INSTANCES, autoscaling="Describe*"),
    ),
    "elasticloadbalancing.amazonaws.com": LinkedService(
        "AWSServiceRoleForElasticLoadBalancing",
        _policy("AWSElasticLoadBalancingServiceRolePolicy", ec2=_INTERFACES),
    ),
    "spot.amazonaws.com": LinkedService(
        "AWSServiceRoleForEC2Spot", _policy("AWSEC2SpotServiceRolePolicy", ec2=_INSTANCES)
    ),
}

POLICIES = [service.policy for service in LINKED_SERVICES.values()]
