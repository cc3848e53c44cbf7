import pytest
import yaml

from marram.cloud.eks.addons import Addon
from marram.controllers import version_changes
from marram.web.console import jobs
from tests.support.cloud import FullCache
from tests.support.console import words
from tests.support.fake_etcd import run_etcd
from tests.support.iam import allow, deny, new_user, policy
from tests.support.installation import until

NEW = "clusters/-/new"
FORM = {"name": "demo", "version": "1.33", "nodes": "2", "type": "t3.small"}


def shows(visitor, path, text):
    until(lambda: text in words(visitor.get(path)))


def await_idle(visitor):
    until(lambda: "ing demo" not in visitor.read("clusters"))


def made(site):
    """Whatever a creation leaves outside EKS."""
    vpcs = site.ec2.describe_vpcs(Filters=[{"Name": "tag-key", "Values": ["marram:cluster"]}])
    roles = [each for each in site.iam.list_roles()["Roles"] if "marram-demo" in each["RoleName"]]
    return vpcs["Vpcs"] + roles


def test_a_cluster_is_made_whole_and_deleted_whole(site, operator):
    answer = operator.post(NEW, **FORM | {"name": " demo ", "addon:metrics-server": "on"})
    assert answer.headers["location"] == "/us-east-1/clusters/demo"
    assert operator.get("clusters/demo").status_code == 200
    await_idle(operator)
    group = site.group("default")
    assert (site.cluster()["version"], group["instanceTypes"]) == ("1.33", ["t3.small"])
    assert (len(site.instances()), len(made(site))) == (2, 3)
    assert site.eks.list_addons(clusterName="demo")["addons"] == ["metrics-server"]

    assert "type its name" in words(operator.post("clusters/demo/delete", name="dem"))
    assert "already a cluster demo" in words(operator.post(NEW, **FORM | {"nodes": "0"}))
    assert site.group("default")["scalingConfig"]["desiredSize"] == 2
    operator.post("clusters/demo/delete", name="demo")
    await_idle(operator)
    assert (site.eks.list_clusters()["clusters"], made(site)) == ([], [])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"name": "a b"}, "cannot be a cluster's name"),
        ({"nodes": "-1"}, "from 0 to 450"),
        ({"nodes": "²"}, "from 0 to 450"),
        ({"nodes": "451"}, "from 0 to 450"),
        ({"version": "1.9"}, "sudo marram setup"),
        ({"type": "z9.huge"}, "z9.huge"),
        ({"addon:nothing": "on"}, "no add-on 'nothing'"),
    ],
)
def test_a_bad_form_is_shown_again_and_makes_nothing(site, operator, change, cause):
    answer = operator.post(NEW, **FORM | change)
    assert (answer.status_code, made(site)) == (400, [])
    assert cause in words(answer)
    assert f'value="{(FORM | change)["name"]}"' in answer.text


def test_a_creation_that_iam_stops_says_why_and_goes_on_when_allowed(site, console, operator):
    user = new_user(site.iam, allow(), deny("eks:CreateCluster"))
    visitor = console.visitor(user)
    visitor.post(NEW, **FORM)
    shows(visitor, "clusters/demo", "Creating demo failed. CreateCluster: ")
    assert "demo" not in operator.read("clusters")
    assert operator.post("clusters/demo", do="retry").status_code == 404
    visitor.post("clusters/demo", do="undo")
    await_idle(visitor)
    assert made(site) == []

    visitor.post(NEW, **FORM)
    shows(visitor, "clusters", "Try again")
    site.iam.put_user_policy(
        UserName=user["UserName"], PolicyName="own", PolicyDocument=policy(allow())
    )
    visitor.post("clusters/demo", do="retry")
    await_idle(visitor)
    assert site.group("default")["status"] == "ACTIVE"


def test_a_deletion_ends_a_creation_that_is_under_way(site, operator):
    site.host.nodes_join = False
    operator.post(NEW, **FORM)
    shows(operator, "clusters", "Starting 2 nodes")
    operator.post("clusters/demo/delete", name="demo")
    await_idle(operator)
    assert (site.eks.list_clusters()["clusters"], made(site)) == ([], [])


@pytest.mark.parametrize("tags", [{"by": "hand"}, {"marram:cluster": "demo"}])
def test_a_protected_cluster_keeps_its_nodes(site, operator, tags):
    site.active_cluster(deletionProtection=True, tags=tags)
    site.active_group()
    operator.post("clusters/demo/delete", name="demo")
    shows(operator, "clusters/demo", "failed. Cluster demo has deletion protection.")
    assert site.group()["status"] == "ACTIVE"
    operator.post("clusters/demo", do="dismiss")
    assert "failed" not in operator.read("clusters/demo")


