from marram.cloud.elb.limits import TARGETS_PER_BALANCER
from marram.cloud.elb.observed import BalancerStatus, TargetHealth
from marram.cloud.elb.records import LoadBalancer, Target, TargetGroup
from marram.cloud.elb.routing import targets_in_use
from marram.cloud.elb.targets import set_targets
from marram.cloud.record import now
from marram.controllers.load_balancing import load_balancing_reconcilers
from tests.support.cloud import refused
from tests.support.ec2 import make_subnet, run, run_machines, wait
from tests.support.elb import attributes, forward
from tests.support.installation import until


def targets(*ids):
    return [{"Id": id} for id in ids]


def health(elb, group, **request):
    answer = elb.describe_target_health(TargetGroupArn=group, **request)
    return {
        each["Target"]["Id"]: (each["TargetHealth"]["State"], each["TargetHealth"].get("Reason"))
        for each in answer["TargetHealthDescriptions"]
    }


def check_of(scene, group):
    found = scene.described(group)
    names = ("HealthCheckProtocol", "HealthCheckPort", "HealthCheckPath", "Matcher")
    return [*map(found.get, names), found["HealthCheckTimeoutSeconds"]]


def test_health_checks_have_the_defaults_of_their_protocol(scene, elb):
    http, tcp = scene.group("http"), scene.group("tcp", Protocol="TCP")
    assert check_of(scene, http) == ["HTTP", "traffic-port", "/", {"HttpCode": "200"}, 5]
    assert check_of(scene, tcp) == ["TCP", "traffic-port", None, None, 10]
    grpc = scene.group("grpc", ProtocolVersion="GRPC")
    assert check_of(scene, grpc)[2:4] == ["/AWS.ALB/healthcheck", {"GrpcCode": "12"}]
    elb.modify_target_group(TargetGroupArn=tcp, HealthCheckProtocol="HTTP", HealthCheckPort="81")
    assert check_of(scene, tcp) == ["HTTP", "81", "/", {"HttpCode": "200-399"}, 10]
    elb.modify_target_group(TargetGroupArn=tcp, HealthCheckProtocol="TCP")
    assert check_of(scene, tcp) == ["TCP", "81", None, None, 10]


def test_bad_groups_and_targets_name_their_cause_and_change_nothing(scene, elb, cloud):
    group = scene.group("good")
    before = cloud.records()
    for request, cause in [
        ({"TargetType": "lambda"}, "does not support the TargetType 'lambda'"),
        ({"Protocol": "GENEVE"}, "does not support the Protocol 'GENEVE'"),
        ({"VpcId": "vpc-0"}, "vpc-0"),
        ({"ProtocolVersion": "HTTP3"}, "HTTP3"),
        ({"Protocol": "TCP", "ProtocolVersion": "HTTP1"}, "takes no ProtocolVersion"),
        ({"Protocol": "TCP", "HealthCheckPath": "/"}, "takes no path"),
        ({"HealthCheckProtocol": "TCP", "HealthCheckTimeoutSeconds": 2}, "cannot be TCP"),
        ({"HealthCheckProtocol": "UDP"}, "UDP"),
        ({"HealthCheckEnabled": False}, "must be true"),
        ({"HealthCheckIntervalSeconds": 5}, "less than its interval"),
        ({"HealthCheckPort": "http"}, "1 to 65535"),
        ({"HealthCheckPath": "/a\nb"}, "without spaces"),
        ({"Matcher": {"HttpCode": "200-500"}}, "200 to 499"),
        ({"Matcher": {"GrpcCode": "0"}}, "takes HttpCode"),
    ]:
        with refused("ValidationError", cause, 400):
            scene.group(**request)
    for id, cause in [
        ("i-0123", "not an IPv4 address"),
        ("10.0.0.2", "reserved"),
        ("10.0.200.9", "none of the subnets"),
        ("127.0.0.1", "nor a private address"),
        ("198.18.0.1", "nor a private address"),
    ]:
        with refused("InvalidTarget", cause, 400):
            elb.register_targets(TargetGroupArn=group, Targets=targets("10.0.0.9", id))
    with refused("ValidationError", "us-east-1a"):
        misplaced = [{"Id": "10.0.0.9", "AvailabilityZone": "us-east-1b"}]
        elb.register_targets(TargetGroupArn=group, Targets=misplaced)
    with refused("TooManyTargets", "1001"):
        many = [{"Id": "10.0.0.9", "Port": port} for port in range(1, 1002)]
        elb.register_targets(TargetGroupArn=group, Targets=many)
    assert cloud.records() == before


