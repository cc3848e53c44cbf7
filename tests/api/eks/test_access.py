"""Access entries and policies through the API, and what `aws-auth` is read to say."""

import json

import pytest
import yaml

from marram.cloud.eks.access_config_map import AuthMap, read_mappings, with_node_roles
from marram.cloud.eks.access_policies import ACCESS_POLICIES, POLICY_PREFIX, Action
from marram.cloud.eks.records import Cluster, authenticator_blob
from tests.api.eks.test_logins import allowed, operator_token, review, role_token
from tests.support.cloud import refused

VIEW, EDIT = POLICY_PREFIX + "AmazonEKSViewPolicy", POLICY_PREFIX + "AmazonEKSEditPolicy"
ROLES = "arn:aws:iam::123456789012:role/"
OPERATOR = "arn:aws:iam::123456789012:user/marram"
WHOLE = {"type": "cluster"}


@pytest.fixture
def dev(site):
    site.create_cluster(accessConfig={"authenticationMode": "API_AND_CONFIG_MAP"})
    return {"clusterName": "demo", "principalArn": site.new_role("dev")}


def test_an_entry_from_creation_to_deletion(site, dev):
    eks = site.eks
    made = eks.create_access_entry(**dev, tags={"a": "b"}, clientRequestToken="t")["accessEntry"]
    assert made["username"] == "arn:aws:sts::123456789012:assumed-role/dev/{{SessionName}}"
    assert ":access-entry/demo/role/123456789012/dev/" in made["accessEntryArn"]
    assert (made["type"], made["kubernetesGroups"]) == ("STANDARD", [])
    again = eks.create_access_entry(**dev, tags={"a": "b"}, clientRequestToken="t")
    assert again["accessEntry"] == made == eks.describe_access_entry(**dev)["accessEntry"]
    with refused("ResourceInUseException", "already in use"):
        eks.create_access_entry(**dev)
    assert eks.list_tags_for_resource(resourceArn=made["accessEntryArn"])["tags"] == {"a": "b"}

    eks.update_access_entry(**dev, username="dev:{{SessionNameRaw}}", kubernetesGroups=["devs"])
    user = review(site, role_token(site, "dev", "a@b"))["user"]
    assert (user["username"], user["groups"], allowed(site, user)) == ("dev:a@b", ["devs"], False)
    for namespace, expected in ("prod", False), ("dev-*", True):
        scope = {"type": "namespace", "namespaces": [namespace]}
        eks.associate_access_policy(**dev, policyArn=EDIT, accessScope=scope)
        (listed,) = eks.list_associated_access_policies(**dev)["associatedAccessPolicies"]
        assert (listed["accessScope"], allowed(site, user)) == (scope, expected)
    editors = eks.list_access_entries(clusterName="demo", associatedPolicyArn=EDIT)
    assert editors["accessEntries"] == [ROLES + "dev"]
    eks.disassociate_access_policy(**dev, policyArn=EDIT)
    assert not allowed(site, user)

    eks.delete_access_entry(**dev)
    assert eks.list_access_entries(clusterName="demo")["accessEntries"] == [OPERATOR]
    assert not review(site, role_token(site, "dev"))["authenticated"]
    with refused("ResourceNotFoundException", "role/dev"):
        eks.describe_access_entry(**dev)


def test_bad_entries_and_associations_are_refused(site, dev):
    eks, invalid = site.eks, "InvalidParameterException"
    for change, cause in [
        ({"principalArn": ROLES + "absent"}, "invalid principal"),
        ({"principalArn": "nonsense"}, "invalid principal"),
        ({"username": "eks:me"}, "cannot start with"),
        ({"username": "sys{{SessionName}}"}, "colon"),
        ({"kubernetesGroups": ["system:masters"]}, "system:masters"),
        ({"type": "FARGATE_LINUX"}, "FARGATE_LINUX"),
        ({"type": "EC2_LINUX", "kubernetesGroups": ["a"]}, "takes no username"),
    ]:
        with refused(invalid, cause):
            eks.create_access_entry(**dev | change)
    eks.create_access_entry(**dev, type="EC2_LINUX")
    with refused(invalid, "Only a STANDARD entry"):
        eks.associate_access_policy(**dev, policyArn=VIEW, accessScope=WHOLE)
    me = dev | {"principalArn": OPERATOR}
    for scope in {"type": "namespace"}, WHOLE | {"namespaces": ["a"]}:
        with refused(invalid, "accessScope"):
            eks.associate_access_policy(**me, policyArn=VIEW, accessScope=scope)
    with refused("ResourceNotFoundException", "Viewer"):
        eks.associate_access_policy(**me, policyArn=POLICY_PREFIX + "Viewer", accessScope=WHOLE)
    with refused("ResourceNotFoundException", "not associated"):
        eks.disassociate_access_policy(**me, policyArn=VIEW)
    site.change(Cluster, authentication_mode="CONFIG_MAP")
    with refused("InvalidRequestException", "authentication mode"):
        eks.list_access_entries(clusterName="demo")


def test_iam_can_limit_which_policy_is_given(site, dev):
    only_view = {"StringEquals": {"eks:policyArn": VIEW}}
    entries = "arn:aws:eks:*:*:access-entry/demo/role/*"
    statement = {"Action": "eks:AssociateAccessPolicy", "Resource": entries, "Condition": only_view}
    keys = site.assume(site.new_role("granter", statements=[statement]))
    granter = site.cloud.client("eks", credentials=keys)
    site.eks.create_access_entry(**dev)
    granter.associate_access_policy(**dev, policyArn=VIEW, accessScope=WHOLE)
    with refused("AccessDeniedException", "AssociateAccessPolicy"):
        granter.associate_access_policy(**dev, policyArn=EDIT, accessScope=WHOLE)
    listed = site.eks.list_access_policies()["accessPolicies"]
    assert {each["arn"] for each in listed} == set(ACCESS_POLICIES)


