"""Real packets between VPCs' routers and edges on three hosts, with no sandbox."""

import select
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from ipaddress import IPv4Address
from pathlib import Path
from types import SimpleNamespace

import pytest

from marram.cloud.ec2.records import Instance, NatGateway, NatGatewayStatus, NetworkInterface
from marram.cloud.eks.records import Cluster, Member, MemberStatus
from marram.cloud.elb.records import LoadBalancer
from marram.cloud.installation import installation_of
from marram.cloud.rack import rack_of
from marram.cloud.record import new_id, now
from marram.host import balancer_network, edge, management
from marram.host.balancer_plan import plan_balancer
from marram.host.site import link_name
from marram.host.vpc_plan import METADATA_ADDRESS, balancer_name, port_of
from marram.host.vpc_shortcut import BUSY_PACKETS
from marram.linux import network
from tests.support.bare_hosts import PATIENCE, PORT, SILENCE, BareRack, End
from tests.support.cloud import Cloud
from tests.support.ec2 import make_gateway, make_group, make_interface, make_subnet, make_vpc, run
from tests.support.elb import attributes, forward
from tests.system.conftest import scratch_folder

ANYWHERE = "0.0.0.0/0"
EVERYTHING = {"IpProtocol": "-1", "IpRanges": [{"CidrIp": ANYWHERE}]}
HOST_ADDRESS = "198.18.0.1"
PODS, POD = "10.0.2.64/28", "10.0.2.65"


def new_network(ec2):
    """A public subnet, and a private one with a route table of its own."""
    vpc = make_vpc(ec2)
    ec2.modify_vpc_attribute(VpcId=vpc, EnableDnsSupport={"Value": False})
    made = SimpleNamespace(vpc=vpc, open=make_group(ec2, vpc, "open"))
    ec2.authorize_security_group_ingress(GroupId=made.open, IpPermissions=[EVERYTHING])
    tables = []
    for name, cidr in (("public", "10.0.1.0/24"), ("private", "10.0.2.0/24")):
        setattr(made, name, make_subnet(ec2, vpc, cidr, AvailabilityZone="us-east-1a"))
        tables.append(ec2.create_route_table(VpcId=vpc)["RouteTable"]["RouteTableId"])
        ec2.associate_route_table(RouteTableId=tables[-1], SubnetId=getattr(made, name))
    public_way, made.way_out = (
        {"RouteTableId": table, "DestinationCidrBlock": ANYWHERE} for table in tables
    )
    ec2.create_route(**public_way, GatewayId=make_gateway(ec2, vpc))
    return made


def new_machine(rack, ec2, host, subnet, group, *, public=False):
    interface = {"DeviceIndex": 0, "SubnetId": subnet, "Groups": [group]}
    (made,) = run(ec2, NetworkInterfaces=[interface | {"AssociatePublicIpAddress": public}])
    id, interface_id = made["InstanceId"], made["NetworkInterfaces"][0]["NetworkInterfaceId"]
    rack.change(Instance, id, host_id=host.id)
    address = host.plug(interface_id, id)
    machine = rack.listening(host.site.namespace(id), address)
    machine.interface_id, machine.public = interface_id, made.get("PublicIpAddress")
    return machine


@pytest.fixture(scope="module")
def scene():
    """`front` and `early`, from before the rack, are on the first host.

    `early`, `inner` and `far` share the private subnet. `witness` is in another VPC.
    """
    with (
        scratch_folder() as folder,
        closing(Cloud(folder)) as cloud,
        closing(BareRack(cloud, folder)) as rack,
    ):
        ec2 = cloud.client("ec2")
        own, other = new_network(ec2), new_network(ec2)
        front = new_machine(rack, ec2, rack.hosts[0], own.public, own.open, public=True)
        early = new_machine(rack, ec2, rack.hosts[0], own.private, own.open)
        old_ends = rack.hosts[0].own.connect(front.public), front.accept()[0]
        old_connection = [rack.stack.enter_context(end) for end in old_ends]
        rack.grow()
        _, second, third = rack.hosts
        inner = new_machine(rack, ec2, second, own.private, own.open)
        far = new_machine(rack, ec2, third, own.private, own.open)
        witness = new_machine(rack, ec2, third, other.public, other.open, public=True)
        ec2.assign_private_ip_addresses(NetworkInterfaceId=inner.interface_id, Ipv4Prefixes=[PODS])
        inner.ip(f"address add {POD}/32 dev eth0")
        rack.settle()
        neighbour = rack.on_lan("neighbour", "192.0.2.100")
        ends = {"front": front, "early": early, "inner": inner, "far": far, "witness": witness}
        ends["old_connection"] = old_connection
        yield SimpleNamespace(cloud=cloud, rack=rack, ec2=ec2, own=own, neighbour=neighbour, **ends)


