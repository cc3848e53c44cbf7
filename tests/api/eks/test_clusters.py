import base64
from datetime import timedelta

from marram.cloud.eks.addons import Addon, AddonStatus
from marram.cloud.eks.nodegroups import Nodegroup
from marram.cloud.eks.records import (
    Cluster,
    ClusterStatus,
    Member,
    MemberStatus,
    member_console_blob,
)
from marram.cloud.installation import Host
from marram.cloud.record import now
from tests.support.cloud import refused
from tests.support.stand_ins import FakeKube

EARLY = {"marram:launch": "with-cluster"}


def failing_kube(**faults):
    def make():
        kube = FakeKube()
        vars(kube).update(faults)
        return kube

    return make


def new_group(site, name):
    made = site.ec2.create_security_group(GroupName=name, Description=name, VpcId=site.vpc)
    return made["GroupId"]


def test_a_cluster_describes_what_was_asked_and_the_defaults(site):
    extra = new_group(site, "extra")
    created = site.create_cluster(network={"securityGroupIds": [extra]}, tags={"team": "a"})
    cluster = site.cluster_when("ACTIVE")

    assert created == cluster | {"status": "CREATING"}
    network = cluster["resourcesVpcConfig"]
    own_group = network.pop("clusterSecurityGroupId")
    assert network == {
        "vpcId": site.vpc,
        "subnetIds": site.subnets,
        "securityGroupIds": [extra],
        "endpointPublicAccess": True,
        "endpointPrivateAccess": False,
        "publicAccessCidrs": ["0.0.0.0/0"],
    }
    assert cluster["arn"] == "arn:aws:eks:us-east-1:123456789012:cluster/demo"
    assert cluster["endpoint"].endswith(".us-east-1.eks.test.marram.internal")
    assert b"BEGIN CERTIFICATE" in base64.b64decode(cluster["certificateAuthority"]["data"])
    assert cluster["kubernetesNetworkConfig"]["serviceIpv4Cidr"] == "172.20.0.0/16"
    assert cluster["kubernetesNetworkConfig"]["ipFamily"] == "ipv4"
    assert cluster["accessConfig"]["authenticationMode"] == "CONFIG_MAP"
    assert cluster["upgradePolicy"] == {"supportType": "EXTENDED"}
    assert cluster["logging"]["clusterLogging"][0]["enabled"] is False
    assert (cluster["version"], cluster["platformVersion"]) == ("1.34", "eks.1")
    assert cluster["tags"] == {"team": "a"}

    (group,) = site.ec2.describe_security_groups(GroupIds=[own_group])["SecurityGroups"]
    assert {"Key": "kubernetes.io/cluster/demo", "Value": "owned"} in group["Tags"]
    assert group["IpPermissions"][0]["UserIdGroupPairs"][0]["GroupId"] == own_group
    (interface,) = site.ec2.describe_network_interfaces()["NetworkInterfaces"]
    assert {each["GroupId"] for each in interface["Groups"]} == {own_group, extra}


def test_settings_take_effect(site):
    site.active_cluster(
        version="1.32",
        network={"endpointPublicAccess": False, "endpointPrivateAccess": True},
        kubernetesNetworkConfig={"serviceIpv4Cidr": "192.168.4.0/24"},
    )
    record = site.record(Cluster)
    assert (record.version, record.public_address, record.private_access) == ("1.32", None, True)
    service = dict(site.kube().applied)["/api/v1/namespaces/kube-system/services/kube-dns"]
    assert service["spec"]["clusterIP"] == "192.168.4.10"


def test_a_bare_cluster_gets_no_addons(site):
    site.active_cluster(bootstrapSelfManagedAddons=False)
    assert {each["kind"] for _, each in site.kube().applied} <= {"MutatingWebhookConfiguration"}


def test_bad_clusters_are_refused_at_once_and_change_nothing(site):
    _, elsewhere = site.new_network("10.1")
    same_zone = site.new_subnet(site.vpc, "10.0.9.0/24", "a")
    first = site.subnets[0]
    before = site.cloud.records()

    def services(cidr):
        return {"kubernetesNetworkConfig": {"serviceIpv4Cidr": cidr}}

    for request, cause in [
        ({"name": "a b"}, "'a b'"),
        ({"roleArn": site.cluster_role + "x"}, "does not exist"),
        ({"roleArn": site.node_role}, "does not allow eks.amazonaws.com"),
        ({"network": {"subnetIds": []}}, "No subnet"),
        ({"network": {"subnetIds": [first, "subnet-0dead"]}}, "subnet-0dead"),
        ({"network": {"subnetIds": [first, elsewhere[1]]}}, "same VPC"),
        ({"network": {"subnetIds": [first, same_zone]}}, "two different AZs"),
        ({"network": {"securityGroupIds": ["sg-0dead"]}}, "sg-0dead"),
        ({"network": {"endpointPublicAccess": False}}, "both be false"),
        ({"network": {"publicAccessCidrs": ["1.2.3.4"]}}, "1.2.3.4"),
        (services("10.0.128.0/20"), "overlaps 10.0.0.0/16"),
        (services("8.8.0.0/16"), "within one of"),
        (services("10.8.0.0/25"), "/12 to /24"),
        (services("nonsense"), "nonsense"),
        ({"version": "1.9"}, "1.32, 1.33, 1.34"),
        ({"tags": {"aws:x": "y"}}, "reserved"),
        ({"accessConfig": {"bootstrapClusterCreatorAdminPermissions": False}}, "CONFIG_MAP"),
        ({"kubernetesNetworkConfig": {"ipFamily": "ipv6"}}, "ipFamily"),
        ({"encryptionConfig": [{"provider": {"keyArn": "alias/none"}}]}, "alias/none"),
    ]:
        with refused("InvalidParameterException", cause, 400):
            site.create_cluster(**request)
    assert site.cloud.records() == before


