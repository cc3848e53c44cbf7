"""Clusters."""

import base64
import secrets

import msgspec

from marram.api.eks import cluster_network, cluster_settings
from marram.api.eks.health import health_shape
from marram.api.eks.lookup import (
    cached_release,
    check_name,
    cluster_named,
    find_cluster,
    role_trusting,
    still_there,
    subnets_named,
)
from marram.api.eks.permissions import on_cluster, to_create_cluster
from marram.api.eks.tags import merged_tags
from marram.api.eks.versions import PLATFORM_VERSION
from marram.api.operation import Call, Replay, Shape, any_resource, operation
from marram.cloud.eks.access import admit_creator
from marram.cloud.eks.addons import add_core_addons
from marram.cloud.eks.clusters import CREATION_PATIENCE, add_cluster, cluster_state, teardown_issues
from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.eks.leftovers import adopt_balancers
from marram.cloud.eks.member_health import member_issues
from marram.cloud.eks.nodegroups import Nodegroup
from marram.cloud.eks.records import Cluster, ClusterKeys, Issue, cluster_status
from marram.cloud.eks.restores import ClusterRestore
from marram.cloud.eks.stopped_parts import busy
from marram.cloud.eks.stopping import stop_issues
from marram.cloud.installation import installation_of
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.images.releases import DEFAULT_MINOR
from marram.wire.errors import AwsError
from marram.wire.settled import Settled

MAX_NAME_LENGTH = 100


def _created(call: Call, request: Shape, endpoint: str) -> Shape:
    cluster = call.tx.find(Cluster, endpoint_name=endpoint.removeprefix("https://"))
    return {"cluster": _shape(call.tx, still_there(cluster, "cluster"))}


@operation(
    "eks",
    "CreateCluster",
    access=to_create_cluster,
    honours=[
        "name",
        "version",
        "roleArn",
        "resourcesVpcConfig.subnetIds",
        "resourcesVpcConfig.securityGroupIds",
        "resourcesVpcConfig.endpointPublicAccess",
        "resourcesVpcConfig.endpointPrivateAccess",
        "resourcesVpcConfig.publicAccessCidrs",
        "kubernetesNetworkConfig.serviceIpv4Cidr",
        "logging",
        "encryptionConfig",
        "deletionProtection",
        "accessConfig",
        "bootstrapSelfManagedAddons",
        "tags",
    ],
    recorded=["upgradePolicy", "zonalShiftConfig"],
    defaults={
        "kubernetesNetworkConfig.ipFamily": "ipv4",
        "resourcesVpcConfig.controlPlaneEgressMode": "AWS_MANAGED",
        "controlPlaneScalingConfig.tier": "standard",
    },
    replay=Replay(lambda result: result["cluster"]["endpoint"], _created),
)
def create_cluster(call: Call, request: Shape) -> Shape:
    check_name("cluster", request["name"], MAX_NAME_LENGTH)
    if find_cluster(call, request["name"]):
        message = f"Cluster already exists with name: {request['name']}"
        raise AwsError("ResourceInUseException", message)
    draft = _draft(call, request)
    role_trusting(call, draft.role_arn, "eks.amazonaws.com", draft.arn)
    public = request["resourcesVpcConfig"].get("endpointPublicAccess", True)
    cluster_settings.check_some_endpoint(public=public, private=draft.private_access)
    encryption = cluster_settings.read_encryption(call, draft, request.get("encryptionConfig", ()))
    if draft.authentication_mode == "CONFIG_MAP" and not draft.creator_is_admin:
        raise invalid_parameter(
            "bootstrapClusterCreatorAdminPermissions must be true if the authenticationMode is "
            "CONFIG_MAP, which is the default."
        )
    cluster = add_cluster(
        call.tx, msgspec.structs.replace(draft, encryption=encryption), public=public
    )
    if cluster.creator_is_admin:
        admit_creator(call.tx, cluster, call.caller)
    if request.get("bootstrapSelfManagedAddons", True):
        add_core_addons(call.tx, cluster)
    return {"cluster": _shape(call.tx, cluster)}


@operation("eks", "DescribeCluster", access=on_cluster, honours=["name"])
def describe_cluster(call: Call, request: Shape) -> Shape:
    return {"cluster": call.tx.derived(_shape, cluster_named(call, request["name"]))}


@operation("eks", "ListClusters", access=any_resource, honours=["include"])
def list_clusters(call: Call, request: Shape) -> Shape:
    if request.get("include") and request["include"] != ["all"]:
        raise invalid_parameter("The only value of include is 'all'.")
    clusters = call.tx.all(Cluster, account=call.account, region=call.region)
    return {"clusters": [cluster.name for cluster in clusters]}


