"""Load balancers, volumes, repositories and hosts, and what holds for every resource's page."""

import re

from marram.cloud.ec2.records import Instance
from marram.cloud.ec2.volume_records import VolumeStatus
from marram.cloud.elb.observed import BalancerStatus
from marram.cloud.elb.records import LoadBalancer
from marram.cloud.installation import Gpu, Host
from marram.web.console.paging import PAGE_SIZE
from tests.support.console import MARKUP, pages_of, words
from tests.support.elb import NOT_FOUND, path, redirect
from tests.support.estate import TIMED_OUT
from tests.support.iam import allow, deny, new_user, tags


def test_a_load_balancer_with_an_unhealthy_target_comes_first_and_says_why(operator, estate):
    estate.balancer("api", {"10.0.0.9": "healthy"})
    estate.balancer("shop", {"10.0.0.10": "healthy", "10.0.1.11": "unhealthy"})
    reason = f"1 of 2 targets of shop is unhealthy: {TIMED_OUT}"
    assert re.search(
        f"{reason} Active 1 healthy 1 unhealthy .* api ", operator.read("load-balancers")
    )
    page = operator.read("load-balancers/shop")
    assert f"shop Active {reason} Targets of shop" in page
    assert f"10.0.1.11 :8080 {TIMED_OUT} Unhealthy us-east-1b 10.0.0.10 :8080 Healthy" in page


def test_a_load_balancers_own_failure_is_put_before_its_targets(operator, estate, site):
    estate.balancer("shop", {})
    assert "The group shop has no targets." in operator.read("load-balancers")
    id = site.record(LoadBalancer).id
    status = BalancerStatus(id=id, active=True, problem="HAProxy refused the change.")
    site.cloud.transact(lambda tx: tx.put(status))
    assert "Active impaired HAProxy refused the change." in operator.read("load-balancers/shop")


def test_rules_read_in_their_order_and_many_targets_are_paged(operator, estate):
    addresses = {f"10.0.0.{n}": "healthy" for n in range(100, 102 + PAGE_SIZE)}
    listener, _ = estate.balancer("shop", addresses)
    query = {"Field": "query-string", "QueryStringConfig": {"Values": [{"Key": "v", "Value": "2"}]}}
    moved = redirect(Protocol="HTTPS", Port="443")
    for priority, conditions, actions in [(20, [query], NOT_FOUND), (3, path("/a", "/b"), moved)]:
        estate.elb.create_rule(
            ListenerArn=listener, Priority=priority, Conditions=conditions, Actions=actions
        )
    first, second = map(words, pages_of(operator, "load-balancers/shop"))
    assert (
        "HTTP:80 3 Path is /a or /b Redirect to https://#{host}:443/#{path} "
        "HTTP:80 20 Query is v=2 Answer 404 HTTP:80 Default No other rule matches Forward to shop"
    ) in first
    assert sorted(re.findall(r"(\S+) :8080", first + second)) == list(addresses)


def test_volumes_that_fail_or_wait_come_first_with_their_reasons(operator, estate, site):
    fine, attaching = estate.volume("fine", state="ready"), estate.volume("data", state="ready")
    failed = estate.volume("big", state="error", problem="The disk is full.")
    instance = estate.instance("web")
    site.ec2.attach_volume(VolumeId=attaching, InstanceId=instance, Device="/dev/sdf")
    assert re.search(
        f"{failed} The disk is full. Error .* {attaching} It is being attached. In-use 8 GiB gp3 "
        f"{instance} /dev/sdf .* {fine} Available",
        operator.read("volumes"),
    )
    assert fine not in operator.read(f"volumes?find={instance}")
    assert f"{attaching} /dev/sdf Attaching" in operator.read(f"instances/{instance}")


