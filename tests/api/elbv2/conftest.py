import pytest

from tests.support.certificates import made
from tests.support.ec2 import make_gateway, make_subnet, make_vpc
from tests.support.elb import NOT_FOUND, path


class Scene:
    """A VPC with a gateway, and a subnet in each zone. Its methods make things and return ARNs."""

    def __init__(self, cloud):
        self.cloud, self.ec2 = cloud, cloud.client("ec2")
        self.elb = cloud.client("elbv2", validate=False)
        self.vpc = make_vpc(self.ec2)
        self.gateway = make_gateway(self.ec2, self.vpc)
        self.subnets = [
            make_subnet(self.ec2, self.vpc, f"10.0.{n}.0/24", AvailabilityZone=f"us-east-1{zone}")
            for n, zone in enumerate("abc")
        ]

    def balancer(self, name="web", **more):
        usual = {} if "SubnetMappings" in more else {"Subnets": self.subnets[:2]}
        answer = self.elb.create_load_balancer(Name=name, **usual | more)
        return answer["LoadBalancers"][0]["LoadBalancerArn"]

    def group(self, name="web", **more):
        usual = {"Protocol": "HTTP", "Port": 80, "VpcId": self.vpc, "TargetType": "ip"}
        answer = self.elb.create_target_group(Name=name, **usual | more)
        return answer["TargetGroups"][0]["TargetGroupArn"]

    def listener(self, balancer, actions=NOT_FOUND, **more):
        request = {"Protocol": "HTTP", "Port": 80, "DefaultActions": actions} | more
        answer = self.elb.create_listener(LoadBalancerArn=balancer, **request)
        return answer["Listeners"][0]["ListenerArn"]

    def rule(self, listener, priority=1, conditions=None, actions=NOT_FOUND, **more):
        conditions = path("/a") if conditions is None else conditions
        answer = self.elb.create_rule(
            ListenerArn=listener, Priority=priority, Conditions=conditions, Actions=actions, **more
        )
        return answer["Rules"][0]["RuleArn"]

    def certificate(self, name="a.example.com"):
        answer = self.cloud.client("acm").import_certificate(**made(name, name).request)
        return [{"CertificateArn": answer["CertificateArn"]}]

    def described(self, arn):
        """A load balancer, target group, listener or rule."""
        noun = {
            "loadbalancer": "LoadBalancer",
            "targetgroup": "TargetGroup",
            "listener": "Listener",
            "listener-rule": "Rule",
        }[arn.split(":")[5].split("/")[0]]
        (found,) = self.elb._make_api_call(f"Describe{noun}s", {f"{noun}Arns": [arn]})[f"{noun}s"]
        return found


@pytest.fixture
def scene(cloud):
    return Scene(cloud)


@pytest.fixture
def elb(scene):
    return scene.elb
