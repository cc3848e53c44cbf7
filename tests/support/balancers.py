"""Load balancers made through the API, instances behind them, and clients in front."""

import http.client
import json
import secrets
import socket
import ssl
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from botocore.exceptions import ClientError

from tests.support import target
from tests.support.certificates import made
from tests.support.clusters import public_network
from tests.support.installation import until
from tests.support.machines import CURL, Machine

SECONDS = 30
"""How long a client waits for what must come."""
QUICK_CHECKS = {
    "HealthCheckIntervalSeconds": 5,
    "HealthCheckTimeoutSeconds": 4,
    "HealthyThresholdCount": 2,
    "UnhealthyThresholdCount": 2,
}


def new_name():
    return f"test-{secrets.token_hex(4)}"


def pairs(attributes):
    return [{"Key": key, "Value": str(value)} for key, value in attributes.items()]


def forward(*groups, **more):
    """Each is a `Group`, or a pair of one and its weight."""
    weighted = (each if isinstance(each, tuple) else (each, 1) for each in groups)
    listed = [{"TargetGroupArn": group.arn, "Weight": weight} for group, weight in weighted]
    return {"Type": "forward", "ForwardConfig": {"TargetGroups": listed, **more}}


def fixed(body, status=200):
    config = {"StatusCode": str(status), "ContentType": "text/plain", "MessageBody": body}
    return {"Type": "fixed-response", "FixedResponseConfig": config}


def path_is(*patterns):
    return {"Field": "path-pattern", "Values": list(patterns)}


def untrusting(*protocols):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(protocols)
    return context


def eventually(attempt):
    """`until`, for a port that may not be open yet."""

    def condition():
        try:
            return attempt()
        except (OSError, http.client.HTTPException) as error:
            raise AssertionError(repr(error)) from None

    return until(condition)


class Front:
    """The load balancers' side of a network. Their security group, `front`, admits everyone."""

    def __init__(self, marram, network, cleanup):
        self.marram, self.network, self.cleanup = marram, network, cleanup
        self.ec2, self.elb = marram.client("ec2"), marram.client("elbv2")
        # These go last, once no load balancer or instance uses them.
        self.later = cleanup.enter_context(ExitStack())
        self.front = self.security_group()
        self.admit(self.front, IpRanges=[{"CidrIp": "0.0.0.0/0"}])

    def delete_later(self, delete, **named):
        self.later.callback(_once_unused, delete, **named)

    def security_group(self):
        name = new_name()
        made = self.ec2.create_security_group(
            GroupName=name, Description=name, VpcId=self.network.vpc
        )
        self.delete_later(self.ec2.delete_security_group, GroupId=made["GroupId"])
        return made["GroupId"]

    def admit(self, group, **permission):
        rule = {"GroupId": group, "IpPermissions": [{"IpProtocol": "-1"} | permission]}
        self.ec2.authorize_security_group_ingress(**rule)
        self.cleanup.callback(self.ec2.revoke_security_group_ingress, **rule)

    def open(self, group):
        self.admit(group, UserIdGroupPairs=[{"GroupId": self.front}])

    def machine(self):
        machine = Machine(self.marram, self.network)
        self.cleanup.callback(self.ec2.terminate_instances, InstanceIds=[machine.id])
        self.delete_later(self.ec2.delete_security_group, GroupId=machine.group)
        return machine

    def certificate(self, name, **options):
        acm, certificate = self.marram.client("acm"), made(name, name, **options)
        arn = acm.import_certificate(**certificate.request)["CertificateArn"]
        self.delete_later(acm.delete_certificate, CertificateArn=arn)
        return arn, certificate.pem.decode()


