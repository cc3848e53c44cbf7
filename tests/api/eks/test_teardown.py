"""Deletions that something stands in the way of."""

from datetime import timedelta
from unittest.mock import AsyncMock

import pytest
from structlog.testing import capture_logs

from marram.cloud.eks.records import Member
from marram.cloud.record import now
from marram.host import members
from marram.host.machines import Machines
from marram.images.releases import DEFAULT_MINOR, RELEASES
from tests.api.eks.test_nodegroup_stress import Driver


def from_group(peer):
    return [{"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": peer}]}]


def a_rule(site, group):
    users = site.ec2.create_security_group(GroupName="db", Description="db", VpcId=site.vpc)
    rule = {"GroupId": users["GroupId"], "IpPermissions": from_group(group)}
    site.ec2.authorize_security_group_ingress(**rule)
    return users["GroupId"], lambda: site.ec2.revoke_security_group_ingress(**rule)


def an_interface(site, group):
    made = site.ec2.create_network_interface(SubnetId=site.subnets[0], Groups=[group])
    id = made["NetworkInterface"]["NetworkInterfaceId"]
    return id, lambda: site.ec2.delete_network_interface(NetworkInterfaceId=id)


def an_instance(site, group):
    (instance,) = site.ec2.run_instances(
        ImageId=RELEASES[DEFAULT_MINOR].image_id,
        InstanceType="t3.micro",
        MinCount=1,
        MaxCount=1,
        SubnetId=site.subnets[0],
        SecurityGroupIds=[group],
    )["Instances"]
    id = instance["InstanceId"]
    return id, lambda: site.ec2.terminate_instances(InstanceIds=[id])


@pytest.mark.parametrize("block", [a_rule, an_interface, an_instance])
def test_c4_c5_a_users_resource_is_named_at_once_logged_once_and_waited_for(site, block):
    name, lift = block(site, site.active_cluster()["resourcesVpcConfig"]["clusterSecurityGroupId"])
    with capture_logs() as log:
        (issue,) = site.eks.delete_cluster(name="demo")["cluster"]["health"]["issues"]
        assert name in issue["message"]
        site.until(lambda: site.record(Member) is None)
        assert site.eks.list_clusters()["clusters"] == ["demo"]
        assert (site.cluster()["status"], site.cluster()["health"]["issues"]) == (
            "DELETING",
            [issue],
        )
        lift()
        site.until(lambda: not site.eks.list_clusters()["clusters"])
    assert [line["cause"] for line in log if line["log_level"] == "error"] == [issue["message"]]


def outlasts_a_failing_host(site, remove, delete, describe, listed):
    """Each try's error shows in turn, the log has one of them, and no new call is needed."""

    def shows(error):
        remove.side_effect = OSError(error)
        (issue,) = site.until(
            lambda: [each for each in describe()["health"]["issues"] if error in each["message"]]
        )
        assert (describe()["status"], issue["code"]) == ("DELETING", "InternalFailure")
        assert listed()

    remove.side_effect = OSError("/dev/loop1 is busy")
    with capture_logs() as log:
        delete()
        shows("/dev/loop1 is busy")
        shows("/dev/loop2 is busy")
        remove.side_effect = None
        site.until(lambda: not listed())
    errors = [str(line["exc_info"]) for line in log if line["log_level"] == "error"]
    assert errors == ["/dev/loop1 is busy"]


def test_c4_c5_a_machine_that_the_host_cannot_remove_shows_in_its_groups_health(site):
    site.active_cluster()
    driver = Driver(site)
    driver.remove = AsyncMock()
    site.host.machines = Machines(site.cloud.database, driver)
    site.active_group(size=1)
    outlasts_a_failing_host(
        site,
        driver.remove,
        lambda: site.eks.delete_nodegroup(clusterName="demo", nodegroupName="workers"),
        site.group,
        lambda: site.eks.list_nodegroups(clusterName="demo")["nodegroups"],
    )


def test_c4_c5_a_control_plane_that_the_host_cannot_remove_shows_in_its_clusters_health(
    site, monkeypatch
):
    site.active_cluster()
    driver = AsyncMock(**{"renew.return_value": now() + timedelta(days=1)})
    monkeypatch.setattr(members, "MemberSandboxes", lambda *_: driver)
    site.host.members = members.Members(site.cloud.database, None, None, None, None)
    outlasts_a_failing_host(
        site,
        driver.remove,
        lambda: site.eks.delete_cluster(name="demo"),
        site.cluster,
        lambda: site.eks.list_clusters()["clusters"],
    )