def test_health_is_what_the_host_saw_of_the_targets_in_use(scene, elb, cloud):
    group, arn = scene.group(), scene.balancer()
    balancer = cloud.read(lambda tx: tx.find(LoadBalancer))
    near, other_zone, own = "10.0.0.99", "10.0.2.99", balancer.attachments[0].address
    elb.register_targets(TargetGroupArn=group, Targets=targets(near, other_zone, own))
    assert set(health(elb, group).values()) == {("unused", "Target.NotInUse")}
    scene.listener(arn, forward(group))
    assert health(elb, group) == {
        near: ("initial", "Elb.RegistrationInProgress"),
        other_zone: ("unused", "Target.NotInUse"),
        own: ("unused", "Target.IpUnusable"),
    }
    (target,) = cloud.read(lambda tx: targets_in_use(tx, balancer, tx.find(TargetGroup)))
    cloud.transact(lambda tx: tx.put(BalancerStatus(id=balancer.id, active=True)))
    assert health(elb, group)[near] == ("initial", "Elb.InitialHealthChecking")
    seen = {"state": "unhealthy", "reason": "Target.Timeout", "load_balancer_id": balancer.id}
    cloud.transact(lambda tx: tx.put(TargetHealth(id=target.id, owner=target.key, **seen)))
    assert health(elb, group, Targets=targets(near, "10.0.0.5")) == {
        near: ("unhealthy", "Target.Timeout"),
        "10.0.0.5": ("unused", "Target.NotRegistered"),
    }
    elb.set_subnets(LoadBalancerArn=arn, Subnets=scene.subnets[:1])
    assert health(elb, group)[other_zone][0] == "initial"


def test_a_target_drains_until_the_deadline_in_its_record(scene, elb, cloud):
    group = scene.group()
    named = {"TargetGroupArn": group, "Targets": targets("10.0.0.99")}
    elb.register_targets(**named)
    elb.deregister_targets(**named)
    assert health(elb, group) == {}

    scene.listener(scene.balancer(), forward(group))
    elb.register_targets(**named)
    elb.deregister_targets(**named)
    draining = cloud.read(lambda tx: tx.find(Target))
    assert 0 < (draining.draining_until - now()).total_seconds() <= 300
    elb.deregister_targets(**named)
    assert cloud.read(lambda tx: tx.find(Target)) == draining
    assert health(elb, group) == {"10.0.0.99": ("draining", "Target.DeregistrationInProgress")}
    elb.register_targets(**named)
    assert health(elb, group)["10.0.0.99"][0] == "initial"

    delay = attributes({"deregistration_delay.timeout_seconds": "1"})
    elb.modify_target_group_attributes(TargetGroupArn=group, Attributes=delay)
    cloud.transact(lambda tx: set_targets(tx, tx.find(TargetGroup), [("10.0.0.98", 80)]))
    cloud.start(load_balancing_reconcilers(cloud.database))
    until(lambda: health(elb, group).keys() == {"10.0.0.98"})


def test_an_instance_is_unused_while_stopped_and_goes_when_terminated(scene, elb, cloud):
    ec2, group = scene.ec2, scene.group(TargetType="instance")
    scene.listener(scene.balancer(), forward(group))
    id, far = (run(ec2, SubnetId=s)[0]["InstanceId"] for s in (scene.subnets[0], make_subnet(ec2)))
    with refused("InvalidTarget", "is pending"):
        elb.register_targets(TargetGroupArn=group, Targets=targets(id))
    run_machines(cloud)
    cloud.start(load_balancing_reconcilers(cloud.database))
    address = wait(ec2, "instance_running", id)["PrivateIpAddress"]
    wait(ec2, "instance_running", far)
    with refused("InvalidTarget", f"not in {scene.vpc}"):
        elb.register_targets(TargetGroupArn=group, Targets=targets(far))
    elb.register_targets(TargetGroupArn=group, Targets=targets(id))
    assert cloud.read(lambda tx: tx.find(Target)).address == address
    ec2.stop_instances(InstanceIds=[id])
    assert health(elb, group) == {id: ("unused", "Target.InvalidState")}
    ec2.terminate_instances(InstanceIds=[id])
    until(lambda: not health(elb, group))


def test_the_targets_of_all_a_load_balancers_groups_have_one_limit(scene, elb, monkeypatch):
    monkeypatch.setitem(TARGETS_PER_BALANCER, "application", 2)
    first, second, third = map(scene.group, ("first", "second", "third"))
    listener = scene.listener(scene.balancer(), forward(first))
    scene.rule(listener, actions=forward(second))
    for group in (first, second, third):
        elb.register_targets(TargetGroupArn=group, Targets=targets("10.0.0.99"))
    with refused("TooManyTargets", "3 targets of the load balancer 'web'"):
        elb.register_targets(TargetGroupArn=first, Targets=targets("10.0.0.98"))
    with refused("TooManyTargets", "3 targets of the load balancer 'web'"):
        scene.rule(listener, 2, actions=forward(third))