@contextmanager
def in_group(scene, machine, *permissions):
    """A new group in place of the open one."""
    group = make_group(scene.ec2, scene.own.vpc, new_id("group"))
    if permissions:
        scene.ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=list(permissions))
    with changed(scene, machine, {"Groups": [group]}, {"Groups": [scene.own.open]}):
        yield group


@contextmanager
def changed(scene, machine, during, after):
    def modify(attribute):
        scene.ec2.modify_network_interface_attribute(
            NetworkInterfaceId=machine.interface_id, **attribute
        )
        scene.rack.settle()

    modify(during)
    try:
        yield
    finally:
        modify(after)


def unchecked(scene, machine):
    return changed(scene, machine, *({"SourceDestCheck": {"Value": on}} for on in (False, True)))


@contextmanager
def closed_acl(scene, subnet, *, egress):
    """The subnet's ACL denies all in that direction."""
    ec2 = scene.ec2
    acl = ec2.create_network_acl(VpcId=scene.own.vpc)["NetworkAcl"]["NetworkAclId"]
    rule = {"RuleNumber": 1, "Protocol": "-1", "RuleAction": "allow", "CidrBlock": ANYWHERE}
    ec2.create_network_acl_entry(NetworkAclId=acl, Egress=not egress, **rule)
    (former,) = (
        association
        for each in ec2.describe_network_acls()["NetworkAcls"]
        for association in each["Associations"]
        if association["SubnetId"] == subnet
    )

    def swap(association, acl):
        made = ec2.replace_network_acl_association(AssociationId=association, NetworkAclId=acl)
        scene.rack.settle()
        return made["NewAssociationId"]

    association = swap(former["NetworkAclAssociationId"], acl)
    try:
        yield
    finally:
        swap(association, former["NetworkAclId"])


def from_group(group):
    return {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group}]}


def arrives(sender, receiver, address=None, source="", port=9, size=1):
    """Whether a datagram does, which needs no way back."""
    with sender.socket(socket.SOCK_DGRAM) as near, receiver.socket(socket.SOCK_DGRAM) as far:
        far.bind(("", port))
        far.settimeout(SILENCE)
        near.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
        near.bind((source, 0))
        near.sendto(bytes(size), (address or receiver.address, port))
        try:
            return len(far.recv(size)) == size
        except TimeoutError:
            return False


def carries_bulk(client, server, address=None):
    with client.connect(address or server.address) as near, server.accept()[0] as far:
        return exchange_bulk(near, far)


def exchange_bulk(near, far):
    """Returns the size of the segments that `near` has settled on."""
    data = bytes(range(256)) * 4096
    with ThreadPoolExecutor(1) as pool:
        for sender, receiver in ((near, far), (far, near)):
            sent = pool.submit(sender.sendall, data)
            with receiver.makefile("rb") as stream:
                assert stream.read(len(data)) == data
            sent.result()
    return near.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG)


def mtu_of(machine):
    with machine.namespace.entered():
        return network.ip_query("link", "show", "eth0")[0]["mtu"]


def test_machines_and_pods_reach_each_other_under_their_own_addresses(scene):
    assert scene.front.seen_by(scene.inner) == scene.front.address
    assert scene.far.seen_by(scene.inner, POD) == scene.far.address
    assert scene.inner.seen_by(scene.early, source=POD) == POD
    assert scene.witness.is_kept_from(scene.inner.address)


def test_a_machine_has_the_underlays_mtu_less_vxlans_even_if_it_is_older_than_the_rack(scene):
    assert (mtu_of(scene.early), mtu_of(scene.inner)) == (1450, 1450)
    assert carries_bulk(scene.early, scene.inner) <= 1410
    assert arrives(scene.early, scene.inner, size=4000)


