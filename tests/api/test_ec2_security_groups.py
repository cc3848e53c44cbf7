import pytest

from marram.cloud.ec2.security_groups import MAX_RULES_EACH_WAY
from tests.support.cloud import refused
from tests.support.ec2 import make_group, make_vpc, tagged, where
from tests.support.iam import tags

HTTPS = {"IpProtocol": "tcp", "FromPort": 443, "ToPort": 443}


@pytest.fixture
def ec2(cloud):
    return cloud.client("ec2")


@pytest.fixture
def group(ec2):
    return make_group(ec2, make_vpc(ec2))


def https_from(*cidrs):
    return [HTTPS | {"IpRanges": [{"CidrIp": cidr} for cidr in cidrs]}]


def inbound(ec2, group):
    return ec2.describe_security_groups(GroupIds=[group])["SecurityGroups"][0]["IpPermissions"]


@pytest.mark.parametrize("direction", ["ingress", "egress"])
def test_each_peer_is_a_rule_that_can_be_revoked_by_its_id(ec2, group, direction):
    rules = getattr(ec2, f"authorize_security_group_{direction}")(
        GroupId=group,
        IpPermissions=https_from("10.1.0.0/16", "10.2.0.0/16"),
        TagSpecifications=tagged("security-group-rule", team="web"),
    )["SecurityGroupRules"]
    assert [rule["CidrIpv4"] for rule in rules] == ["10.1.0.0/16", "10.2.0.0/16"]
    assert rules[0]["IsEgress"] == (direction == "egress")
    assert rules[0]["Tags"] == tags(team="web")

    def described():
        return ec2.describe_security_group_rules(Filters=where({"tag:team": "web"}))[
            "SecurityGroupRules"
        ]

    assert described() == sorted(rules, key=lambda rule: rule["SecurityGroupRuleId"])
    revoke = getattr(ec2, f"revoke_security_group_{direction}")
    revoke(GroupId=group, SecurityGroupRuleIds=[rules[0]["SecurityGroupRuleId"]])
    assert described() == [rules[1]]
    revoke(GroupId=group, IpPermissions=https_from("10.2.0.0/16"))
    assert described() == []
    with refused("InvalidPermission.NotFound", "10.2.0.0/16"):
        revoke(GroupId=group, IpPermissions=https_from("10.2.0.0/16"))


def test_a_rule_is_a_duplicate_however_it_is_spelt(ec2, group):
    ec2.authorize_security_group_ingress(GroupId=group, **HTTPS, CidrIp="10.1.0.0/16")
    again = https_from("10.9.0.0/16", "10.1.2.3/16")[0] | {"IpProtocol": "6"}
    with refused("InvalidPermission.Duplicate", "10.1.0.0/16"):
        ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=[again])
    assert inbound(ec2, group)[0]["IpRanges"] == [{"CidrIp": "10.1.0.0/16"}]


def test_a_rule_id_of_another_group_or_direction_revokes_nothing(ec2, group):
    rules = ec2.describe_security_group_rules()["SecurityGroupRules"]
    for rule in rules:
        with refused("InvalidSecurityGroupRuleId.NotFound", group):
            ec2.revoke_security_group_ingress(
                GroupId=group, SecurityGroupRuleIds=[rule["SecurityGroupRuleId"]]
            )
    assert ec2.describe_security_group_rules()["SecurityGroupRules"] == rules


def test_c1_a_group_named_in_anothers_rule_stays_until_that_is_revoked(ec2):
    vpc = make_vpc(ec2)
    web, db = make_group(ec2, vpc, "web"), make_group(ec2, vpc, "db")
    from_web = [HTTPS | {"UserIdGroupPairs": [{"GroupId": web}]}]
    for group in (web, db):
        ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=from_web)
    with refused("DependencyViolation", db):
        ec2.delete_security_group(GroupId=web)
    ec2.revoke_security_group_ingress(GroupId=db, IpPermissions=inbound(ec2, db))
    ec2.delete_security_group(GroupId=web)
    with refused("InvalidGroup.NotFound", web):
        ec2.authorize_security_group_ingress(GroupId=web, IpPermissions=https_from("0.0.0.0/0"))


