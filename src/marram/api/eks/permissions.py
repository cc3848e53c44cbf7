"""What IAM must allow for each EKS call. A missing resource is judged by the ARN it would have."""

from collections.abc import Iterator, Mapping

from marram.api.eks.lookup import find_addon, find_cluster, find_nodegroup
from marram.api.operation import Access, Call, Shape
from marram.api.pass_role import passing_role
from marram.cloud.eks.records import eks_arn
from marram.cloud.tags import tag_conditions


def on_cluster(call: Call, request: Shape) -> Iterator[Access]:
    name = _cluster_name(request)
    cluster = find_cluster(call, name)
    context = tag_conditions(request.get("tags"), cluster.tags if cluster else None)
    yield Access(eks_arn(call.region, call.account, f"cluster/{name}"), context)


def on_nodegroup(call: Call, request: Shape) -> Iterator[Access]:
    cluster_name = _cluster_name(request)
    if group := find_nodegroup(call, cluster_name, request["nodegroupName"]):
        yield Access(group.arn, tag_conditions(None, group.tags))
    else:
        yield Access(_nodegroup_pattern(call, cluster_name, request["nodegroupName"]))


def on_addon(call: Call, request: Shape) -> Iterator[Access]:
    addon = find_addon(call, _cluster_name(request), request["addonName"])
    if addon and addon.arn:
        yield Access(addon.arn, tag_conditions(None, addon.tags))
    else:
        yield Access(addon_pattern(call, request))


def addon_pattern(call: Call, request: Shape) -> str:
    resource = f"addon/{_cluster_name(request)}/{request['addonName']}/*"
    return eks_arn(call.region, call.account, resource)


def on_updated(call: Call, request: Shape) -> Iterator[Access]:
    if request.get("addonName"):
        return on_addon(call, request)
    return (on_nodegroup if request.get("nodegroupName") else on_cluster)(call, request)


def to_create_cluster(call: Call, request: Shape) -> Iterator[Access]:
    arn = eks_arn(call.region, call.account, f"cluster/{request['name']}")
    yield Access(arn, tag_conditions(request.get("tags"), None) | _settings(request))
    yield passing(request["roleArn"])
    yield from tagging(arn, request.get("tags"))


def to_update_cluster(call: Call, request: Shape) -> Iterator[Access]:
    for access in on_cluster(call, request):
        yield Access(access.resource, {**access.context, **_settings(request)})


def to_create_nodegroup(call: Call, request: Shape) -> Iterator[Access]:
    yield from on_cluster(call, request)
    yield passing(request["nodeRole"])
    arn = _nodegroup_pattern(call, request["clusterName"], request["nodegroupName"])
    yield from tagging(arn, request.get("tags"))


def _settings(request: Shape) -> dict[str, list[str]]:
    """The condition keys of a cluster's settings. One that is not given has no key."""
    network, access = request.get("resourcesVpcConfig", {}), request.get("accessConfig", {})
    given = {
        "kubernetesVersion": request.get("version"),
        "supportType": request.get("upgradePolicy", {}).get("supportType"),
        "bootstrapSelfManagedAddons": request.get("bootstrapSelfManagedAddons"),
        "endpointPublicAccess": network.get("endpointPublicAccess"),
        "endpointPrivateAccess": network.get("endpointPrivateAccess"),
        **access,
    }
    return {
        f"eks:{key}": [str(value).lower() if isinstance(value, bool) else value]
        for key, value in given.items()
        if value is not None
    }


def _cluster_name(request: Shape) -> str:
    return str(request["name" if "name" in request else "clusterName"])


def _nodegroup_pattern(call: Call, cluster_name: str, name: str) -> str:
    return eks_arn(call.region, call.account, f"nodegroup/{cluster_name}/{name}/*")


def passing(role_arn: str) -> Access:
    return passing_role(role_arn, "eks.amazonaws.com")


def tagging(arn: str, tags: Mapping[str, str] | None) -> Iterator[Access]:
    if tags:
        yield Access(arn, tag_conditions(tags, None), "eks:TagResource")