def test_a_volume_shows_its_snapshots_and_a_growth_that_failed(operator, estate, site):
    id, other = estate.volume("data", state="ready"), estate.volume("other", state="ready")
    snapshot = site.ec2.create_snapshot(VolumeId=id, Description="nightly")["SnapshotId"]
    site.ec2.modify_volume(VolumeId=id, Size=20)
    page = operator.read(f"volumes/{id}")
    assert "It is being changed to 20 GiB of gp3." in page
    assert f"{snapshot} The volume is being copied. Pending nightly" in page
    assert "20 GiB" not in (page := operator.read(f"volumes/{other}")) and snapshot not in page
    site.change(VolumeStatus, modification=1, modification_failure="No room.")
    assert "The change to 20 GiB of gp3 failed. No room." in operator.read("volumes")


def test_repositories_are_paged_and_show_their_newest_image_first(operator, estate):
    estate.repository("a/shop/web", "1.0", "1.1")
    names = [f"tool-{n:02}" for n in range(PAGE_SIZE)]
    for name in names:
        estate.ecr.create_repository(repositoryName=name)
    first, second = map(words, pages_of(operator, "repositories"))
    assert "/a/shop/web 2 1.1 just now" in first
    assert re.findall(r" (tool-\d+)", first + second) == names
    assert re.search(
        r"1\.1 sha256:\w{64} .* 1\.0 sha256:", operator.read("repositories/a/shop/web")
    )


def test_hosts_show_their_capacity_and_only_those_in_service_count(operator, estate, site):
    estate.instance("web", InstanceType="m5.xlarge")
    gpus = tuple(Gpu(address=address, vendor="nvidia", model="L4") for address in "ab")
    site.change(Host, name="first", gpus=gpus)
    site.change(Instance, gpu_addresses=("a",))
    estate.host("leaving", draining=True)
    estate.host("gone", "lost")
    page = operator.read("hosts")
    assert "Hosts gone It has been silent for too long" in page
    assert "leaving It is draining, so nothing more is placed on it. It holds nothing." in page
    assert "In service 1 of 3 hosts Reserved 4 of 64 GiB Free 60 GiB" in page
    assert "first Ready Memory 4 of 64 GiB reserved L4 1 of 2 GPUs in use" in page
    assert page.endswith("Holds 1 instance")


def test_each_page_needs_the_apis_own_permission(console, estate, site):
    pages = {
        "instances": ("ec2:DescribeInstances", estate.instance("web")),
        "volumes": ("ec2:DescribeVolumes", estate.volume("data")),
        "vpcs": ("ec2:DescribeVpcs", site.vpc),
        "load-balancers": ("elasticloadbalancing:DescribeLoadBalancers", "shop"),
        "repositories": ("ecr:DescribeRepositories", "shop"),
        "hosts": ("marram:ListHosts", None),
    }
    estate.balancer("shop", {"10.0.0.9": "healthy"})
    estate.repository("shop", "v-secret")
    estate.write(pages["instances"][1], b"a secret")
    actions = [action for action, _ in pages.values()]
    without = console.visitor(new_user(site.iam, allow(), deny(actions)))
    barely = console.visitor(new_user(site.iam, allow(actions)))
    for section, (action, id) in pages.items():
        for address in [section, *([f"{section}/{id}"] if id else [])]:
            answer = without.get(address)
            assert answer.is_client_error and action in words(answer), address
            assert not re.search("secret|10.0.0.9", barely.read(address)), address
    assert "ec2:GetConsoleOutput" in barely.read(f"instances/{pages['instances'][1]}")
    assert "Not allowed" in barely.read("load-balancers")


def test_markup_in_a_tag_stays_text_on_every_page(operator, estate, site):
    instance, volume = estate.instance(MARKUP, problem=MARKUP), estate.volume(MARKUP)
    site.ec2.create_tags(Resources=[site.vpc, *site.subnets], Tags=tags(Name=MARKUP))
    listener, _ = estate.balancer("shop", {})
    estate.elb.create_rule(
        ListenerArn=listener, Priority=1, Conditions=path(MARKUP), Actions=NOT_FOUND
    )
    estate.host(MARKUP)
    for address in [
        *("instances", f"instances/{instance}", "volumes", f"volumes/{volume}", "hosts"),
        *("vpcs", f"vpcs/{site.vpc}", "load-balancers/shop", f"instances?find={MARKUP}"),
    ]:
        answer = operator.get(address)
        assert MARKUP in words(answer) and "<img src=x" not in answer.text, address