def test_a_version_that_is_not_cached_gives_the_command(site, monkeypatch):
    monkeypatch.setattr(type(site.cloud.cache), "minors", lambda _: ["1.34"])
    with refused("InvalidParameterException", "sudo marram setup --kubernetes 1.33"):
        site.create_cluster(version="1.33")


def test_a_full_host_refuses_a_cluster(site):
    site.change(Host, memory_mib=100)
    before = site.cloud.records()
    with refused("ResourceLimitExceededException", "No host has room"):
        site.create_cluster()
    assert site.cloud.records() == before


def test_names_are_unique_within_a_region_and_a_retry_is_harmless(site):
    first = site.create_cluster(clientRequestToken="once")
    assert site.create_cluster(clientRequestToken="once") == first
    with refused("ResourceInUseException", "demo", 409):
        site.create_cluster()
    other_region = site.cloud.client("eks", region="eu-west-1")
    assert other_region.list_clusters()["clusters"] == []
    with refused("ResourceNotFoundException", "demo", 404):
        other_region.describe_cluster(name="demo")


def test_long_names_that_differ_at_the_end_are_separate_clusters(site):
    one, other = "c" * 99 + "1", "c" * 99 + "2"
    site.active_cluster(one)
    kept = site.lasting_keys()
    site.active_cluster(other)
    site.delete_cluster(other)
    assert site.lasting_keys() == kept
    assert site.cluster(one)["status"] == "ACTIVE"


def test_a_host_that_keeps_failing_fails_the_cluster(site):
    site.host.member_problem = "runc could not mount the root."
    site.create_cluster()
    site.until(lambda: site.cluster()["health"]["issues"])
    assert site.cluster()["status"] == "CREATING"
    site.change(ClusterStatus, host_failing_since=now() - timedelta(minutes=1))
    (issue,) = site.cluster_when("FAILED")["health"]["issues"]
    assert "runc could not mount the root." in issue["message"]
    site.until(lambda: site.record(Member) is None)
    site.delete_cluster()


def test_a_cluster_that_is_late_fails_with_its_console(site):
    site.kubes.default_factory = failing_kube(outage="connection refused")
    site.create_cluster()
    with refused("InvalidRequestException", "not in ACTIVE status"):
        site.create_group()
    site.cloud.blobs.path(member_console_blob(site.record(Member).id)).write_text(
        "etcd: no space\n"
    )
    site.pass_deadlines(Cluster)
    (issue,) = site.cluster_when("FAILED")["health"]["issues"]
    assert issue["code"] == "ClusterUnreachable"
    assert "etcd: no space" in issue["message"]


def test_a_tagged_group_launches_while_its_cluster_is_creating(site):
    site.kubes.default_factory = failing_kube(outage="connection refused")
    site.create_cluster()
    with refused("InvalidParameterException", "may only be with-cluster, not 'soon'"):
        site.create_group(tags={"marram:launch": "soon"})
    site.create_group(tags=EARLY)
    site.until(lambda: len(site.instances()) == 2)
    assert (site.cluster()["status"], site.group()["status"]) == ("CREATING", "CREATING")
    site.kube().outage = None
    site.group_when("ACTIVE")


def test_a_tagged_group_lets_its_control_plane_start_first(site):
    site.host.member_problem = "runc is slow."
    site.create_cluster()
    site.create_group(tags=EARLY)
    site.until(lambda: site.cluster()["health"]["issues"])
    assert site.instances() == []
    site.host.member_problem = None
    site.change(MemberStatus, running=True, problem=None)
    site.group_when("ACTIVE")


def test_a_tagged_group_fails_in_time_if_its_control_plane_never_starts(site):
    site.host.member_problem = "runc could not mount the root."
    site.create_cluster()
    site.create_group(tags=EARLY)
    site.until(lambda: site.cluster()["health"]["issues"])
    site.pass_deadlines(Cluster)
    site.cluster_when("FAILED")
    site.pass_deadlines(Nodegroup)
    issues = site.group_when("CREATE_FAILED")["health"]["issues"]
    assert "ClusterUnreachable" in [issue["code"] for issue in issues]
    site.delete_group()
    site.delete_cluster()