def test_a_cluster_that_was_made_by_hand_is_deleted_with_rights_to_eks_alone(site, console):
    site.active_cluster()
    site.active_group()
    visitor = console.visitor(new_user(site.iam, allow("eks:*")))
    visitor.post("clusters/demo/delete", name="demo")
    await_idle(visitor)
    assert site.eks.list_clusters()["clusters"] == []


def test_only_so_many_creations_are_under_way(site, operator, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_RUNNING", 1)
    site.host.nodes_join = False
    operator.post(NEW, **FORM | {"nodes": "1"})
    assert operator.post(NEW, **FORM | {"name": "more"}).status_code == 429
    site.register(*site.until(site.instances))
    await_idle(operator)


def test_scaling(site, operator):
    site.active_cluster()
    site.active_group()
    sizes = {"minSize": 1, "desiredSize": 3, "maxSize": 3}
    refused = operator.post("clusters/demo/groups", group="workers", **sizes | {"desiredSize": 4})
    assert "InvalidParameterException" in words(refused)
    assert 'name="desiredSize" value="4"' in refused.text
    assert operator.post("clusters/demo/groups", group="workers", **sizes).status_code == 303
    assert site.group()["scalingConfig"] == sizes


def test_an_upgrade_leads_from_the_control_plane_to_groups_and_add_ons(
    site, operator, tmp_path, monkeypatch
):
    monkeypatch.setattr(version_changes, "POLL_SECONDS", 0.01)
    run_etcd(site.cloud, tmp_path)
    site.active_cluster(version="1.33")
    site.active_group(size=1)
    site.eks.create_addon(clusterName="demo", addonName="kube-proxy")
    path = "clusters/demo/upgrade"
    with monkeypatch.context() as patch:
        patch.setattr(FullCache, "minors", lambda _: ["1.33"])
        assert "sudo marram setup --kubernetes 1.34" in operator.read(path)
    assert "Kubelet version skew Passing" in operator.read(path)
    operator.post(path, version="1.34")
    shows(operator, path, "Move workers to 1.34")
    assert "It has the newest version" in operator.read(path)
    assert "Move to v1.34.3-marram.1" in operator.read(path)
    site.cluster_when("ACTIVE")
    operator.post(path, version="1.34", group="workers")
    operator.post(path, version="v1.34.3-marram.1", addon="kube-proxy")
    assert site.group_when("ACTIVE")["version"] == "1.34"
    assert site.record(Addon, name="kube-proxy").version == "v1.34.3-marram.1"
    assert "Move" not in operator.read(path)


def test_stopping_and_starting(site, operator):
    site.active_cluster()
    operator.post("clusters/demo/stop")
    shows(operator, "clusters/demo", "demo Stopped Start")
    assert "since it is stopped" in operator.read("clusters/demo/nodes")
    operator.post("clusters/demo", do="start")
    shows(operator, "clusters/demo", "demo Active")
    assert site.cluster()["health"]["issues"] == []


@pytest.mark.parametrize(
    ("path", "fields", "action"),
    [
        ("/groups", {"group": "a", "minSize": 0, "desiredSize": 1, "maxSize": 1}, "eks:UpdateNode"),
        ("/upgrade", {"version": "1.34"}, "eks:UpdateClusterVersion"),
        ("/stop", {}, "marram:StopCluster"),
        ("", {"do": "start"}, "marram:StartCluster"),
    ],
)
def test_a_form_needs_its_token_and_its_permission(site, console, operator, path, fields, action):
    site.active_cluster(version="1.33")
    path = f"/us-east-1/clusters/demo{path}"
    assert "This form is out of date" in words(operator.http.post(path, data=fields))
    reader = console.visitor(new_user(site.iam, allow(["eks:Describe*", "eks:List*"])))
    answer = reader.post(path, **fields)
    assert answer.status_code == 403
    assert f"not authorized to perform: {action}" in words(answer)
    assert (site.cluster()["status"], site.cluster()["health"]["issues"]) == ("ACTIVE", [])


def test_a_kubeconfig_has_the_endpoint_and_no_secret(site, operator):
    cluster = site.active_cluster()
    answer = operator.get("clusters/demo/kubeconfig")
    assert answer.headers["content-disposition"] == 'attachment; filename="demo.kubeconfig"'
    config = yaml.safe_load(answer.text)
    assert config["clusters"][0]["cluster"] == {
        "server": cluster["endpoint"],
        "certificate-authority-data": cluster["certificateAuthority"]["data"],
    }
    assert list(config["users"][0]["user"]) == ["exec"]
    assert site.cloud.credentials.access_key_id not in answer.text


def test_a_name_that_is_taken_in_another_region_is_refused(site, operator):
    site.active_cluster()
    answer = operator.post(f"/eu-west-1/{NEW}", **FORM)
    assert "There is a cluster demo in us-east-1." in words(answer)
    assert made(site) == []
