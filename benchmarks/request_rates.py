"""Requests a second, beside MiniStack and moto.

Every side is given the same records through its API, and the same calls from an IAM user with the
same policy. wrk sends requests that were signed ahead, and checks each answer.
"""

import json
import secrets
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from urllib.parse import urlencode
from uuid import uuid4

from benchmarks import peers
from benchmarks.figures import Figure
from benchmarks.record_service import record_service
from marram.wire.sigv4 import Credentials, HttpRequest, host_of, signed_headers
from tests.support.cloud import REGION, botocore_session, refused
from tests.support.clusters import service_role
from tests.support.ec2 import IMAGE, instances, make_subnet, make_vpc, tagged, where
from tests.support.installation import run, until

RUNS = 15
"""A virtual machine's speed drifts by a third from one run to the next."""
MOTO_EVERY = 3
TEAMS = 100
TEAM_SIZE = 10
LOAD = (16, 2)
"""Connections, and seconds."""
LOADS = {"moto": (1, 1)}
"""moto's threads only slow each other, and with 16 it may finish no request in a run."""
NEW_VALUES = 8000
"""For each second of a run, and more than any side takes."""
CLUSTER = "measured"
USER = "measurer"
POLICY = {
    "Version": "2012-10-17",
    "Statement": [
        {"Effect": "Allow", "Action": ["ec2:Describe*", "eks:Describe*"], "Resource": "*"},
        {"Effect": "Allow", "Action": "ec2:CreateTags", "Resource": "*"},
    ],
}
TARGETS = {"GetCallerIdentity": 3, "DescribeCluster": 3, "DescribeInstances": 3, "CreateTags": 1}
UNSIGNED = {
    "accept-encoding": "identity",
    "user-agent": botocore_session().user_agent(),
    "amz-sdk-request": "attempt=1",
}
"""What botocore adds to a request."""
VERSIONS = {"sts": "2011-06-15", "ec2": "2016-11-15"}


def request_figures(marram, folder):
    with ExitStack() as stack:
        service = stack.enter_context(record_service(marram))
        marram.marram("account", "set-quota", "requests-per-second", "1000000")
        servers = {name: stack.enter_context(peers.running(name)) for name in peers.PINS}
        servers["marram"] = marram
        sides = {name: Side(each, folder, *LOADS.get(name, LOAD)) for name, each in servers.items()}
        for name in ("ministack", "marram"):
            with refused("UnauthorizedOperation"):
                make_vpc(servers[name].client("ec2", sides[name].key))
        service.settle()
        order = ("ministack", "marram", "moto")
        rates = {(operation, name): [] for operation in TARGETS for name in order}
        for number in range(RUNS):
            for operation, name in rates:
                if name != "moto" or number % MOTO_EVERY == 0:
                    rates[operation, name].append(getattr(sides[name], operation)())
                    sides[name].drain()
            print(f"run {number + 1}:", *(f"{each[-1]:.0f}" for each in rates.values()))
    for operation, least in TARGETS.items():
        ministack, own, moto = (median(rates[operation, name]) for name in order)
        yield Figure(f"{operation} a second, beside MiniStack", own, ministack, at_least=least)
        yield Figure(f"{operation} a second, beside moto", own, moto)