def test_a_tagged_group_can_be_deleted_before_its_control_plane_starts(site):
    site.host.member_problem = "runc is slow."
    site.create_cluster()
    site.create_group(tags=EARLY)
    site.until(lambda: site.cluster()["health"]["issues"])
    site.delete_group()
    assert (site.cluster()["status"], site.record(Nodegroup)) == ("CREATING", None)


def test_a_failed_cluster_takes_no_tagged_group_and_lets_its_early_one_go(site):
    site.kubes.default_factory = failing_kube(outage="connection refused")
    site.create_cluster()
    site.create_group(tags=EARLY)
    site.until(site.instances)
    site.pass_deadlines(Cluster)
    site.cluster_when("FAILED")
    with refused("InvalidRequestException", "not in ACTIVE status"):
        site.create_group("late", tags=EARLY)
    site.delete_group()
    site.delete_cluster()


def test_a_cluster_is_not_active_without_its_addons(site):
    site.kubes.default_factory = failing_kube(refusal="quota exceeded")
    site.create_cluster()
    site.until(lambda: site.record(AddonStatus, applied=None))
    site.pass_deadlines(Cluster)
    (issue,) = site.cluster_when("FAILED")["health"]["issues"]
    assert "coredns was refused. quota exceeded" in issue["message"]


def test_an_outage_shows_in_health_until_it_ends(site):
    site.active_cluster()
    site.kube().outage = "connection refused"
    (issue,) = site.until(lambda: site.cluster()["health"]["issues"])
    assert "connection refused" in issue["message"]
    assert site.cluster()["status"] == "ACTIVE"
    site.kube().outage = None
    site.until(lambda: not site.cluster()["health"]["issues"])


def test_only_a_changed_addon_is_applied_again_after_a_restart(site):
    site.active_cluster()
    site.stop_controllers()
    kube = site.kube()
    kube.applied.clear()
    site.cloud.transact(lambda tx: tx.update(tx.find(Addon, name="vpc-cni"), version="v2-marram.1"))
    site.start_controllers()
    site.until(lambda: kube.applied)
    assert {each["metadata"]["name"] for _, each in kube.applied} == {"aws-node"}


def test_deleting_a_cluster_leaves_nothing_and_frees_the_vpc(site):
    before = site.lasting_keys()
    site.active_cluster()
    with refused("DependencyViolation"):
        site.ec2.delete_subnet(SubnetId=site.subnets[1])
    site.delete_cluster()
    assert site.lasting_keys() == before
    for subnet in site.subnets:
        site.ec2.delete_subnet(SubnetId=subnet)
    site.ec2.delete_vpc(VpcId=site.vpc)


def test_a_users_rule_holds_up_a_deletion_and_is_named(site):
    own = site.active_cluster()["resourcesVpcConfig"]["clusterSecurityGroupId"]
    users = new_group(site, "database")
    for group, peer in (users, own), (own, users):
        permission = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": peer}]}
        site.ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=[permission])

    assert site.eks.delete_cluster(name="demo")["cluster"]["status"] == "DELETING"
    site.until(lambda: site.record(Member) is None)
    (issue,) = site.cluster()["health"]["issues"]
    assert f"of security group {users}" in issue["message"]
    assert site.eks.list_clusters()["clusters"] == ["demo"]
    assert site.ec2.allocate_address()["PublicIp"] != site.record(Cluster).public_address

    site.ec2.revoke_security_group_ingress(
        GroupId=users, SecurityGroupRuleIds=[issue["resourceIds"][1]]
    )
    site.until(lambda: not site.eks.list_clusters()["clusters"])


def test_versions(site):
    def versions(**request):
        answer = site.eks.describe_cluster_versions(**request)
        return [each["kubernetesPatchVersion"] for each in answer["clusterVersions"]]

    assert versions() == ["1.32.3", "1.33.4", "1.34.3"]
    assert versions(defaultOnly=True) == ["1.34.3"]
    assert versions(clusterVersions=["1.33"], versionStatus="STANDARD_SUPPORT") == ["1.33.4"]
    assert versions(versionStatus="EXTENDED_SUPPORT") == []
    with refused("InvalidParameterException", "1.2"):
        versions(clusterVersions=["1.2"])


def test_a_retry_shows_the_present_state_and_never_a_namesake(site):
    site.active_cluster(clientRequestToken="once")
    assert site.create_cluster(clientRequestToken="once")["status"] == "ACTIVE"
    site.active_group(size=0, clientRequestToken="once")
    assert site.create_group(size=0, clientRequestToken="once")["status"] == "ACTIVE"
    site.delete_group()
    site.delete_cluster()
    site.create_cluster()
    with refused("ResourceNotFoundException", "deleted"):
        site.create_cluster(clientRequestToken="once")


def test_empty_tags_are_no_tags(site):
    cluster = site.active_cluster(tags={})
    assert cluster["tags"] == site.create_group(size=0, tags={}, labels={})["tags"] == {}
