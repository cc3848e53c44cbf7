import re

from marram.web.console.vpc_picture import MOST_IN_A_SUBNET
from tests.support.console import words
from tests.support.ec2 import instances, make_interface, run
from tests.support.iam import allow, deny, new_user


def subnets_in(visitor, vpc):
    """The words of each, by its block."""
    page = visitor.get(f"vpcs/{vpc}")
    boxes = re.findall(r'aria-label="Subnet (\S+)">(.*?)</section>', page.text, re.S)
    return {block: " ".join(re.sub("<[^>]*>", " ", box).split()) for block, box in boxes}


def test_everything_is_drawn_in_its_own_subnet(operator, estate, site):
    site.active_cluster()
    site.active_group(size=2)
    nat = estate.nat_gateway()
    estate.balancer("shop", {})
    make_interface(site.ec2, site.new_subnet(site.vpc, "10.0.9.0/28", "c"), Description="spare")
    _, elsewhere = site.new_network("10.0")
    estate.instance("stranger", SubnetId=elsewhere[0])
    drawn = subnets_in(operator, site.vpc)
    assert list(drawn) == [*(f"10.0.{n}.0/24" for n in (100, 0, 101, 1)), "10.0.9.0/28"]
    for public in ("10.0.100.0/24", "10.0.101.0/24"):
        assert re.search(
            f"Public .* shop Active Load balancer .* → {estate.gateway}", drawn[public]
        )
    for private in ("10.0.0.0/24", "10.0.1.0/24"):
        assert re.search(f"Private .* Running Node of demo .* → {nat}", drawn[private])
    assert [block for block in drawn if "NAT gateway" in drawn[block]] == ["10.0.100.0/24"]
    assert "demo Control plane · 10.0.0.4" in drawn["10.0.0.0/24"]
    assert re.search("Isolated .* spare Interface · 10.0.9.4 1 of 11 addr", drawn["10.0.9.0/28"])
    assert "stranger" not in str(drawn)
    assert f"{site.vpc} 10.0.0.0/16 5" in operator.read("vpcs")


def test_a_route_to_nowhere_is_said_first_and_makes_no_subnet_public(operator, estate, site):
    assert estate.public_subnets
    site.ec2.detach_internet_gateway(InternetGatewayId=estate.gateway, VpcId=site.vpc)
    page = operator.read(f"vpcs/{site.vpc}")
    assert re.search(
        rf"VPCs \S+ rtb-\w+ Traffic for 0.0.0.0/0 is dropped, since {estate.gateway}", page
    )
    assert "Public" not in page and "Internet gateway" not in page


def test_a_crowded_subnet_shows_what_has_failed_and_leads_to_the_rest(operator, estate, site):
    count = MOST_IN_A_SUBNET + 2
    run(site.ec2, SubnetId=site.subnets[0], InstanceType="t3.nano", MinCount=count, MaxCount=count)
    site.until(lambda: {each["State"]["Name"] for each in instances(site.ec2)} == {"running"})
    estate.instance("broken", problem="No disk.")
    drawn = subnets_in(operator, site.vpc)["10.0.0.0/24"]
    assert f"{site.subnets[0]} broken Pending" in drawn
    assert drawn.count("Instance ·") == MOST_IN_A_SUBNET
    assert f"instances?find={site.subnets[0]}" in operator.get(f"vpcs/{site.vpc}").text


def test_what_may_not_be_read_is_left_out_and_named(console, estate, site):
    estate.instance("hidden")
    user = new_user(site.iam, allow(), deny(["ec2:DescribeInstances", "ec2:DescribeRouteTables"]))
    page = words(console.visitor(user).get(f"vpcs/{site.vpc}"))
    assert "ec2:DescribeInstances" in page and "ec2:DescribeRouteTables" in page
    assert "1 of 251 addresses used" in page
    assert not re.search("hidden|Isolated|There are none", page)