def test_bad_permissions_are_refused(ec2, group):
    stranger = make_group(ec2, make_vpc(ec2))
    for change, code, text in [
        ({"IpProtocol": "quic"}, "InvalidParameterValue", "quic"),
        ({"FromPort": 444}, "InvalidParameterValue", "444 to 443"),
        ({"ToPort": 65536}, "InvalidParameterValue", "65536"),
        ({"IpProtocol": "icmp"}, "InvalidParameterValue", "ICMP type 443"),
        ({"IpRanges": [{"CidrIp": "anywhere"}]}, "InvalidParameterValue", "anywhere"),
        ({"IpRanges": []}, "MissingParameter", "CIDR block or a group"),
        ({"UserIdGroupPairs": [{"GroupId": stranger}]}, "InvalidGroup.NotFound", stranger),
        ({"PrefixListIds": [{"PrefixListId": "pl-1"}]}, "UnsupportedOperation", "PrefixListIds"),
    ]:
        with refused(code, text):
            permission = https_from("0.0.0.0/0")[0] | change
            ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=[permission])
    assert inbound(ec2, group) == []


def test_rules_have_a_quota(ec2, group):
    cidrs = [f"10.{n // 256}.{n % 256}.0/24" for n in range(MAX_RULES_EACH_WAY + 1)]
    with refused("RulesPerSecurityGroupLimitExceeded", group):
        ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=https_from(*cidrs))
    # The default outbound rule counts.
    with refused("RulesPerSecurityGroupLimitExceeded", group):
        ec2.authorize_security_group_egress(GroupId=group, IpPermissions=https_from(*cidrs[1:]))


def test_descriptions_change_and_all_protocols_have_no_ports(ec2, group):
    def everything(description):
        ranges = [{"CidrIpv6": "::/0", "Description": description}]
        return [{"IpProtocol": "-1", "FromPort": 0, "ToPort": 0, "Ipv6Ranges": ranges}]

    ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=everything("old"))
    update = ec2.update_security_group_rule_descriptions_ingress
    update(GroupId=group, IpPermissions=everything("new"))
    with refused("InvalidParameterValue", "description"):
        update(GroupId=group, IpPermissions=everything('"; drop'))
    (permission,) = inbound(ec2, group)
    assert permission["Ipv6Ranges"] == [{"CidrIpv6": "::/0", "Description": "new"}]
    assert "FromPort" not in permission


def test_names_are_unique_and_stand_for_groups_in_the_default_vpc(ec2):
    with refused("VPCIdNotSpecified"):
        ec2.create_security_group(GroupName="web", Description="web")
    vpc = ec2.create_default_vpc()["Vpc"]["VpcId"]
    group = ec2.create_security_group(GroupName="web", Description="web")["GroupId"]
    with refused("InvalidGroup.Duplicate", vpc):
        make_group(ec2, vpc, "WEB")
    with refused("InvalidParameterValue", "reserved"):
        make_group(ec2, vpc, "sg-web")
    ec2.authorize_security_group_ingress(GroupName="web", SourceSecurityGroupName="default")
    assert {item["IpProtocol"] for item in inbound(ec2, group)} == {"tcp", "udp", "icmp"}
    (found,) = ec2.describe_security_groups(GroupNames=["web"])["SecurityGroups"]
    assert ec2.delete_security_group(GroupName="web")["GroupId"] == found["GroupId"] == group


def test_a_modified_rule_keeps_its_id_and_its_tags(cloud):
    ec2 = cloud.client("ec2")
    vpc = make_vpc(ec2)
    group, other = make_group(ec2, vpc), make_group(ec2, vpc, "other")
    ranges = [{"CidrIp": "10.1.0.0/16"}, {"CidrIp": "10.2.0.0/16"}]
    first, _ = ec2.authorize_security_group_ingress(
        GroupId=group,
        IpPermissions=[{"IpProtocol": "-1", "IpRanges": ranges}],
        TagSpecifications=tagged("security-group-rule", team="dunes"),
    )["SecurityGroupRules"]
    id = first["SecurityGroupRuleId"]

    def modify(of=group, **rule):
        change = {"SecurityGroupRuleId": id, "SecurityGroupRule": rule}
        ec2.modify_security_group_rules(GroupId=of, SecurityGroupRules=[change])

    with refused("InvalidPermission.Duplicate"):
        modify(IpProtocol="-1", CidrIpv4="10.2.0.0/16")
    with refused("InvalidParameterValue", "CidrIpv4"):
        modify(IpProtocol="-1", ReferencedGroupId=other)
    with refused("InvalidSecurityGroupRuleId.NotFound", other):
        modify(other, IpProtocol="-1", CidrIpv4="10.3.0.0/16")
    with refused("UnsupportedOperation", "PrefixListId"):
        modify(IpProtocol="-1", PrefixListId="pl-1")
    dns = {"IpProtocol": "udp", "FromPort": 53, "ToPort": 53, "CidrIpv4": "10.3.0.0/16"}
    modify(**dns, Description="names")
    found = ec2.describe_security_group_rules(SecurityGroupRuleIds=[id])["SecurityGroupRules"]
    assert found == [first | dns | {"Description": "names"}]