def test_a_connection_that_is_older_than_the_rack_goes_on_in_smaller_segments(scene):
    assert exchange_bulk(*scene.old_connection) <= 1410


def test_machines_that_insist_on_a_full_mtu_are_clamped(scene):
    ends = scene.early, scene.far
    for end in ends:
        end.ip("link set eth0 mtu 1500")
    assert carries_bulk(*ends) <= 1410
    for end in ends:
        end.ip("link set eth0 mtu 1450")


def test_a_group_admits_its_peers_members_on_other_hosts_and_no_others(scene):
    with in_group(scene, scene.inner) as friends, in_group(scene, scene.far, from_group(friends)):
        assert scene.inner.seen_by(scene.far, source=POD) == POD
        assert scene.early.is_kept_from(scene.far.address)
        assert scene.far.is_kept_from(scene.inner.address)
        scene.ec2.revoke_security_group_egress(GroupId=friends, IpPermissions=[EVERYTHING])
        scene.rack.settle([scene.rack.hosts[1]])
        assert scene.inner.is_kept_from(scene.far.address)


def test_a_borrowed_address_passes_only_with_no_source_check_and_earns_no_way_past_an_acl(scene):
    borrowed = scene.early.address
    assert not arrives(scene.front, scene.inner, source=borrowed)
    with unchecked(scene, scene.front):
        assert arrives(scene.front, scene.inner, source=borrowed)
        with closed_acl(scene, scene.own.private, egress=False):
            assert not arrives(scene.front, scene.inner, source=borrowed)


@pytest.mark.parametrize("egress", [True, False])
def test_an_acl_judges_what_crosses_its_subnets_border_and_not_what_crosses_hosts(scene, egress):
    with closed_acl(scene, scene.own.private, egress=egress):
        assert scene.early.seen_by(scene.inner, POD) == scene.early.address
        assert arrives(scene.front, scene.inner) == egress
        assert arrives(scene.inner, scene.front) != egress


@contextmanager
def busy_connection(client, server, address=None, source=""):
    with client.connect(address or server.address, (source, 0)) as near, server.accept()[0] as far:
        chat(near, far, 2 * BUSY_PACKETS)
        yield near, far


def chat(near, far, turns):
    for _ in range(turns):
        for sender, receiver in ((near, far), (far, near)):
            sender.send(b"?")
            assert receiver.recv(1) == b"?"


def is_heard(near, far):
    near.send(b"?")
    return bool(select.select([far], [], [], SILENCE)[0])


def routed_by(scene, host):
    with host.site.namespace(scene.own.vpc).entered():
        names, counts, *_ = Path("/proc/thread-self/net/snmp").read_text().splitlines()
    return int(dict(zip(names.split(), counts.split(), strict=True))["ForwDatagrams"])


def test_a_busy_connection_takes_the_shortcut_and_is_still_known_when_that_lapses(scene):
    hosts = scene.rack.hosts[:2]
    with in_group(scene, scene.front), busy_connection(scene.front, scene.inner, POD) as ends:
        before = [routed_by(scene, host) for host in hosts]
        chat(*ends, 500)
        for host, count in zip(hosts, before, strict=True):
            assert routed_by(scene, host) - count < 100
        exchange_bulk(*ends)
        time.sleep(0.6)
        assert is_heard(*reversed(ends))


def pour(near, far, mebibytes):
    block, room = bytes(1 << 20), bytearray(1 << 20)
    with ThreadPoolExecutor(1) as pool, far.makefile("rb") as stream:
        drained = pool.submit(lambda: sum(stream.readinto(room) for _ in range(mebibytes)))
        for _ in range(mebibytes):
            near.sendall(block)
        assert drained.result() == mebibytes << 20


def test_a_connection_that_took_the_shortcut_may_idle_for_days(scene):
    expiring = "type filter hook forward priority filter - 5\nct expiration < 4d drop"
    with busy_connection(scene.front, scene.inner) as (near, far):
        pour(near, far, 5)
        time.sleep(0.6)
        router = scene.rack.hosts[0].site.namespace(scene.own.vpc)
        with router.entered():
            network.replace_table("impatient", f"chain forward {{\n{expiring}\n}}")
            heard = is_heard(near, far)
            network.delete_table("impatient")
        assert heard