class Side:
    """A method for each operation gives its rate."""

    def __init__(self, server, folder, connections, seconds):
        self.connections, self.seconds = connections, seconds
        iam, self.ec2, eks = map(server.client, ("iam", "ec2", "eks"))
        self.url, self.file = self.ec2.meta.endpoint_url, folder / "requests"
        iam.create_user(UserName=USER)
        iam.put_user_policy(UserName=USER, PolicyName="own", PolicyDocument=json.dumps(POLICY))
        self.key = iam.create_access_key(UserName=USER)["AccessKey"]
        self.credentials = Credentials(self.key["AccessKeyId"], self.key["SecretAccessKey"])

        vpc = make_vpc(self.ec2)
        subnets = [
            make_subnet(self.ec2, vpc, f"10.0.{16 * n}.0/20", AvailabilityZone=REGION + zone)
            for n, zone in enumerate("ab")
        ]
        role = service_role(iam, "eks.amazonaws.com")["Arn"]
        eks.create_cluster(name=CLUSTER, roleArn=role, resourcesVpcConfig={"subnetIds": subnets})
        until(lambda: eks.describe_cluster(name=CLUSTER)["cluster"]["status"] == "ACTIVE")
        self.teams = [self._launch(subnets[0], team) for team in range(TEAMS)]
        self.ids = [id for team in self.teams for id in team]
        found = instances(self.ec2, Filters=where({"tag:team": "team-7"}))
        assert sorted(each["InstanceId"] for each in found) == sorted(self.teams[7])

    def GetCallerIdentity(self):
        return self._rate([self._form("sts", "GetCallerIdentity", {})], f"user/{USER}</Arn>", 1)

    def DescribeCluster(self):
        return self._rate([self._signed("eks", "GET", f"/clusters/{CLUSTER}")], '"ACTIVE"', 1)

    def DescribeInstances(self):
        filters = (
            {"Filter.1.Name": "tag:team", "Filter.1.Value.1": f"team-{n}"} for n in range(TEAMS)
        )
        requests = [self._form("ec2", "DescribeInstances", each) for each in filters]
        return self._rate(requests, "<value>team-", TEAM_SIZE)

    def CreateTags(self):
        mark = secrets.token_hex(4)
        tags = (
            {"ResourceId.1": id, "Tag.1.Key": "n", "Tag.1.Value": f"{mark}-{lap}"}
            for lap in range(self.seconds * NEW_VALUES // len(self.ids))
            for id in self.ids
        )
        requests = [self._form("ec2", "CreateTags", each) for each in tags]
        rate = self._rate(requests, "</CreateTagsResponse>", 1, once=True)
        (instance,) = instances(self.ec2, InstanceIds=[self.ids[2]])
        assert any(tag["Value"].startswith(mark) for tag in instance["Tags"]), instance["Tags"]
        return rate

    def drain(self):
        """What wrk left unanswered must not take the cores from the next side."""
        self.ec2.describe_vpcs()

    def _launch(self, subnet, team):
        launched = self.ec2.run_instances(
            ImageId=IMAGE,
            InstanceType="t3.small",
            MinCount=TEAM_SIZE,
            MaxCount=TEAM_SIZE,
            SubnetId=subnet,
            TagSpecifications=tagged("instance", team=f"team-{team}"),
        )
        return [instance["InstanceId"] for instance in launched["Instances"]]

    def _form(self, service, action, members):
        body = urlencode({"Action": action, "Version": VERSIONS[service], **members})
        return self._signed(service, "POST", "/", body)

    def _signed(self, service, method, path, body=""):
        headers = {"host": host_of(self.url)}
        if body:
            headers["content-type"] = "application/x-www-form-urlencoded; charset=utf-8"
        request = HttpRequest(method, path, "", headers, body.encode())
        headers = signed_headers(self.credentials, request, REGION, service)
        headers |= UNSIGNED | {"content-length": len(body), "amz-sdk-invocation-id": uuid4()}
        lines = (f"{name}: {value}" for name, value in headers.items())
        return "\r\n".join([f"{method} {path} HTTP/1.1", *lines, "", body])

    def _rate(self, requests, text, times, *, once=False):
        self.file.write_bytes("".join(f"{request}\0" for request in requests).encode())
        script = Path(__file__).with_name("replay.lua")
        for patience in (1, 4, 16):
            options = f"-t1 -c{self.connections} -d{self.seconds * patience}s --timeout=60s".split()
            report = run("wrk", *options, "-s", script, self.url, self.file, text, str(times))
            sent, right, wrong, seconds = map(float, report.splitlines()[-1].split())
            assert not wrong and not (once and sent > len(requests)), report
            if right:
                return right / seconds
            self.drain()
        raise TimeoutError(f"{self.url} gave no answer.")
