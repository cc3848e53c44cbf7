"""The service listens on loopback here, and each request's source is what the test says."""

import json
import socket
from dataclasses import replace
from datetime import timedelta
from http.client import HTTPConnection

import pytest

from marram.cloud.record import now
from marram.web.http import listen
from marram.web.metadata import Metadata
from tests.support.ec2 import make_subnet, make_vpc, run, tagged
from tests.support.iam import new_role, policy, trust

TOKEN = "X-aws-ec2-metadata-token"
TTL = "X-aws-ec2-metadata-token-ttl-seconds"


class Service:
    def __init__(self, cloud):
        self.ec2 = cloud.client("ec2")
        vpc = make_vpc(self.ec2)
        self.subnet = make_subnet(self.ec2, vpc)
        self._handler = Metadata(cloud.database, vpc)
        sock = socket.create_server(("127.0.0.1", 0))
        self._port = sock.getsockname()[1]
        self.listener = cloud.call(listen(sock, self._handle))

    def launch(self, **more):
        (instance,) = run(self.ec2, SubnetId=self.subnet, **more)
        self.source = instance["PrivateIpAddress"]
        return instance

    def ask(self, method, path, headers):
        connection = HTTPConnection("127.0.0.1", self._port)
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        self.closed = response.will_close
        answer = response.status, response.read().decode()
        connection.close()
        return answer

    def token(self):
        status, token = self.ask("PUT", "/latest/api/token", {TTL: "60"})
        assert status == 200
        return {TOKEN: token}

    def get(self, path):
        """The text, or else the status."""
        status, text = self.ask("GET", f"/latest/{path}", self.token())
        return text if status == 200 else status

    async def _handle(self, request):
        response = await self._handler(replace(request, client=self.source))
        self.hops = request.socket.getsockopt(socket.IPPROTO_IP, socket.IP_TTL)
        return response


@pytest.fixture
def service(cloud):
    service = Service(cloud)
    yield service
    cloud.read(lambda tx: service.listener.close())


def crawl(service, folder):
    leaves = {}
    for name in service.get(folder).splitlines():
        path = folder + name
        leaves |= crawl(service, path) if name.endswith("/") else {path: service.get(path)}
    return leaves


def test_all_that_is_listed_can_be_read_and_agrees_with_the_api(cloud, service):
    instance = service.launch(UserData="#!/bin/sh\n")
    leaves = crawl(service, "")
    assert all(isinstance(text, str) for text in leaves.values())
    interface = f"meta-data/network/interfaces/macs/{leaves['meta-data/mac']}/"
    assert {
        "user-data": "#!/bin/sh\n",
        "meta-data/instance-id": instance["InstanceId"],
        "meta-data/local-hostname": instance["PrivateDnsName"],
        "meta-data/placement/availability-zone": instance["Placement"]["AvailabilityZone"],
        interface + "vpc-id": instance["VpcId"],
        interface + "subnet-ipv4-cidr-block": "10.0.1.0/24",
    }.items() <= leaves.items()
    document = json.loads(leaves["dynamic/instance-identity/document"])
    assert (document["accountId"], document["region"]) == (cloud.account, cloud.region)
    for absent in ("public-ipv4", "iam/", "tags/instance", "instance-id/more"):
        assert service.get(f"meta-data/{absent}") == 404
    dated = service.ask("GET", "/2021-03-23/meta-data/instance-id", service.token())
    assert dated == (200, instance["InstanceId"])


def test_a_token_is_needed_and_is_one_instances_until_it_expires(service, monkeypatch):
    def status(headers):
        return service.ask("GET", "/latest/meta-data/instance-id", headers)[0]

    service.launch()
    token = service.token()
    assert (status(token), status({}), status({TOKEN: "made up"})) == (200, 401, 401)
    with monkeypatch.context() as later:
        later.setattr("marram.web.metadata.now", lambda: now() + timedelta(seconds=61))
        assert status(token) == 401
    service.launch(MetadataOptions={"HttpTokens": "optional"})
    assert (status(token), status({})) == (401, 200)


def test_a_token_travels_only_as_far_as_the_hop_limit(service):
    service.launch(MetadataOptions={"HttpPutResponseHopLimit": 1})
    token = service.token()
    assert (service.hops, service.closed) == (1, True)
    service.ask("GET", "/latest/meta-data/", token)
    assert service.hops > 1


def test_bad_token_requests_are_refused(service):
    service.launch()
    for method, headers, status in [
        ("PUT", {TTL: "60", "X-Forwarded-For": "10.0.1.9"}, 403),
        ("PUT", {}, 400),
        ("PUT", {TTL: "0"}, 400),
        ("PUT", {TTL: "21601"}, 400),
        ("GET", {TTL: "60"}, 405),
    ]:
        assert service.ask(method, "/latest/api/token", headers)[0] == status


def test_the_caller_is_any_address_of_an_instance_in_this_vpc(service):
    instance = service.launch()
    service.ec2.assign_private_ip_addresses(
        NetworkInterfaceId=instance["NetworkInterfaces"][0]["NetworkInterfaceId"],
        PrivateIpAddresses=["10.0.1.20"],
        Ipv4Prefixes=["10.0.1.32/28"],
    )
    for service.source in ("10.0.1.20", "10.0.1.47"):
        assert service.get("meta-data/instance-id") == instance["InstanceId"]
    run(service.ec2, SubnetId=make_subnet(service.ec2), PrivateIpAddress="10.0.1.48")
    service.source = "10.0.1.48"
    assert service.ask("PUT", "/latest/api/token", {TTL: "60"})[0] == 403


def test_changed_options_hold_at_once(service):
    id = service.launch(TagSpecifications=tagged("instance", **{"k8s.io/role": "a"}))["InstanceId"]
    service.ec2.modify_instance_metadata_options(InstanceId=id, InstanceMetadataTags="enabled")
    assert crawl(service, "meta-data/tags/") == {"meta-data/tags/instance/k8s.io/role": "a"}
    service.ec2.modify_instance_metadata_options(InstanceId=id, HttpEndpoint="disabled")
    assert service.ask("PUT", "/latest/api/token", {TTL: "60"})[0] == 403


def test_credentials_are_the_roles_while_it_trusts_ec2(cloud, service):
    iam = cloud.client("iam")
    new_role(iam, "node")
    profile = iam.create_instance_profile(InstanceProfileName="nodes")["InstanceProfile"]["Arn"]
    iam.add_role_to_instance_profile(InstanceProfileName="nodes", RoleName="node")
    id = service.launch(IamInstanceProfile={"Arn": profile})["InstanceId"]
    assert json.loads(service.get("meta-data/iam/info"))["InstanceProfileArn"] == profile
    assert service.get("meta-data/iam/security-credentials/") == "node"
    keys = json.loads(service.get("meta-data/iam/security-credentials/node"))
    sts = cloud.client("sts", credentials=keys | {"SessionToken": keys["Token"]})
    assert sts.get_caller_identity()["Arn"].endswith(f":assumed-role/node/{id}")

    distrust = policy(trust({"Service": "eks.amazonaws.com"}))
    iam.update_assume_role_policy(RoleName="node", PolicyDocument=distrust)
    refusal = json.loads(service.get("meta-data/iam/security-credentials/node"))
    assert (refusal["Code"], "Token" in refusal) == ("AssumeRoleUnauthorizedAccess", False)