def test_a_reset_arrives_though_tracking_has_missed_half_the_sequence_numbers(scene):
    with busy_connection(scene.front, scene.inner) as (near, far):
        pour(near, far, 3000)
        near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        near.close()
        with pytest.raises(ConnectionResetError):
            far.recv(1)


@pytest.mark.parametrize("egress", [True, False])
def test_an_acl_ends_the_shortcut(scene, egress):
    with (
        busy_connection(scene.front, scene.inner) as (outside, inside),
        closed_acl(scene, scene.own.private, egress=egress),
    ):
        assert not (is_heard(inside, outside) if egress else is_heard(outside, inside))


def test_the_shortcut_is_only_for_the_interface_that_earned_it(scene):
    with (
        busy_connection(scene.front, scene.inner) as (near, far),
        scene.early.socket(socket.SOCK_RAW, socket.IPPROTO_RAW) as forger,
        scene.inner.socket(socket.SOCK_RAW, socket.IPPROTO_TCP) as tap,
    ):
        (source, port), (target, _) = near.getsockname(), far.getsockname()
        addresses = socket.inet_aton(source) + socket.inet_aton(target)
        header = struct.pack("!B7xBB2x", 0x45, 64, socket.IPPROTO_TCP) + addresses
        forged = header + struct.pack("!HH8xBB6x", port, PORT, 0x50, 0x10) + b"forged"
        forger.sendto(forged, (target, 0))
        near.send(b"genuine")
        while not (packet := tap.recv(2000)).endswith(b"genuine"):
            assert not packet.endswith(b"forged")


def test_a_public_address_is_reached_from_every_host_and_vpc(scene):
    front, witness = scene.front, scene.witness
    for host in scene.rack.hosts:
        assert host.own.seen_by(front, front.public) == HOST_ADDRESS
    assert witness.seen_by(front, front.public) == witness.public
    assert carries_bulk(scene.rack.hosts[1].own, front, front.public) <= 1410


def test_a_client_of_the_lan_is_answered_by_the_host_that_it_asked(scene):
    front = scene.front
    for host in scene.rack.hosts:
        scene.neighbour.ip(f"route replace {front.public} via {host.address}")
        assert scene.neighbour.seen_by(front, front.public) == scene.neighbour.address


def test_a_router_with_an_address_in_the_vpcs_range_may_report_errors_and_no_more(scene):
    host, front, inside = scene.rack.hosts[0], scene.front, "10.0.200.1"
    router = scene.rack.on_lan("router", "192.0.2.101")
    with router.namespace.entered():
        network.set_sysctls({"ipv4/ip_forward": 1})
    router.ip(
        f"address add {inside}/32 dev eth0",
        f"route add {host.address} dev eth0 src {inside}",
        f"route add {front.public} via {host.address}",
        "route add prohibit 203.0.113.9",
    )
    host.own.ip(*(f"route add {each} via {router.address}" for each in (inside, "203.0.113.9")))
    with pytest.raises(OSError, match="No route to host"):
        front.connect("203.0.113.9")
    assert arrives(router, front, front.public, router.address)
    assert not arrives(router, front, front.public, inside)


def test_rules_are_kept_for_a_table_that_the_host_has_a_name_for(scene):
    """Any small number may have one in rt_tables, as this one always does."""
    with scene.neighbour.namespace.entered():
        for _ in range(2):
            network.sync_rules({253: ["fwmark 7"]})
        assert sum("fwmark" in rule for rule in network.ip_query("rule", "show")) == 1
        network.sync_rules({})


def test_hosts_that_connect_from_the_same_port_are_told_apart(scene):
    front, hosts = scene.front, scene.rack.hosts
    clients = [host.own.connect(front.public, (HOST_ADDRESS, 20000)) for host in hosts]
    for host, client in zip(hosts, clients, strict=True):
        connection, _ = front.accept()
        with connection, client:
            connection.sendall(host.id.encode())
            assert client.recv(100).decode() == host.id


