"""What a call costs with 10,000 instances and 1,000 security groups, beside a tenth of each.

Two installations run side by side. A call's cost is the CPU time that its service takes until it is
idle again, so it includes every reconciler that the call wakes, and the programs that those run.
Routers run only at the end, for the figures that name them.
"""

import asyncio
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from ipaddress import IPv4Address
from itertools import count
from statistics import median

from msgspec.structs import replace

from benchmarks.figures import RUNS, Figure
from benchmarks.record_service import record_service
from marram.cloud.ec2.records import Instance, Machine, NetworkInterface, SecurityGroup
from marram.cloud.ec2.security_groups import add_rule
from marram.cloud.ec2.zones import private_dns_name
from marram.cloud.record import new_id, now
from marram.daemon.records import open_records
from tests.support.ec2 import instances, make_group, make_subnet, make_vpc, run, where
from tests.support.installation import Installation

INSTANCES = 10_000
TEAM_SIZE = 10
"""Each team has a tag and a security group."""
FIRST_ADDRESS = IPv4Address("10.0.0.4")
FACTOR = 10
CALLS = 10


def growth_figures(marram, folder):
    (folder / "tenth").mkdir()
    tenth = Installation(folder / "tenth")
    costs = defaultdict(lambda: ([], []))

    def measure(calls):
        for name, (call, times) in calls.items():
            for side, runs in zip(sides, costs[name], strict=True):
                runs.append(side.cost(call, times))

    try:
        sides = [Side(tenth, INSTANCES // FACTOR), Side(marram, INSTANCES)]
        for number in range(RUNS):
            with ExitStack() as stack:
                for index, side in enumerate(sides):
                    for name, seconds in zip(STARTS, side.start(stack, False), strict=True):
                        costs[name][index].append(seconds)
                measure(ON_RECORDS)
            print(f"run {number + 1}:", *(f"{a[-1]:.2f}/{b[-1]:.2f}" for a, b in costs.values()))
        with ExitStack() as stack:
            for side in sides:
                side.start(stack, True)
            for _ in range(RUNS):
                measure(WITH_ROUTERS)
    finally:
        tenth.marram("down", "--destroy", "--yes")
    for name, (small, large) in costs.items():
        yield Figure(name, median(large), median(small), at_most=FACTOR if name in STARTS else 2)


class Side:
    """All the teams are in one VPC. Another, which does not grow, has one instance."""

    def __init__(self, marram, size):
        self.marram = marram
        with record_service(marram, routers=False) as service:
            ec2 = marram.client("ec2")
            self.vpc, other = make_vpc(ec2), make_vpc(ec2)
            self.subnet = make_subnet(ec2, self.vpc, "10.0.0.0/17")
            (first,) = run(ec2, SubnetId=self.subnet, PrivateIpAddress="10.0.127.1")
            self.other_group = make_group(ec2, other)
            run(ec2, SubnetId=make_subnet(ec2, other), SecurityGroupIds=[self.other_group])
            service.settle()
        self.teams = asyncio.run(_add_teams(marram, first["InstanceId"], size // TEAM_SIZE))
        self.numbers = count(1)

    def start(self, stack, routers):
        began = time.monotonic()
        self.service = stack.enter_context(record_service(self.marram, routers=routers))
        answering = time.monotonic() - began
        self.service.settle()
        settled = time.monotonic() - began
        self.ec2 = self.marram.client("ec2")
        return answering, settled

    def cost(self, call, calls):
        """In milliseconds. The first of several is not counted, since it may build an index."""
        times = [self.service.cpu_seconds()]
        for _ in range(calls + (calls > 1)):
            number = next(self.numbers)
            call(self, number, self.teams[number % len(self.teams)])
            self.service.settle()
            times.append(self.service.cpu_seconds())
        return 1000 * (times[-1] - times[-1 - calls]) / calls

    def describe_by_tag(self, _, team):
        self._find(team, {"tag:team": team.name, "instance-state-name": ["running", "stopped"]})

    def describe_by_group(self, _, team):
        self._find(team, {"instance.group-id": team.group_id})

    def describe_group(self, _, team):
        found = self.ec2.describe_security_groups(Filters=where({"group-name": team.name}))
        assert [group["GroupId"] for group in found["SecurityGroups"]] == [team.group_id]

    def describe_subnet(self, *_):
        found = self.ec2.describe_subnets(Filters=where({"vpc-id": self.vpc}))
        assert [subnet["SubnetId"] for subnet in found["Subnets"]] == [self.subnet]

    def tag(self, number, team):
        self.ec2.create_tags(Resources=team.ids[:1], Tags=[{"Key": "n", "Value": str(number)}])

    def stop_and_start(self, _, team):
        self.ec2.stop_instances(InstanceIds=team.ids[:1])
        self.service.settle()
        self.ec2.start_instances(InstanceIds=team.ids[:1])

    def launch(self, *_):
        run(self.ec2, SubnetId=self.subnet)

    def add_group(self, number, _):
        make_group(self.ec2, self.vpc, f"new-{number}")

    def allow_elsewhere(self, number, _):
        self._allow(self.other_group, number)

    def allow(self, number, team):
        self._allow(team.group_id, number)

    def _allow(self, group_id, port):
        self.ec2.authorize_security_group_ingress(
            GroupId=group_id, IpProtocol="tcp", FromPort=port, ToPort=port, CidrIp="10.0.0.0/8"
        )

    def _find(self, team, filters):
        found = instances(self.ec2, Filters=where(filters))
        assert sorted(each["InstanceId"] for each in found) == sorted(team.ids)


STARTS = ("start-up until the API answers, s", "start-up until all is reconciled, s")
ON_RECORDS = {
    "DescribeInstances by tag and state, ms": (Side.describe_by_tag, CALLS),
    "DescribeInstances by security group, ms": (Side.describe_by_group, CALLS),
    "DescribeSecurityGroups by name, ms": (Side.describe_group, CALLS),
    "DescribeSubnets by VPC, ms": (Side.describe_subnet, CALLS),
    "CreateTags, ms": (Side.tag, CALLS),
    "StopInstances and StartInstances, ms": (Side.stop_and_start, CALLS),
    "RunInstances, ms": (Side.launch, CALLS),
    "CreateSecurityGroup, ms": (Side.add_group, CALLS),
    "AuthorizeSecurityGroupIngress, ms": (Side.allow, CALLS),
}
"""Each with how many calls a run has."""
WITH_ROUTERS = {
    "a rule and its router, in another VPC, ms": (Side.allow_elsewhere, CALLS),
    "a rule and its router, in that VPC, ms": (Side.allow, 1),
}


class Team:
    """Copies of one launched instance, since ten thousand launches would take minutes."""

    def __init__(self, model_id, number, tx):
        self.name, self.group_id, self.ids = f"team-{number}", new_id("sg"), []
        model = tx.require(Instance, model_id)
        interface = tx.require(NetworkInterface, model.interface_id)
        default = tx.require(SecurityGroup, interface.group_ids[0])
        group = tx.put(replace(default, id=self.group_id, name=self.name))
        add_rule(tx, group, egress=True, protocol="-1", cidr="0.0.0.0/0")
        for place in range(number * TEAM_SIZE, (number + 1) * TEAM_SIZE):
            id, address = new_id("i"), str(FIRST_ADDRESS + place)
            key = Instance.key_of(id)
            own = tx.update(
                replace(interface, id=new_id("eni"), owner=key, attached_to=key),
                address=address,
                group_ids=(group.id,),
            )
            tx.update(
                replace(model, id=id, created=now(), reservation_id=new_id("r")),
                interface_id=own.id,
                hostname=private_dns_name(model.region, address),
                tags={"team": self.name},
            )
            tx.update(tx.require(Machine, model_id), id=id)
            self.ids.append(id)


async def _add_teams(marram, model_id, teams):
    async with open_records(marram.home) as database:
        return [await database.transact(partial(Team, model_id, n)) for n in range(teams)]
