from tests.support.cloud import refused


def client_with(site, name, *statements):
    role = site.new_role(name, statements=statements)
    return site.cloud.client("eks", credentials=site.assume(role))


def test_creating_needs_pass_role_and_the_right_to_tag(site):
    create = {"Action": "eks:CreateCluster", "Resource": "*"}
    passing = {
        "Action": "iam:PassRole",
        "Resource": site.cluster_role,
        "Condition": {"StringEquals": {"iam:PassedToService": "eks.amazonaws.com"}},
    }
    with refused("AccessDeniedException", "iam:PassRole", 403):
        site.create_cluster(client=client_with(site, "weak", create))
    client = client_with(site, "strong", create, passing)
    with refused("AccessDeniedException", "eks:TagResource"):
        site.create_cluster(client=client, tags={"a": "b"})
    assert site.create_cluster(client=client)["status"] == "CREATING"


def test_policies_can_name_resources_and_their_tags(site):
    arn = site.active_cluster(tags={"team": "a"})["arn"]
    site.create_group(size=0)
    by_tag = {"StringEquals": {"aws:ResourceTag/team": "a"}}
    client = client_with(
        site,
        "team",
        {"Action": "eks:DescribeCluster", "Resource": "*", "Condition": by_tag},
        {"Action": "eks:*", "Resource": "arn:aws:eks:*:*:nodegroup/demo/workers/*"},
    )
    assert client.describe_cluster(name="demo")["cluster"]["arn"] == arn
    assert client.list_updates(name="demo", nodegroupName="workers")["updateIds"] == []
    with refused("AccessDeniedException", "nodegroup/demo/other/"):
        client.describe_nodegroup(clusterName="demo", nodegroupName="other")
    site.eks.untag_resource(resourceArn=arn, tagKeys=["team"])
    with refused("AccessDeniedException", arn):
        client.describe_cluster(name="demo")


def test_tags_show_in_both_calls_and_have_limits(site):
    cluster = site.active_cluster()["arn"]
    group = site.create_group(size=0, tags={"a": "1", "b": "2"})["nodegroupArn"]
    site.eks.tag_resource(resourceArn=group, tags={"b": "3", "c/d": "4"})
    site.eks.untag_resource(resourceArn=group, tagKeys=["a", "absent"])
    listed = site.eks.list_tags_for_resource(resourceArn=group)["tags"]
    assert listed == site.group()["tags"] == {"b": "3", "c/d": "4"}

    site.eks.tag_resource(resourceArn=cluster, tags={str(n): "" for n in range(50)})
    with refused("BadRequestException", "limit is 50"):
        site.eks.tag_resource(resourceArn=cluster, tags={"more": ""})
    with refused("NotFoundException", "demox", 404):
        site.eks.list_tags_for_resource(resourceArn=cluster + "x")
    with refused("BadRequestException", "nonsense"):
        site.eks.list_tags_for_resource(resourceArn="nonsense")


def test_creating_is_judged_by_the_name_and_the_settings(site):
    deny = {"Effect": "Deny", "Action": "eks:CreateCluster"}
    client = client_with(
        site,
        "developer",
        {"Action": "iam:PassRole", "Resource": "*"},
        {"Action": "eks:*", "Resource": "arn:aws:eks:*:*:cluster/dev-*"},
        deny | {"Resource": "*", "Condition": {"Bool": {"eks:endpointPublicAccess": "true"}}},
    )
    with refused("AccessDeniedException", "cluster/prod"):
        site.create_cluster("prod", client=client)
    with refused("AccessDeniedException", "explicit deny"):
        site.create_cluster("dev-a", client=client, network={"endpointPublicAccess": True})
    private = {"endpointPublicAccess": False, "endpointPrivateAccess": True}
    assert site.create_cluster("dev-a", client=client, network=private)["name"] == "dev-a"