def test_an_elastic_ip_follows_its_association(scene):
    made = scene.ec2.allocate_address()
    mover = new_machine(
        scene.rack, scene.ec2, scene.rack.hosts[1], scene.own.public, scene.own.open
    )
    for holder in (scene.witness, mover):
        scene.ec2.associate_address(
            AllocationId=made["AllocationId"],
            NetworkInterfaceId=holder.interface_id,
            AllowReassociation=True,
        )
        scene.rack.settle()
        for host in scene.rack.hosts:
            assert host.own.seen_by(holder, made["PublicIp"]) == HOST_ADDRESS


def test_a_nat_gateway_serves_every_host_from_wherever_it_is(scene):
    ec2, rack, witness = scene.ec2, scene.rack, scene.witness
    allocation = ec2.allocate_address()
    made = ec2.create_nat_gateway(
        SubnetId=scene.own.public, AllocationId=allocation["AllocationId"]
    )
    id, public = made["NatGateway"]["NatGatewayId"], allocation["PublicIp"]
    ec2.create_route(**scene.own.way_out, NatGatewayId=id)
    with scene.inner.socket(socket.SOCK_DGRAM) as flow, witness.socket(socket.SOCK_DGRAM) as end:
        end.bind(("", PORT))
        end.settimeout(PATIENCE)
        for host in rack.hosts:
            rack.change(NatGateway, id, host_id=host.id)
            rack.settle()
            assert scene.cloud.read(lambda tx: tx.get(NatGatewayStatus, id))
            for client in (scene.early, scene.inner):
                assert client.seen_by(witness, witness.public) == public
            assert scene.inner.seen_by(scene.neighbour, source=POD) == host.address
            flow.sendto(b"still here", (witness.public, PORT))
            assert end.recvfrom(100)[1][0] == public
    assert scene.inner.seen_by(scene.early) == scene.inner.address
    for subnet in (scene.own.public, scene.own.private):
        with closed_acl(scene, subnet, egress=False):
            assert scene.inner.is_kept_from(scene.neighbour.address)
    ec2.delete_route(**scene.own.way_out)
    rack.settle([rack.hosts[2]])
    assert scene.inner.is_kept_from(witness.public)
    rack.settle()


@pytest.fixture(scope="module")
def door(scene):
    """A network load balancer that keeps clients' addresses, and so needs no HAProxy."""
    elb, own = scene.cloud.client("elbv2"), scene.own
    group = make_group(scene.ec2, own.vpc, "doors")
    scene.ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=[EVERYTHING])
    (made,) = elb.create_load_balancer(
        Name="door", Type="network", Subnets=[own.public], SecurityGroups=[group]
    )["LoadBalancers"]
    (pods,) = elb.create_target_group(
        Name="pods", Protocol="TCP", Port=PORT, VpcId=own.vpc, TargetType="ip"
    )["TargetGroups"]
    arn, pods_arn = made["LoadBalancerArn"], pods["TargetGroupArn"]
    preserving = attributes({"preserve_client_ip.enabled": "true"})
    elb.modify_target_group_attributes(TargetGroupArn=pods_arn, Attributes=preserving)
    elb.register_targets(TargetGroupArn=pods_arn, Targets=[{"Id": POD}])
    elb.create_listener(
        LoadBalancerArn=arn, Protocol="TCP", Port=PORT, DefaultActions=forward(pods_arn)
    )
    id = arn.rpartition("/")[2]
    (place,) = scene.cloud.read(lambda tx: tx.require(LoadBalancer, id)).attachments
    return SimpleNamespace(id=id, group=group, pods=pods_arn, place=place)


def move_balancer(scene, door, host, hearing=None):
    """Only the hosts `hearing` learn of it. Returns the balancer's own end."""
    cloud, name = scene.cloud, balancer_name(door.id)
    scene.rack.change(LoadBalancer, door.id, host_id=host.id)
    port = cloud.read(lambda tx: port_of(tx, tx.require(NetworkInterface, door.place.interface_id)))
    namespace = host.site.namespace(name)
    namespace.delete()
    balancer_network.prepare_namespace(namespace)
    host.plug(door.place.interface_id, name, port.link)
    balancer_network.route_by_source(namespace, [port])
    plan = cloud.read(lambda tx: plan_balancer(tx, tx.require(LoadBalancer, door.id)))
    servers = (server for pool in plan.orders["pools"].values() for server in pool["servers"])
    health = {server: {"state": "healthy"} for server in servers}
    forwarding = balancer_network.plan_forwarding(plan, [port], health)
    balancer_network.forward(namespace, forwarding, None)
    scene.rack.settle(hearing)
    return End(namespace, port.address, None)


