"""VPCs, and the picture of each."""

from collections import Counter

from marram.web.console.ec2_lists import Ec2List, tag_of, where
from marram.web.console.reasons import known
from marram.web.console.routes import page
from marram.web.console.visits import View, Visit
from marram.web.console.vpc_picture import picture_of

_VPCS = Ec2List("DescribeVpcs", "Vpcs", "VpcId")


@page("/vpcs")
def vpcs(visit: Visit) -> View:
    listing = _VPCS.page(visit, {})
    for vpc in listing.rows:
        vpc["name"] = tag_of(vpc)
    theirs = where({"vpc-id": [vpc["VpcId"] for vpc in listing.rows]})
    subnets = known(lambda: visit.call("ec2", "DescribeSubnets", Filters=theirs))
    counts = Counter(each["VpcId"] for each in subnets["Subnets"]) if subnets else None
    return View("vpcs/list.html", listing=listing, subnets=counts)


@page("/vpcs/{id}")
def vpc(visit: Visit, id: str) -> View:
    (found,) = visit.call("ec2", "DescribeVpcs", VpcIds=[id])["Vpcs"]
    return View("vpcs/one.html", vpc=found, name=tag_of(found), picture=picture_of(visit, id))
