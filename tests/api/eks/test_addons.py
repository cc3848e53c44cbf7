import asyncio
import json
from types import SimpleNamespace

import pytest

from marram.cloud.ec2.records import Instance
from marram.cloud.eks.addon_pod_addresses import assign_node_addresses
from marram.cloud.eks.addons import Addon, Settings
from marram.cloud.eks.records import Cluster
from marram.cloud.record import now
from marram.controllers import addons as controller
from marram.controllers.addon_apply import Refusal, lasting_paths
from marram.controllers.addon_health import observe
from marram.controllers.addon_objects import bind_identity
from marram.kube.objects import manifest
from tests.support.addons import Addons
from tests.support.cloud import refused

COREDNS = "/apis/apps/v1/namespaces/kube-system/deployments/coredns"
ACCOUNT = "/api/v1/namespaces/kube-system/serviceaccounts/coredns"
BOMB = "a: &a [x,x,x,x,x,x,x,x]\n" + "".join(
    f"{new}: &{new} [{','.join(['*' + old] * 8)}]\n"
    for old, new in zip("abcdefg", "bcdefgh", strict=True)
)


@pytest.fixture
def addons(site, monkeypatch):
    for name in ("ROLLOUT_POLL_SECONDS", "RETRY_SECONDS", "HEALTHY_POLL_SECONDS"):
        monkeypatch.setattr(controller, name, 0.03)
    return Addons(site.eks, "demo", site.until)


def test_every_offer_installs_with_no_node_and_leaves_nothing(site, addons):
    site.active_cluster(version="1.33", bootstrapSelfManagedAddons=False)
    before, objects = site.lasting_keys(), dict(site.kube().objects)
    offered = site.eks.describe_addon_versions(kubernetesVersion="1.33")["addons"]
    assert len(offered) == 9
    for offer in offered:
        version = offer["addonVersions"][0]
        assert [each["defaultVersion"] for each in version["compatibilities"]] == [True]
        addon = addons.add(offer["addonName"], addonVersion=version["addonVersion"])
        assert addon["addonVersion"] == version["addonVersion"]
    (issue,) = addons.describe()["addon"]["health"]["issues"]
    assert issue["message"].endswith("0 of 2 pods available. The cluster has no nodes.")
    for name in addons.names():
        assert addons.delete(name)["addon"]["status"] == "DELETING"
    site.until(lambda: site.lasting_keys() == before)
    left = site.kube().objects
    assert sorted(left.keys() - objects.keys()) == sorted(lasting_paths(left))
    assert objects.items() <= left.items()


def test_settings_are_echoed_and_applied_and_a_refused_change_is_taken_back(site, addons):
    site.active_cluster()
    assert addons.names() == []
    text = "replicaCount: 3\nnodeSelector: {pool: system}\n"
    addon = addons.add(addonVersion="v1.11.4-eksbuild.2", configurationValues=text, tags={"a": "b"})
    assert (addon["addonVersion"], addon["configurationValues"]) == ("v1.11.4-eksbuild.2", text)
    assert site.eks.list_tags_for_resource(resourceArn=addon["addonArn"])["tags"] == {"a": "b"}
    spec = site.kube().objects[COREDNS]["spec"]
    assert (spec["replicas"], spec["template"]["spec"]["nodeSelector"]) == (3, {"pool": "system"})
    with refused("ResourceInUseException", "already exists"):
        addons.create()

    site.kube().refusal = "no such quantity"
    site.kube().applied.clear()
    update = addons.change(configurationValues='{"corefile": "changed"}')
    assert (update["status"], site.kube().applied) == ("Failed", [])
    assert "no such quantity" in update["errors"][0]["errorMessage"]
    assert addons.when("UPDATE_FAILED")["configurationValues"] == text

    site.kube().refusal = None
    assert addons.change(configurationValues="")["status"] == "Successful"
    assert addons.when("ACTIVE")["addonVersion"] == "v1.11.4-eksbuild.2"
    assert site.kube().objects[COREDNS]["spec"]["replicas"] == 2

    addons.delete(preserve=True)
    assert addons.names() == []
    assert addons.add()["addonArn"] != addon["addonArn"]