def test_a_network_balancer_keeps_clients_addresses_from_any_host(scene, door):
    target, public = scene.inner, door.place.public_address
    with in_group(scene, target, from_group(door.group)):
        for host in scene.rack.hosts:
            move_balancer(scene, door, host)
            assert scene.witness.seen_by(target, public) == scene.witness.public
            assert scene.rack.hosts[1].own.seen_by(target, public) == HOST_ADDRESS
            assert scene.early.seen_by(target, door.place.address) == scene.early.address
            with busy_connection(scene.early, target, door.place.address) as ends:
                assert is_heard(*ends)
        assert scene.early.is_kept_from(POD)


def test_a_host_that_has_not_heard_of_a_balancers_move_serves_it_and_is_served(scene, door):
    first, deaf, third = scene.rack.hosts
    with in_group(scene, scene.inner, from_group(door.group)):
        stale = move_balancer(scene, door, deaf)
        moved = move_balancer(scene, door, third, hearing=[first, third])
        assert moved.seen_by(scene.inner) == moved.address
        assert first.own.seen_by(scene.inner, door.place.public_address) == HOST_ADDRESS
        assert stale.seen_by(scene.early) == stale.address


@pytest.mark.parametrize("egress", [True, False])
def test_a_balancer_meets_no_acl_within_its_subnet(scene, door, egress):
    first, _, third = scene.rack.hosts
    elb = scene.cloud.client("elbv2")
    elb.deregister_targets(TargetGroupArn=door.pods, Targets=[{"Id": POD}])
    target = new_machine(scene.rack, scene.ec2, first, scene.own.public, scene.own.open)
    named = {"TargetGroupArn": door.pods, "Targets": [{"Id": target.address}]}
    elb.register_targets(**named)
    balancer = move_balancer(scene, door, third)
    with closed_acl(scene, scene.own.public, egress=egress):
        assert balancer.seen_by(target) == balancer.address
        assert scene.front.seen_by(target, balancer.address) == scene.front.address
        assert balancer.is_kept_from(scene.inner.address)
    elb.deregister_targets(**named)
    elb.register_targets(TargetGroupArn=door.pods, Targets=[{"Id": POD}])


def test_what_a_host_still_runs_of_a_deleted_interface_is_ignored(scene):
    first, deaf, _ = scene.rack.hosts
    ghost = new_machine(scene.rack, scene.ec2, deaf, scene.own.private, scene.own.open)
    scene.rack.settle()
    assert arrives(ghost, scene.early)
    scene.rack.change(NetworkInterface, ghost.interface_id, attached_to=None)
    scene.rack.settle([first])
    assert not arrives(ghost, scene.early)


