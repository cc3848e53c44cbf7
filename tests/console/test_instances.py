import html
import re

import pytest

from marram.api.ec2 import instances as api
from marram.cloud.ec2.records import Instance
from marram.cloud.reconciling import Reconciler
from marram.reconcile.queue import Outcome
from marram.web.console.paging import PAGE_SIZE
from tests.support.console import MARKUP, pages_of
from tests.support.ec2 import instances, make_subnet, run
from tests.support.iam import allow, new_user


def ids_on(page):
    return re.findall(r'<tr id="(i-\w+)"', page.text)


def test_an_instance_shows_its_console_without_the_terminals_codes(operator, estate):
    written = b"\x1b[1;32mbooted\x1b[0m\r\n\xff " + MARKUP.encode()
    id = estate.instance("web", output=written)
    page = operator.get(f"instances/{id}").text
    assert html.unescape(re.search("<pre>(.*)</pre>", page, re.S)[1]) == f"booted\n\ufffd {MARKUP}"
    assert "<img src=x" not in page
    assert operator.get(f"instances/{id}/output").text == written.decode(errors="replace")
    assert "i-0123 " in operator.read("instances/i-0123", 400).replace("'", " ")


def test_pages_hold_every_instance_once_and_the_first_begins_with_the_one_that_failed(
    operator, estate, site
):
    """One launch is longer than a page, and there are more launches than EC2 gives at once."""
    usual = {"SubnetId": site.subnets[0], "InstanceType": "t3.nano"}
    run(site.ec2, MinCount=PAGE_SIZE + 3, MaxCount=PAGE_SIZE + 3, **usual)
    for _ in range(PAGE_SIZE):
        run(site.ec2, **usual)
    site.until(lambda: {each["State"]["Name"] for each in instances(site.ec2)} == {"running"})
    failed = estate.instance("broken", problem="Its disk is full.")
    pages = list(map(ids_on, pages_of(operator, "instances")))
    assert pages[0][0] == failed and max(map(len, pages)) <= PAGE_SIZE + 1
    assert sorted(id for page in pages for id in page) == sorted(i.id for i in site.instances())
    assert f"broken {failed} Its disk is full. Pending" in operator.read("instances")
    assert "broken Pending Its disk is full. Machine" in operator.read(f"instances/{failed}")


@pytest.mark.parametrize("place", ["x", "-1.", "9" * 5000, "0.forged", "²"])
def test_a_page_that_the_list_does_not_have_is_refused(operator, place):
    said = operator.read(f"instances?from={place}", 400)
    assert "names no page" in said or "did not come from DescribeInstances" in said


def test_a_search_finds_by_a_tag_an_id_a_subnet_and_a_state(operator, estate, site):
    web = estate.instance("front-web")
    broken = estate.instance("db", problem="No.", SubnetId=site.subnets[1])
    for query, found in {
        "find=+web+": [web],
        f"find={broken[:12]}": [broken],
        f"find={site.subnets[0]}": [web],
        "state=pending": [broken],
        "state=pending&find=web": [],
    }.items():
        assert ids_on(operator.get(f"instances?{query}")) == found, query
    assert "No instance matches." in operator.read("instances?find=*[")


def test_an_instance_says_when_its_host_is_away(operator, estate, site):
    id = estate.instance("web")
    estate.host("far", "silent")
    site.change(Instance, host_id="host-far")
    for path in ("instances", f"instances/{id}"):
        assert "Its host does not answer." in operator.read(path)


def test_a_wait_is_in_its_reconcilers_words_for_those_who_may_read_them(cloud, console, operator):
    async def wait(_):
        return Outcome("the moon to rise")

    cloud.start([Reconciler("moon", Instance, wait)])
    run(ec2 := cloud.client("ec2"), SubnetId=make_subnet(ec2))
    assert "It waits for the moon to rise. Pending" in operator.read("instances")
    user = console.visitor(new_user(cloud.client("iam"), allow("ec2:DescribeInstances")))
    assert "Its host is starting its machine. Pending" in user.read("instances")


def test_a_page_costs_the_api_only_the_shapes_that_are_on_it(cloud, operator, monkeypatch):
    ec2, shaped, shapes = cloud.client("ec2"), set(), api.reservation_shapes
    subnet = make_subnet(ec2)
    for _ in range(PAGE_SIZE + 2):
        run(ec2, SubnetId=subnet, InstanceType="t3.nano")

    def watched(tx, launch):
        shaped.update(each.id for each in launch)
        return shapes(tx, launch)

    monkeypatch.setattr(api, "reservation_shapes", watched)
    assert set(ids_on(operator.get("instances"))) == shaped and len(shaped) == PAGE_SIZE