def test_bad_requests_name_their_cause_and_change_nothing(site, addons):
    site.active_cluster()
    before = site.cloud.records()
    identity = {"serviceAccount": "other", "roleArn": site.node_role}
    for request, cause in [
        ({"name": "adot"}, "marram addon register"),
        ({"addonVersion": "v9.9.9"}, "Its versions: v1.8.4-marram.1"),
        ({"namespaceConfig": {"namespace": "dns"}}, "namespaceConfig"),
        ({"serviceAccountRoleArn": site.node_role + "x"}, "does not exist"),
        ({"podIdentityAssociations": [identity]}, "is coredns, not 'other'"),
        ({"name": "vpc-cni", "configurationValues": "env: {WARM_IP_TARGET: '5'}"}, "WARM_IP_"),
        *(
            ({"configurationValues": text}, cause)
            for text, cause in [
                ('{"replicaCount": "2"}', "$.replicaCount"),
                ("replicas: 2", "'replicas' was unexpected"),
                ("[1]", "one JSON or YAML object"),
                ("a: [", "not JSON or YAML"),
                ("a: !!bool x", "not JSON or YAML"),
                ("a: !!timestamp [x]", "not JSON or YAML"),
                ("a: .nan", "not JSON or YAML"),
                ('{"corefile": "\\ud800"}', "not JSON or YAML"),
                ("a: &a [*a]", "alias"),
                ("a: &a x\nb: &a [*a]", "not JSON or YAML"),
                ("[" * 60_000, "nest"),
                ("[" * 99 + "]" * 99, "nested more than 64"),
                (BOMB, "more than 10000 values"),
                ("#" * 70_000, "characters"),
            ]
        ),
    ]:
        with refused("InvalidParameterException", cause):
            addons.create(**request)
    with refused("ResourceNotFoundException"):
        addons.describe()
    assert site.cloud.records() == before


def test_status_follows_the_pods_and_a_lost_workload_comes_back(site, addons):
    site.active_cluster()
    site.active_group(size=1)
    kube = site.kube()
    kube.pods_run = False
    addons.create()
    site.until(lambda: addons.when("CREATING")["health"]["issues"])
    site.change(Addon, modified=now().replace(year=2020))
    assert addons.when("DEGRADED")["health"]["issues"][0]["code"] == "InsufficientNumberOfReplicas"
    kube.pods_run = True
    kube.applied.clear()
    assert (addons.when("ACTIVE")["health"]["issues"], kube.applied) == ([], [])
    del kube.objects[COREDNS]
    site.until(lambda: COREDNS in kube.objects)