def new_plane(scene, hosts, first_address):
    """Members that have their links and the endpoint's addresses, and no firewall."""
    cloud, own, id = scene.cloud, scene.own, new_id("plane")
    shared, *interfaces = (
        make_interface(scene.ec2, own.private, Groups=[own.open]) for _ in range(len(hosts) + 1)
    )
    cluster = Cluster(
        **dict.fromkeys(("id", "name", "endpoint_name", "role_arn", "issuer"), id),
        version="1.34",
        vpc_id=own.vpc,
        service_cidr="172.20.0.0/16",
        interface_id=shared["NetworkInterfaceId"],
        public_address=str(IPv4Address(first_address) - 2048),
        subnet_ids=(own.private,),
        security_group_id=own.open,
        deadline=now(),
    )
    members = [
        Member(
            id=new_id("member"),
            cluster_id=id,
            host_id=host.id,
            interface_id=interface["NetworkInterfaceId"],
            management_address=str(IPv4Address(first_address) + n),
            stage="voting",
        )
        for n, (host, interface) in enumerate(zip(hosts, interfaces, strict=True))
    ]

    def write(tx):
        for record in (cluster, *members):
            tx.put(record)
            tx.update(tx.by_key(f"network-interface/{record.interface_id}"), attached_to=record.key)
        for member in members:
            tx.put(MemberStatus(id=member.id, running=True, ready=True))

    cloud.transact(write)
    ends = []
    for host, member in zip(hosts, members, strict=True):
        host.plug(member.interface_id, member.id)
        management.connect(host.site, cloud.read(installation_of), member)
        link, address = link_name(edge.MANAGEMENT_LINK, member.id), member.management_address
        edge.route(host.site, link, address, [cluster.public_address])
        end = scene.rack.listening(host.site.namespace(member.id), address)
        end.ip(
            f"address add {cluster.public_address}/32 dev {management.LINK}",
            f"address add {shared['PrivateIpAddress']}/32 dev eth0",
            "route add 10.0.0.0/16 via 10.0.2.1 dev eth0 onlink",
        )
        end.id = member.id
        ends.append(end)
    scene.rack.settle()
    return ends, cluster.public_address, shared["PrivateIpAddress"]


def test_members_are_reached_by_hosts_and_their_fellows_alone(scene):
    hosts = scene.rack.hosts
    (one, two, beside), *_ = new_plane(scene, [*hosts[:2], hosts[0]], "198.18.15.10")
    (stranger,), *_ = new_plane(scene, hosts[2:], "198.18.15.20")
    for host in hosts:
        assert host.own.seen_by(two) == HOST_ADDRESS
    assert (one.seen_by(two), two.seen_by(one)) == (one.address, two.address)
    assert beside.seen_by(one) == beside.address
    for outsider in (stranger, scene.front, scene.witness):
        assert outsider.is_kept_from(two.address)


def test_a_clusters_endpoint_leads_to_this_hosts_member_while_it_serves(scene):
    hosts = scene.rack.hosts
    (one, two), public, private = new_plane(scene, hosts[:2], "198.18.15.30")
    for host, machine, member in zip(
        hosts, (scene.early, scene.inner, scene.far), (one, two, one), strict=True
    ):
        assert host.own.seen_by(member, public) == HOST_ADDRESS
        assert machine.seen_by(member, private) == machine.address
    scene.rack.change(MemberStatus, one.id, ready=False)
    scene.rack.settle()
    assert scene.front.seen_by(two, public) == scene.front.public
    assert scene.far.seen_by(two, private) == scene.far.address
    assert scene.early.seen_by(two, private) == scene.early.address


def test_no_vpc_reaches_any_address_of_any_host(scene):
    second, extra = scene.rack.hosts[1], "192.0.2.202"
    second.own.ip(f"address add {extra}/24 dev eth0")
    scene.rack.guard()
    scene.rack.guard()
    assert scene.front.seen_by(scene.neighbour) == scene.rack.hosts[0].address
    for address in (*(host.address for host in scene.rack.hosts), extra):
        assert scene.front.is_kept_from(address)
    port = scene.cloud.read(rack_of).port("vxlan")
    assert not arrives(scene.front, scene.neighbour, port=port)


def test_vxlan_is_taken_from_the_racks_hosts_alone(scene):
    first, second, _ = scene.rack.hosts
    port = scene.cloud.read(rack_of).port("vxlan")
    counting = f"type filter hook input priority filter + 9\nudp dport {port} udp length 9 counter"

    def let_in(sender):
        with first.own.namespace.entered():
            network.replace_table("witness", f"chain input {{\n{counting}\n}}")
        with sender.socket(socket.SOCK_DGRAM) as probe:
            probe.sendto(b"?", (first.address, port))
        sender.seen_by(first.own)  # It follows the datagram.
        with first.own.namespace.entered():
            return "packets 1 " in network.run("nft", "list", "table", "ip", "witness")

    assert let_in(second.own)
    assert not let_in(scene.neighbour)


def test_metadata_is_answered_by_the_machines_own_host(scene):
    router = scene.rack.hosts[1].site.namespace(scene.own.vpc)
    service = scene.rack.listening(router, METADATA_ADDRESS)
    assert scene.inner.seen_by(service) == scene.inner.address
