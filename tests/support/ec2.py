"""Short ways to set the scene through EC2's API."""

from marram.controllers.instances import instance_controller
from marram.images.releases import DEFAULT_MINOR, RELEASES
from tests.support.fake_host import fake_machines
from tests.support.iam import tags

IMAGE = RELEASES[DEFAULT_MINOR].image_id


def make_vpc(ec2, cidr="10.0.0.0/16"):
    return ec2.create_vpc(CidrBlock=cidr)["Vpc"]["VpcId"]


def make_subnet(ec2, vpc=None, cidr="10.0.1.0/24", **more):
    answer = ec2.create_subnet(VpcId=vpc or make_vpc(ec2), CidrBlock=cidr, **more)
    return answer["Subnet"]["SubnetId"]


def make_group(ec2, vpc, name="web"):
    return ec2.create_security_group(VpcId=vpc, GroupName=name, Description=name)["GroupId"]


def make_gateway(ec2, vpc):
    gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
    ec2.attach_internet_gateway(InternetGatewayId=gateway, VpcId=vpc)
    return gateway


def make_interface(ec2, subnet, **more):
    return ec2.create_network_interface(SubnetId=subnet, **more)["NetworkInterface"]


def run(ec2, **more):
    """The instances that RunInstances gives."""
    usual = {"ImageId": IMAGE, "InstanceType": "t3.small", "MinCount": 1, "MaxCount": 1}
    return ec2.run_instances(**usual | more)["Instances"]


def instances(ec2, **request):
    reservations = ec2.describe_instances(**request)["Reservations"]
    return [instance for reservation in reservations for instance in reservation["Instances"]]


def where(filters):
    return [
        {"Name": name, "Values": [values] if isinstance(values, str) else values}
        for name, values in filters.items()
    ]


def tagged(resource_type, **pairs):
    return [{"ResourceType": resource_type, "Tags": tags(**pairs)}]


def run_machines(cloud):
    machines = fake_machines(cloud.database)
    cloud.start([machines, instance_controller(cloud.database, cloud.blobs)])


def wait(ec2, waiter, id):
    ec2.get_waiter(waiter).wait(InstanceIds=[id], WaiterConfig={"Delay": 0.01, "MaxAttempts": 999})
    return instances(ec2, InstanceIds=[id])[0]
