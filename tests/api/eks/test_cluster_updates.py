import pytest

from marram.cloud.eks.records import Cluster, MemberStatus
from marram.cloud.eks.updates import Update
from marram.controllers import cluster_updates, clusters
from tests.support.cloud import refused

AUDIT = {"clusterLogging": [{"types": ["audit"], "enabled": True}]}
OIDC = {"identityProviderConfigName": "site", "issuerUrl": "https://id.test", "clientId": "k"}


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    monkeypatch.setattr(cluster_updates, "POLL_SECONDS", 0.01)


def update(site, **changes):
    begun = site.eks.update_cluster_config(name="demo", **changes)["update"]
    return begun["type"], site.cluster_when("ACTIVE")


def providers(site):
    return site.eks.list_identity_provider_configs(clusterName="demo")["identityProviderConfigs"]


def test_each_setting_changes_and_leaves_the_others(site):
    site.active_cluster(logging={"clusterLogging": [{"types": ["api"], "enabled": True}]})
    kind, cluster = update(site, logging=AUDIT)
    assert kind == "LoggingUpdate"
    assert cluster["logging"]["clusterLogging"][0] == {"types": ["api", "audit"], "enabled": True}

    group = site.ec2.create_security_group(GroupName="g", Description="g", VpcId=site.vpc)[
        "GroupId"
    ]
    assert update(site, resourcesVpcConfig={"securityGroupIds": [group]})[0] == "VpcConfigUpdate"
    (interface,) = site.ec2.describe_network_interfaces()["NetworkInterfaces"]
    assert group in [each["GroupId"] for each in interface["Groups"]]

    private = {"endpointPublicAccess": False, "endpointPrivateAccess": True}
    kind, cluster = update(site, resourcesVpcConfig=private)
    assert kind == "EndpointAccessUpdate"
    assert (
        cluster["resourcesVpcConfig"].items() >= (private | {"securityGroupIds": [group]}).items()
    )

    for mode in ("API_AND_CONFIG_MAP", "API"):
        _, cluster = update(site, accessConfig={"authenticationMode": mode})
        assert cluster["accessConfig"]["authenticationMode"] == mode


def test_deletion_protection_holds_until_it_is_lifted(site):
    site.active_cluster(deletionProtection=True)
    with refused("InvalidRequestException", "deletion protection"):
        site.eks.delete_cluster(name="demo")
    update(site, deletionProtection=False)
    site.delete_cluster()


def test_bad_updates_change_nothing(site):
    site.active_cluster()
    third = site.new_subnet(site.vpc, "10.0.9.0/24", "c")
    before = site.cloud.records()
    both_ways = {
        "clusterLogging": [*AUDIT["clusterLogging"], {"types": ["audit"], "enabled": False}]
    }
    for changes, cause in [
        ({}, "has none"),
        ({"logging": AUDIT, "deletionProtection": True}, "Only one type"),
        ({"logging": both_ways}, "both enabled and disabled"),
        ({"deletionProtection": False}, "No changes needed"),
        ({"accessConfig": {"authenticationMode": "API"}}, "one step at a time"),
        ({"resourcesVpcConfig": {"endpointPublicAccess": False}}, "both be false"),
        ({"resourcesVpcConfig": {"subnetIds": [site.subnets[1], third]}}, "must keep"),
        ({"computeConfig": {"enabled": True}}, "computeConfig"),
    ]:
        with refused("InvalidParameterException", cause):
            site.eks.update_cluster_config(name="demo", **changes)
    for changes, cause in [
        ({"issuerUrl": "http://id.test"}, "https"),
        ({"clientId": "a b"}, "no spaces"),
        ({"requiredClaims": {"a=b": "c"}}, "'='"),
        ({"groupsPrefix": "system:"}, "system:"),
    ]:
        with refused("InvalidParameterException", cause):
            site.eks.associate_identity_provider_config(clusterName="demo", oidc=OIDC | changes)
    assert site.cloud.records() == before


def test_an_update_lasts_while_the_api_server_is_down_and_then_fails_with_the_cause(site):
    site.active_cluster()
    site.kube().outage = "connection refused"
    id = site.eks.update_cluster_config(name="demo", logging=AUDIT)["update"]["id"]
    assert site.cluster()["status"] == "UPDATING"
    with refused("ResourceInUseException", "UPDATING"):
        site.eks.update_cluster_config(name="demo", deletionProtection=True)
    site.pass_deadlines(Update)
    site.cluster_when("ACTIVE")
    ended = site.eks.describe_update(name="demo", updateId=id)["update"]
    assert ended["status"] == "Failed"
    assert "not ready" in ended["errors"][0]["errorMessage"]


