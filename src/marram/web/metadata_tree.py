"""What the metadata service tells an instance about itself."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

from marram.cloud.ec2.instances import ROOT_DEVICE
from marram.cloud.ec2.public_addresses import public_address_of
from marram.cloud.ec2.records import Instance, NetworkInterface, SecurityGroup, Subnet, Vpc
from marram.cloud.ec2.volume_attachments import device_name, volumes_of
from marram.cloud.ec2.zones import zone_id
from marram.cloud.iam.records import InstanceProfile, Role
from marram.cloud.iam.roles import trusts_service
from marram.cloud.iam.sessions import issue_session
from marram.cloud.record import iso_time, now
from marram.cloud.transaction import Transaction
from marram.images.releases import ARCHITECTURE

CREDENTIALS_LIFETIME = timedelta(hours=6)
LISTING = ""
"""The entry of a folder that is not listed in the usual way."""

Document = dict[str, object]
Node = dict[str, "Node"] | str | bytes | Callable[[], Document] | None
"""A folder, a text, user data, a JSON document that is made on demand, or nothing."""


def metadata_tree(tx: Transaction, instance: Instance) -> Node:
    interface = tx.require(NetworkInterface, instance.interface_id)
    groups = "\n".join(tx.require(SecurityGroup, id).name for id in interface.group_ids)
    public_address = public_address_of(tx, interface.id)
    vpc = tx.require(Vpc, interface.vpc_id)
    about_interface: Node = {
        "device-number": "0",
        "interface-id": interface.id,
        "ipv4-prefix": "\n".join(interface.prefixes) or None,
        "local-hostname": instance.hostname,
        "local-ipv4s": "\n".join([interface.address, *interface.secondary_addresses]),
        "mac": interface.mac,
        "owner-id": interface.account,
        "public-ipv4s": public_address,
        "security-group-ids": "\n".join(interface.group_ids),
        "security-groups": groups,
        "subnet-id": interface.subnet_id,
        "subnet-ipv4-cidr-block": tx.require(Subnet, interface.subnet_id).cidr,
        "vpc-id": vpc.id,
        "vpc-ipv4-cidr-block": vpc.cidrs[0],
        "vpc-ipv4-cidr-blocks": "\n".join(vpc.cidrs),
    }
    return {
        "meta-data": {
            "ami-id": instance.image_id,
            "ami-launch-index": str(instance.launch_index),
            "block-device-mapping": _block_devices(tx, instance),
            "hostname": instance.hostname,
            "iam": _iam(tx, instance),
            "instance-id": instance.id,
            "instance-life-cycle": "on-demand",
            "instance-type": instance.instance_type,
            "local-hostname": instance.hostname,
            "local-ipv4": interface.address,
            "mac": interface.mac,
            "network": {"interfaces": {"macs": {interface.mac: about_interface}}},
            "placement": {
                "availability-zone": instance.zone,
                "availability-zone-id": zone_id(instance.zone),
                "region": instance.region,
            },
            "public-ipv4": public_address,
            "public-keys": _public_keys(instance),
            "reservation-id": instance.reservation_id,
            "security-groups": groups,
            "services": {"domain": "amazonaws.com", "partition": "aws"},
            "tags": {"instance": {**instance.tags}} if instance.metadata.tags else None,
        },
        "user-data": instance.user_data or None,
        "dynamic": {"instance-identity": {"document": partial(_identity, instance, interface)}},
    }


def _block_devices(tx: Transaction, instance: Instance) -> Node:
    """As on AWS, only the volumes that it had when it last started."""
    attachments = (attachment for _, attachment in volumes_of(tx, instance.id))
    at_start = (each for each in attachments if each.created <= instance.started)
    numbered = {f"ebs{n}": device_name(each.device) for n, each in enumerate(at_start, 1)}
    return {"ami": device_name(ROOT_DEVICE), **numbered, "root": ROOT_DEVICE}


def _public_keys(instance: Instance) -> Node:
    key: Node = {"openssh-key": instance.authorized_key}
    return {LISTING: f"0={instance.key_name}", "0": key} if instance.key_name else None


def _iam(tx: Transaction, instance: Instance) -> Node:
    profile = tx.get(InstanceProfile, instance.instance_profile_id or "")
    if profile is None:
        return None
    role = tx.get(Role, profile.role_id or "")
    info = _success() | {"InstanceProfileArn": profile.arn, "InstanceProfileId": profile.id}
    return {
        "info": lambda: info,
        "security-credentials": (
            {role.name: partial(_credentials, tx, instance, role)} if role else None
        ),
    }


def _credentials(tx: Transaction, instance: Instance, role: Role) -> Document:
    if not trusts_service(role, "ec2.amazonaws.com"):
        return {
            "Code": "AssumeRoleUnauthorizedAccess",
            "Message": f"EC2 cannot assume the role {role.name}: "
            "its trust policy does not allow ec2.amazonaws.com.",
            "LastUpdated": iso_time(now()),
        }
    session = issue_session(tx, role, instance.id, CREDENTIALS_LIFETIME, instance.id)
    return _success() | {
        "Type": "AWS-HMAC",
        "AccessKeyId": session.access_key_id,
        "SecretAccessKey": session.secret_access_key,
        "Token": session.session_token,
        "Expiration": iso_time(session.expires),
    }


def _identity(instance: Instance, interface: NetworkInterface) -> Document:
    return {
        "accountId": instance.account,
        "architecture": ARCHITECTURE,
        "availabilityZone": instance.zone,
        "billingProducts": None,
        "devpayProductCodes": None,
        "marketplaceProductCodes": None,
        "imageId": instance.image_id,
        "instanceId": instance.id,
        "instanceType": instance.instance_type,
        "kernelId": None,
        "pendingTime": iso_time(instance.started),
        "privateIp": interface.address,
        "ramdiskId": None,
        "region": instance.region,
        "version": "2017-09-30",
    }


def _success() -> Document:
    return {"Code": "Success", "LastUpdated": iso_time(now())}