@pytest.mark.parametrize(
    ("action", "policies"),
    [
        (Action("get", "", "pods", "log"), "View Edit Admin AdminView"),
        (Action("list", "", "secrets"), "Edit Admin AdminView"),
        (Action("patch", "apps", "deployments", "scale"), "Edit Admin"),
        (Action("get", "", "pods", "exec"), "Edit Admin"),
        (Action("create", "rbac.authorization.k8s.io", "rolebindings"), "Admin"),
        (Action("list", "", "nodes"), "AdminView"),
        (Action("get", "example.com", "pods"), "AdminView"),
        (Action("get", "", "nodes", "proxy"), ""),
        (Action("delete", "", "namespaces"), ""),
        (Action("impersonate", "", "users"), ""),
        (Action("get"), ""),
    ],
)
def test_what_each_policy_allows(action, policies):
    expected = {f"{POLICY_PREFIX}AmazonEKS{n}Policy" for n in [*policies.split(), "ClusterAdmin"]}
    assert {arn for arn, allows in ACCESS_POLICIES.items() if allows(action)} == expected


def test_a_role_whose_path_has_a_colon_logs_in_either_way(site, dev):
    trust = json.dumps(site.iam.get_role(RoleName="dev")["Role"]["AssumeRolePolicyDocument"])
    role = site.iam.create_role(RoleName="ops", Path="/team:a/", AssumeRolePolicyDocument=trust)
    site.stop_controllers()
    mappings = read_mappings({"mapRoles": f"- {{rolearn: '{ROLES}ops', username: mapped}}"})
    seen = AuthMap(id=site.record(Cluster).id, mappings=mappings)
    site.cloud.transact(lambda tx: tx.put(seen))
    assert review(site, role_token(site, "ops"))["user"]["username"] == "mapped"
    made = site.eks.create_access_entry(clusterName="demo", principalArn=role["Role"]["Arn"])
    assert ":access-entry/demo/role/123456789012/ops/" in made["accessEntry"]["accessEntryArn"]
    user = review(site, role_token(site, "ops"))["user"]
    assert user["username"] == "arn:aws:sts::123456789012:assumed-role/ops/me"


def test_aws_auth_is_read_after_entries_and_not_in_api_mode(site, dev):
    site.stop_controllers()
    site.new_role("other")
    mappings = read_mappings(
        {
            "mapRoles": f"- {{rolearn: '{ROLES}DEV', username: 'u{{{{AccountID}}}}', groups: [g]}}",
            "mapUsers": f"- {{userarn: '{OPERATOR}', username: demoted}}",
            "mapAccounts": "- 123456789012",
        }
    )
    seen = AuthMap(id=site.record(Cluster).id, mappings=mappings)
    site.cloud.transact(lambda tx: tx.put(seen))
    user = review(site, role_token(site, "dev"))["user"]
    assert (user["username"], user["groups"]) == ("u123456789012", ["g"])
    assert review(site, role_token(site, "other"))["user"]["username"] == ROLES + "other"
    assert review(site, operator_token(site))["user"]["username"] == OPERATOR
    site.change(Cluster, authentication_mode="API")
    assert not review(site, role_token(site, "dev"))["authenticated"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- rolearn: [", "not valid YAML"),
        ("rolearn: x", "not a list"),
        ("- &a [x]\n- *a", "alias"),
        ("- " * 5000, "not valid YAML"),
        ("#" * 300_000, "characters"),
        (f"- rolearn: {ROLES}path/dev", "no path"),
        (f"- {{rolearn: '{ROLES}dev', groups: one}}", "Item 1 of mapRoles"),
        ("- word", "Item 1 of mapRoles"),
    ],
    ids=lambda text: text[:16],
)
def test_a_fault_in_aws_auth_is_named_and_spares_the_rest(text, cause):
    mappings = read_mappings({"mapRoles": text, "mapUsers": f"- userarn: {OPERATOR}"})
    (problem,) = mappings.problems
    assert cause in problem
    assert list(mappings.subjects) == [OPERATOR]


def test_node_roles_come_and_go_beside_the_users_rows():
    own = f"- rolearn: {ROLES}dev\n  username: dev\n"
    both = with_node_roles(own, [ROLES + "node"], [])
    assert yaml.safe_load(both)[1]["groups"] == ["system:bootstrappers", "system:nodes"]
    assert with_node_roles(both, [ROLES + "node"], []) == both
    assert with_node_roles(both, [], [ROLES + "node", ROLES + "dev"]) == own


def test_logins_are_logged_while_that_log_is_on(site, dev):
    site.stop_controllers()
    review(site, operator_token(site))
    site.change(Cluster, log_types=("authenticator",))
    review(site, operator_token(site))
    review(site, role_token(site, "dev"))
    log = site.cloud.blobs.tail(authenticator_blob(site.record(Cluster).id), 10_000)
    granted, denied = log.decode().splitlines()
    assert f'msg="access granted" arn="{OPERATOR}"' in granted
    assert f'msg="access denied" error="{ROLES}dev has no access entry' in denied