def test_an_update_leaves_no_issue_from_its_own_restart(site, monkeypatch):
    monkeypatch.setattr(clusters, "AILING_POLL_SECONDS", 0.5)
    site.active_cluster()
    site.kube().outage = "connection refused"
    site.eks.update_cluster_config(name="demo", logging=AUDIT)
    site.until(lambda: site.cluster()["health"]["issues"])
    site.kube().outage = None
    assert site.cluster_when("ACTIVE")["health"]["issues"] == []


def test_a_cluster_takes_only_a_key_that_its_creator_may_use(site):
    kms = site.cloud.client("kms")
    key = kms.create_key()["KeyMetadata"]["Arn"]
    config = [{"resources": ["secrets"], "provider": {"keyArn": key}}]
    no_kms = site.new_role("maker", statements=[{"Action": ["eks:*", "iam:*"], "Resource": "*"}])
    with refused("AccessDeniedException", "kms:DescribeKey"):
        client = site.cloud.client("eks", credentials=site.assume(no_kms))
        site.create_cluster(client=client, encryptionConfig=config)
    assert site.create_cluster(encryptionConfig=config)["encryptionConfig"] == config
    kms.disable_key(KeyId=key)
    with refused("InvalidParameterException", "disabled"):
        site.create_cluster("other", encryptionConfig=config)


def test_while_its_key_is_disabled_a_cluster_takes_only_updates_that_need_no_restart(site):
    kms = site.cloud.client("kms")
    key = kms.create_key()["KeyMetadata"]["Arn"]
    site.active_cluster(encryptionConfig=[{"provider": {"keyArn": key}}], deletionProtection=True)
    kms.disable_key(KeyId=key)
    with refused("InvalidRequestException", "disabled"):
        site.eks.update_cluster_config(name="demo", logging=AUDIT)
    with refused("InvalidRequestException", "disabled"):
        site.eks.associate_identity_provider_config(clusterName="demo", oidc=OIDC)
    assert providers(site) == []
    assert update(site, deletionProtection=False)[1]["deletionProtection"] is False
    kms.enable_key(KeyId=key)
    assert update(site, logging=AUDIT)[0] == "LoggingUpdate"


def test_a_provider_is_listed_for_as_long_as_the_api_server_may_have_it(site):
    site.active_cluster()
    site.eks.associate_identity_provider_config(clusterName="demo", oidc=OIDC)
    site.cluster_when("ACTIVE")
    site.change(MemberStatus, running=False, problem="No restart.")
    named = {"type": "oidc", "name": "site"}
    site.eks.disassociate_identity_provider_config(clusterName="demo", identityProviderConfig=named)
    site.pass_deadlines(Update)
    site.cluster_when("ACTIVE")
    assert providers(site) == [named]
    site.change(MemberStatus, running=True, problem=None)
    site.until(lambda: not providers(site))


def test_a_setting_that_iam_denies_at_creation_is_denied_in_an_update(site):
    site.active_cluster(network={"endpointPublicAccess": False, "endpointPrivateAccess": True})
    public = {"Bool": {"eks:endpointPublicAccess": "true"}}
    everything = {"Action": "eks:*", "Resource": "*"}
    statements = [everything, everything | {"Effect": "Deny", "Condition": public}]
    role = site.new_role("careful", statements=statements)
    eks = site.cloud.client("eks", credentials=site.assume(role))
    with refused("AccessDeniedException", "eks:UpdateClusterConfig"):
        eks.update_cluster_config(name="demo", resourcesVpcConfig={"endpointPublicAccess": True})
    assert eks.update_cluster_config(name="demo", logging=AUDIT)["update"]["status"] == "InProgress"


def test_an_update_holds_up_neither_a_node_group_nor_a_deletion(site):
    before = site.lasting_keys()
    site.active_cluster()
    site.kube().outage = "connection refused"
    site.eks.update_cluster_config(name="demo", logging=AUDIT)
    site.create_group(size=1)
    site.kube().outage = None
    site.group_when("ACTIVE")
    site.delete_group()
    site.cluster_when("ACTIVE")
    site.kube().outage = "connection refused"
    site.eks.associate_identity_provider_config(clusterName="demo", oidc=OIDC)
    site.delete_cluster()
    site.until(lambda: site.lasting_keys() == before)


def test_a_key_can_be_associated_again_only_after_a_failure_and_keeps_its_data_key(site):
    site.active_cluster()
    key = site.cloud.client("kms").create_key()["KeyMetadata"]["Arn"]
    asked = {"clusterName": "demo", "encryptionConfig": [{"provider": {"keyArn": key}}]}
    site.kube().outage = "connection refused"
    site.eks.associate_encryption_config(**asked)
    first = site.record(Cluster).encryption
    site.pass_deadlines(Update)
    site.cluster_when("ACTIVE")
    site.kube().outage = None
    site.eks.associate_encryption_config(**asked)
    site.cluster_when("ACTIVE")
    assert site.record(Cluster).encryption == first
    with refused("InvalidParameterException", "already encrypted"):
        site.eks.associate_encryption_config(**asked)