class Farm(Front):
    """With two instances that run `target.py`, and admit only the group `front`."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.machines = [self._target() for _ in range(2)]
        self.names = {machine.sh("hostname").strip(): machine for machine in self.machines}
        ask = f"{CURL} localhost:{target.HTTP}"
        until(lambda: all(each.sh(ask, check=False).returncode == 0 for each in self.machines))

    def _target(self):
        machine, certificate = self.machine(), made("target")
        self.open(machine.group)
        machine.sh("cat >/run/target.pem", input=(certificate.pem + certificate.key_pem()).decode())
        start = "cat >/run/target.py; setsid python3 /run/target.py >/dev/null 2>&1 </dev/null &"
        machine.sh(start, input=Path(target.__file__).read_text())
        return machine


@contextmanager
def new_front(marram, network):
    with ExitStack() as cleanup:
        yield Front(marram, network, cleanup)


@contextmanager
def new_farm(marram):
    """In a VPC of its own."""
    ec2 = marram.client("ec2")
    network = public_network(ec2)
    with ExitStack() as cleanup:
        yield Farm(marram, network, cleanup)
    for subnet in network.subnets:
        _once_unused(ec2.delete_subnet, SubnetId=subnet)
    ec2.detach_internet_gateway(InternetGatewayId=network.gateway, VpcId=network.vpc)
    ec2.delete_internet_gateway(InternetGatewayId=network.gateway)
    _once_unused(ec2.delete_vpc, VpcId=network.vpc)


def _once_unused(delete, **named):
    def attempt():
        try:
            return delete(**named)
        except ClientError as error:
            raise AssertionError(error) from None

    until(attempt)


class Group:
    def __init__(self, farm, machines, protocol="HTTP", port=target.HTTP, attributes=(), **options):
        self.elb, self.by_address = farm.elb, options.get("TargetType") == "ip"
        (made,) = self.elb.create_target_group(
            Name=new_name(), VpcId=farm.network.vpc, Protocol=protocol, Port=port, **options
        )["TargetGroups"]
        self.arn = made["TargetGroupArn"]
        farm.delete_later(self.elb.delete_target_group, TargetGroupArn=self.arn)
        if attributes:
            self.set(attributes)
        if machines:
            self.register(*machines)

    def set(self, attributes):
        self.elb.modify_target_group_attributes(
            TargetGroupArn=self.arn, Attributes=pairs(attributes)
        )

    def register(self, *machines):
        self.elb.register_targets(**self._named(machines))

    def deregister(self, *machines):
        self.elb.deregister_targets(**self._named(machines))

    def health(self, machine):
        (found,) = self.elb.describe_target_health(**self._named([machine]))[
            "TargetHealthDescriptions"
        ]
        return found["TargetHealth"]

    def wait(self, state, *machines):
        until(lambda: all(self.health(each)["State"] == state for each in machines))
        return self

    def _named(self, machines):
        targets = [{"Id": each.address if self.by_address else each.id} for each in machines]
        return {"TargetGroupArn": self.arn, "Targets": targets}


class Balancer:
    def __init__(self, farm, **options):
        self.elb = farm.elb
        options.setdefault("SecurityGroups", [farm.front])
        options.setdefault("SubnetMappings", [{"SubnetId": id} for id in farm.network.subnets])
        (self.made,) = self.elb.create_load_balancer(Name=new_name(), **options)["LoadBalancers"]
        self.arn, self.name = self.made["LoadBalancerArn"], self.made["DNSName"]
        self.id = self.arn.rpartition("/")[2]
        farm.cleanup.callback(self.delete)
        until(lambda: self.state()["Code"] == "active")
        eventually(lambda: socket.gethostbyname(self.name))

    def state(self):
        (found,) = self.elb.describe_load_balancers(LoadBalancerArns=[self.arn])["LoadBalancers"]
        return found["State"]

    def set(self, attributes):
        self.elb.modify_load_balancer_attributes(
            LoadBalancerArn=self.arn, Attributes=pairs(attributes)
        )

    def delete(self):
        self.elb.delete_load_balancer(LoadBalancerArn=self.arn)


class Listener:
    def __init__(self, balancer, port, action, protocol="HTTP", **options):
        self.elb, self.address = balancer.elb, (balancer.name, port)
        (made,) = self.elb.create_listener(
            LoadBalancerArn=balancer.arn,
            Protocol=protocol,
            Port=port,
            DefaultActions=[action],
            **options,
        )["Listeners"]
        self.arn, self.protocol, self._rules = made["ListenerArn"], protocol, 0

    def rule(self, action, *conditions):
        self._rules += 1
        self.elb.create_rule(
            ListenerArn=self.arn, Priority=self._rules, Conditions=conditions, Actions=[action]
        )

    def settle(self):
        """Returns once every change so far is in effect."""
        token = new_name()
        self.rule(fixed(token), path_is(f"/{token}"))
        eventually(lambda: self.get(f"/{token}").text == token)
        return self

    def connect(self, tls=None, name=None):
        connection = socket.create_connection(self.address, SECONDS)
        if self.protocol in ("HTTPS", "TLS"):
            return (tls or untrusting()).wrap_socket(connection, server_hostname=name)
        return connection

    def get(self, *arguments, **options):
        with closing(self.connect()) as connection:
            return request(connection, *arguments, **options)

    def seen(self, *arguments, **options):
        """What the target saw."""
        response = self.get(*arguments, **options)
        assert response.status == 200, response.text
        return json.loads(response.text)

    def targets(self, count=6, **options):
        return {self.seen(**options)["target"] for _ in range(count)}


def request(connection, path="/", headers=(), method="GET", host="example.com"):
    """On this very socket, where a client library would quietly open another."""
    lines = (f"{method} {path} HTTP/1.1", f"Host: {host}", *headers, "", "")
    connection.sendall("\r\n".join(lines).encode())
    response = http.client.HTTPResponse(connection)
    response.begin()
    response.text = response.read().decode()
    return response
