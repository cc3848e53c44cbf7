"""Works out what a node group launches, from its own settings and the user's launch template."""

from collections.abc import Iterator
from email.parser import BytesHeaderParser

from msgspec.structs import replace

from marram.api.ec2.access import access_to
from marram.api.ec2.kinds import LAUNCH_TEMPLATE
from marram.api.ec2.launch_settings import plain_settings
from marram.api.ec2.launch_template_lookup import (
    find_template,
    unfit_for_a_group,
    users_template_in,
    version_of,
)
from marram.api.ec2.launch_volumes import checked_volume_size
from marram.api.ec2.security_groups import launch_group_ids
from marram.api.operation import Access, Call, Shape
from marram.cloud.ec2.images import image_of_release
from marram.cloud.ec2.instances import LaunchSpec
from marram.cloud.ec2.interfaces import usable_groups
from marram.cloud.ec2.key_pairs import key_pair_named
from marram.cloud.ec2.records import MetadataOptions
from marram.cloud.eks.errors import as_invalid_parameter, invalid_parameter
from marram.cloud.eks.nodegroups import CUSTOM, Nodegroup, RemoteAccess, SourceTemplate
from marram.cloud.eks.records import Cluster
from marram.cloud.gpus import offered_type

DEFAULT_INSTANCE_TYPE = "t3.medium"


def to_launch_from(call: Call, request: Shape) -> Iterator[Access]:
    """EKS launches in its own name, so it asks whether the caller could have."""
    named = request.get("launchTemplate", {})
    by_id = LAUNCH_TEMPLATE.find(call, named.get("id", ""))
    if template := by_id or find_template(call, named.get("name", "")):
        access = access_to(template)
        yield Access(access.resource, access.context, "ec2:RunInstances")


def read_source(call: Call, named: Shape) -> tuple[SourceTemplate, Shape]:
    """The version that a `launchTemplate` names, and its data."""
    if bool(named.get("id")) == bool(named.get("name")):
        raise invalid_parameter("The launchTemplate needs an id or a name, and not both.")
    naming = {"LaunchTemplateId": named.get("id"), "LaunchTemplateName": named.get("name")}
    with as_invalid_parameter():
        template = users_template_in(call, naming)
        version = version_of(call, template, named.get("version"))
    source = SourceTemplate(id=template.id, name=template.name, version=version.number)
    if forbidden := ", ".join(_forbidden(version.data)):
        raise invalid_parameter(
            f"Version {source.version} of {source.id} sets {forbidden}, "
            "which a node group's launch template may not."
        )
    return source, version.data


def read_remote_access(call: Call, cluster: Cluster, config: Shape) -> RemoteAccess | None:
    if not any(config.values()):
        return None
    if not config.get("ec2SshKey"):
        raise invalid_parameter("The remoteAccess has sourceSecurityGroups, but no ec2SshKey.")
    sources = config.get("sourceSecurityGroups", [])
    with as_invalid_parameter():
        group_ids = usable_groups(call.tx, cluster.vpc_id, sources) if sources else ()
    return RemoteAccess(key_name=config["ec2SshKey"], source_group_ids=group_ids)


def read_launch(call: Call, cluster: Cluster, group: Nodegroup, data: Shape) -> LaunchSpec:
    """What the user asks of each instance. `data` is the template's, or empty."""
    _check_ami_type(group, data.get("ImageId"))
    if data.get("InstanceType") and group.instance_types:
        raise invalid_parameter(
            f"The launch template has the InstanceType {data['InstanceType']}, "
            "so the node group may not have instanceTypes."
        )
    interface = (data.get("NetworkInterfaces") or [{}])[0]
    key_name = group.remote_access.key_name if group.remote_access else data.get("KeyName")
    instance_type = data.get("InstanceType") or (*group.instance_types, DEFAULT_INSTANCE_TYPE)[0]
    # As on EKS, only Amazon Linux 2 lets pods reach the node's credentials.
    metadata = MetadataOptions(hop_limit=2 if group.ami_type.startswith("AL2_") else 1)
    image = image_of_release(call.tx, group.release_version)
    with as_invalid_parameter():
        if key_name:
            key_pair_named(call.tx, call.account, call.region, key_name)
        spec = LaunchSpec(
            image_id=image.id if image else data["ImageId"],
            instance_type=offered_type(call.tx, instance_type).name,
            group_ids=_group_ids(call, cluster, data, interface),
            key_name=key_name or None,
            public_ip=interface.get("AssociatePublicIpAddress"),
            **plain_settings(data, metadata),
        )
        if group.disk_size is not None:
            volume = replace(spec.root_volume, size_gib=checked_volume_size(group.disk_size))
            spec = replace(spec, root_volume=volume)
    if spec.user_data and group.ami_type != CUSTOM and not _is_multipart(spec.user_data):
        raise invalid_parameter(
            "The launch template's user data is not in the MIME multipart format, "
            "which a node group needs unless the template has an ImageId."
        )
    return spec


def _forbidden(data: Shape) -> Iterator[str]:
    if any(data.get("IamInstanceProfile", {}).values()):
        yield "IamInstanceProfile"
    yield from unfit_for_a_group(data)


def _check_ami_type(group: Nodegroup, image_id: str | None) -> None:
    if bool(image_id) != (group.ami_type == CUSTOM):
        raise invalid_parameter(
            f"The amiType is {group.ami_type}, and it must be {CUSTOM} if and only if the launch "
            "template has an ImageId."
        )


def _group_ids(call: Call, cluster: Cluster, data: Shape, interface: Shape) -> tuple[str, ...]:
    """As on EKS, a template's groups take the place of the cluster's."""
    given = [*data.get("SecurityGroupIds", []), *interface.get("Groups", [])]
    ids = launch_group_ids(call, cluster.vpc_id, given, data.get("SecurityGroups", []))
    return usable_groups(call.tx, cluster.vpc_id, ids or [cluster.security_group_id])


def _is_multipart(user_data: bytes) -> bool:
    headers = BytesHeaderParser().parsebytes(user_data.lstrip())
    return headers.get_content_maintype() == "multipart"
