"""Deletions that something stands in the way of."""

import pytest
from structlog.testing import capture_logs

from marram.cloud.eks.records import Member
from marram.images.releases import DEFAULT_MINOR, RELEASES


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