@operation("eks", "DeleteCluster", access=on_cluster, honours=["name"])
def delete_cluster(call: Call, request: Shape) -> Shape:
    cluster = cluster_named(call, request["name"])
    if cluster.deletion_protection:
        message = f"Cluster {cluster.name} has deletion protection. Turn that off to delete it."
        raise AwsError("InvalidRequestException", message)
    if groups := call.tx.all(Nodegroup, cluster_id=cluster.id):
        names = ", ".join(group.name for group in groups)
        message = f"Cluster has nodegroups attached: {cluster.name} still has {names}."
        raise AwsError("ResourceInUseException", message)
    if call.tx.find(ClusterRestore, cluster_id=cluster.id, phase="replacing"):
        raise busy("delete", cluster, "a restore is replacing the data of its volumes")
    adopt_balancers(call.tx, cluster)
    return {"cluster": _shape(call.tx, call.tx.update(cluster, deleting=True))}


def _draft(call: Call, request: Shape) -> Cluster:
    network, access = request["resourcesVpcConfig"], request.get("accessConfig", {})
    subnets = subnets_named(call, network.get("subnetIds", []))
    vpc = cluster_network.vpc_of(call.tx, subnets)
    service_cidr = request.get("kubernetesNetworkConfig", {}).get("serviceIpv4Cidr")
    group_ids = network.get("securityGroupIds", [])
    id = secrets.token_hex(16)
    return Cluster(
        id=id,
        account=call.account,
        region=call.region,
        tags=merged_tags({}, request.get("tags", {})),
        name=request["name"],
        version=cached_release(call, request.get("version") or DEFAULT_MINOR).minor,
        role_arn=request["roleArn"],
        vpc_id=vpc.id,
        subnet_ids=tuple(subnet.id for subnet in subnets),
        extra_group_ids=cluster_network.extra_groups(call.tx, vpc, group_ids),
        service_cidr=cluster_network.service_cidr(vpc, service_cidr),
        endpoint_name=f"{id}.{call.region}.eks.{installation_of(call.tx).domain}",
        issuer=f"https://{installation_of(call.tx).issuer_name}/id/{id}",
        public_access_cidrs=cluster_network.public_cidrs(network.get("publicAccessCidrs", [])),
        private_access=network.get("endpointPrivateAccess", False),
        authentication_mode=access.get("authenticationMode", "CONFIG_MAP"),
        creator_is_admin=access.get("bootstrapClusterCreatorAdminPermissions", True),
        support_type=request.get("upgradePolicy", {}).get("supportType", "EXTENDED"),
        zonal_shift=request.get("zonalShiftConfig", {}).get("enabled"),
        log_types=cluster_settings.read_logging(request.get("logging", {}), ()),
        deletion_protection=request.get("deletionProtection", False),
        deadline=now() + CREATION_PATIENCE,
        security_group_id="",
        interface_id="",
        public_address=None,
    )


def _issues(tx: Transaction, cluster: Cluster) -> list[Issue]:
    if cluster.deleting:
        return teardown_issues(tx, cluster)
    status = cluster_status(tx, cluster)
    return [*stop_issues(tx, cluster), *status.issues, *member_issues(tx, cluster)]


def _shape(tx: Transaction, cluster: Cluster) -> Shape:
    """It is kept until a record that it read changes, so it must not read the clock."""
    keys = tx.get(ClusterKeys, cluster.id)
    authority = base64.b64encode(keys.ca_certificate.encode()).decode() if keys else None
    shape = {
        "name": cluster.name,
        "arn": cluster.arn,
        "createdAt": cluster.created,
        "version": cluster.version,
        "platformVersion": PLATFORM_VERSION,
        "status": cluster_state(tx, cluster),
        "health": health_shape(_issues(tx, cluster)),
        "endpoint": f"https://{cluster.endpoint_name}",
        "certificateAuthority": {"data": authority},
        "roleArn": cluster.role_arn,
        "resourcesVpcConfig": {
            "vpcId": cluster.vpc_id,
            "subnetIds": list(cluster.subnet_ids),
            "securityGroupIds": list(cluster.extra_group_ids),
            "clusterSecurityGroupId": cluster.security_group_id,
            "endpointPublicAccess": cluster.public_address is not None,
            "endpointPrivateAccess": cluster.private_access,
            "publicAccessCidrs": list(cluster.public_access_cidrs),
        },
        "kubernetesNetworkConfig": {
            "serviceIpv4Cidr": cluster.service_cidr,
            "ipFamily": "ipv4",
            "elasticLoadBalancing": {"enabled": False},
        },
        "logging": cluster_settings.logging_shape(cluster.log_types),
        "identity": {"oidc": {"issuer": cluster.issuer}},
        "encryptionConfig": cluster_settings.encryption_shape(cluster.encryption),
        "zonalShiftConfig": None
        if cluster.zonal_shift is None
        else {"enabled": cluster.zonal_shift},
        "accessConfig": {
            "authenticationMode": cluster.authentication_mode,
            "bootstrapClusterCreatorAdminPermissions": cluster.creator_is_admin,
        },
        "upgradePolicy": {"supportType": cluster.support_type},
        "deletionProtection": cluster.deletion_protection,
        "tags": cluster.tags,
    }
    return Settled(shape)