def test_a_container_that_keeps_failing_is_quoted():
    template = {"metadata": {"labels": {"app": "a"}}}
    live = manifest("apps/v1", "Deployment", "a", "b", spec={"replicas": 1, "template": template})
    live["metadata"]["generation"], live["status"] = 1, {"observedGeneration": 1}
    end = {"terminated": {"exitCode": 1, "message": "trace\n" * 300 + "No credentials.\n"}}
    back_off = {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 10s"}}

    def cause(**container):
        status = {"containerStatuses": [{"name": "main"} | container]}
        pods = {"items": [{"metadata": {"name": "a-1"}, "status": status}]}
        client = SimpleNamespace(get=lambda path: asyncio.sleep(0, live if path == "/" else pods))
        (issue,) = asyncio.run(observe(client, {"/": live}, None)).issues
        return issue.message

    assert cause(state=back_off, lastState=end).endswith("trace No credentials.")
    assert "Pod a-1: main failed: " in cause(state=end)
    assert cause(state=back_off).endswith("back-off 10s")
    assert "failed" not in cause(state={"running": {}}, lastState=end, ready=True)


def role_for_pods(site):
    trust = {
        "Effect": "Allow",
        "Principal": {"Service": "pods.eks.amazonaws.com"},
        "Action": ["sts:AssumeRole", "sts:TagSession"],
    }
    policy = json.dumps({"Version": "2012-10-17", "Statement": [trust]})
    return site.iam.create_role(RoleName="pods", AssumeRolePolicyDocument=policy)["Role"]["Arn"]


def test_a_controller_is_on_the_hosts_network_only_while_it_has_no_role(site, addons):
    site.active_cluster()
    role, objects = role_for_pods(site), site.kube().objects

    def on_host(name):
        pod = objects[COREDNS.replace("coredns", name)]["spec"]["template"]["spec"]
        return pod.get("hostNetwork", False)

    balancer, ebs = "aws-load-balancer-controller", "ebs-csi-controller"
    addons.add(balancer)
    addons.add("aws-ebs-csi-driver")
    assert [on_host(name) for name in (balancer, ebs, "coredns")] == [True, True, False]
    addons.change(balancer, serviceAccountRoleArn=role)
    assert not on_host(balancer)
    site.eks.create_pod_identity_association(
        clusterName="demo", namespace="kube-system", serviceAccount=f"{ebs}-sa", roleArn=role
    )
    site.until(lambda: not on_host(ebs))


def test_kubernetes_finds_no_variable_to_expand_in_a_users_tags(site, addons):
    site.active_cluster()
    tags, escaped = {"note": "$(VPC_ID) $$"}, {"note": "$$(VPC_ID) $$$$"}

    def setting(deployment, name):
        pod = site.kube().objects[COREDNS.replace("coredns", deployment)]["spec"]["template"]
        (value,) = (v["value"] for v in pod["spec"]["containers"][0]["env"] if v["name"] == name)
        return json.loads(value)

    balancer, for_ebs = "aws-load-balancer-controller", {"controller": {"extraVolumeTags": tags}}
    addons.add(balancer, configurationValues=json.dumps({"defaultTags": tags}))
    addons.add("aws-ebs-csi-driver", configurationValues=json.dumps(for_ebs))
    assert setting("ebs-csi-controller", "EXTRA_TAGS") == escaped
    assert setting(balancer, "DEFAULTS") == {"defaultTags": escaped}


def test_a_node_plugin_never_gets_the_role_of_an_upstream_charts_controller(cloud):
    fields = {"cluster_id": "c", "name": "aws-ebs-csi-driver", "version": "v1", "managed": True}
    addon = Addon(id="a", settings=Settings(role_arn="arn"), **fields)
    template = {"metadata": {}, "spec": {"serviceAccountName": "renamed"}}
    objects = {name: manifest("v1", "ServiceAccount", name) for name in ("renamed", "node")}
    objects["pods"] = manifest("apps/v1", "Deployment", "pods", spec={"template": template})
    cloud.read(lambda tx: bind_identity(tx, addon, objects))
    annotated = [name for name, each in objects.items() if "annotations" in each["metadata"]]
    assert annotated == ["renamed"]
    del objects["renamed"]
    with pytest.raises(Refusal, match="makes no ServiceAccount"):
        cloud.read(lambda tx: bind_identity(tx, addon, objects))


def test_roles_reach_the_service_account_and_replace_the_pods(site, addons):
    site.active_cluster()
    role = role_for_pods(site)
    objects = site.kube().objects
    addons.add(serviceAccountRoleArn=role)
    assert objects[ACCOUNT]["metadata"]["annotations"] == {"eks.amazonaws.com/role-arn": role}
    template = objects[COREDNS]["spec"]["template"]

    identity = {"serviceAccount": "coredns", "roleArn": role}
    addons.change(podIdentityAssociations=[identity])
    assert "annotations" not in objects[ACCOUNT]["metadata"]
    assert objects[COREDNS]["spec"]["template"] != template
    addon = addons.when("ACTIVE")
    (listed,) = site.eks.list_pod_identity_associations(clusterName="demo")["associations"]
    assert [listed["associationArn"]] == addon["podIdentityAssociations"]
    assert listed["ownerArn"] == addon["addonArn"]
    addons.change(podIdentityAssociations=[])
    assert site.eks.list_pod_identity_associations(clusterName="demo")["associations"] == []


@pytest.mark.parametrize(
    ("env", "prefixes", "singles"),
    [
        ({}, 2, 0),
        ({"WARM_PREFIX_TARGET": "3"}, 4, 0),
        ({"ENABLE_PREFIX_DELEGATION": "false"}, 0, 15),
    ],
)
def test_vpc_cni_decides_what_a_node_takes_even_once_preserved(
    site, addons, env, prefixes, singles
):
    site.active_cluster()
    addons.add("vpc-cni", configurationValues=json.dumps({"env": env}))
    addons.delete("vpc-cni", preserve=True)
    site.active_group(size=1)
    interface = site.cloud.transact(
        lambda tx: assign_node_addresses(tx, tx.find(Cluster), tx.find(Instance))
    )
    assert (len(interface.prefixes), len(interface.secondary_addresses)) == (prefixes, singles)
