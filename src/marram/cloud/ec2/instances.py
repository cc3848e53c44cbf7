"""An instance's life. Calls change what is desired, and its state follows from its machine."""

from typing import Literal

import msgspec

from marram.cloud.ec2.address_pool import AddressPool
from marram.cloud.ec2.drivers import driver_for
from marram.cloud.ec2.images import image_named
from marram.cloud.ec2.instance_types import instance_type_named
from marram.cloud.ec2.interfaces import draft_interface
from marram.cloud.ec2.key_pairs import key_pair_named
from marram.cloud.ec2.public_addresses import new_public_address, release_public_addresses
from marram.cloud.ec2.records import (
    Instance,
    Machine,
    MetadataOptions,
    NetworkInterface,
    RootVolume,
    Subnet,
)
from marram.cloud.ec2.volume_attachments import attach
from marram.cloud.ec2.volume_records import LaunchVolume
from marram.cloud.ec2.volumes import draft_volume
from marram.cloud.ec2.zones import private_dns_name
from marram.cloud.gpus import offered_type
from marram.cloud.placement import Demand, NoCapacity, gpus_for, place
from marram.cloud.quotas import require_room
from marram.cloud.record import new_id, now
from marram.cloud.transaction import Transaction
from marram.images.releases import RELEASES, Release
from marram.wire.errors import AwsError

ROOT_DEVICE = "/dev/xvda"

State = Literal["pending", "running", "stopping", "stopped", "shutting-down", "terminated"]


class LaunchSpec(msgspec.Struct, frozen=True, kw_only=True):
    image_id: str
    instance_type: str
    group_ids: tuple[str, ...] = ()
    user_data: bytes = b""
    instance_profile_id: str | None = None
    metadata: MetadataOptions = MetadataOptions()
    tags: dict[str, str] = {}
    interface_tags: dict[str, str] = {}
    root_volume: RootVolume = RootVolume()
    volumes: tuple[LaunchVolume, ...] = ()
    key_name: str | None = None
    monitoring: bool = False
    ebs_optimized: bool = False
    public_ip: bool | None = None
    """None leaves it to the subnet."""


def release_of(image_id: str) -> Release:
    for release in RELEASES.values():
        if release.image_id == image_id:
            return release
    code = "InvalidAMIID.NotFound" if image_id.startswith("ami-") else "InvalidAMIID.Malformed"
    raise AwsError(code, f"The image '{image_id}' does not exist. DescribeImages lists Marram's.")


def launch(
    tx: Transaction,
    subnet: Subnet,
    spec: LaunchSpec,
    *,
    group_key: str | None = None,
    address: str | None = None,
    interface: NetworkInterface | None = None,
) -> Instance:
    """A new instance, on a free `interface` or on its own. If this raises, it wrote nothing."""
    driver = driver_for(tx, subnet.account, spec.tags)
    size, image = offered_type(tx, spec.instance_type), image_named(tx, spec.image_id)
    require_room(tx, "instances", subnet.account)
    scope = subnet.account, subnet.region
    pair = key_pair_named(tx, *scope, spec.key_name) if spec.key_name else None
    id = new_id("i")
    key = Instance.key_of(id)
    if interface is None:
        draft = draft_interface(tx, subnet, spec.group_ids, address or _fresh_address(tx, subnet))
        interface = msgspec.structs.replace(draft, owner=key, tags=spec.interface_tags)
    demand = Demand(
        size.memory_mib, subnet.zone, gpus=size.gpus, driver=driver, account=subnet.account
    )
    host_id = _host_for(tx, size.name, demand)
    instance = Instance(
        id=id,
        account=subnet.account,
        region=subnet.region,
        tags=spec.tags,
        image_id=spec.image_id,
        kubernetes=image.minor,
        layers=image.layers,
        host_id=host_id,
        instance_type=size.name,
        cpus=size.cpus,
        memory_mib=size.memory_mib,
        gpu_addresses=gpus_for(tx, host_id, demand),
        zone=subnet.zone,
        driver=driver,
        interface_id=interface.id,
        hostname=private_dns_name(subnet.region, interface.address),
        user_data=spec.user_data,
        instance_profile_id=spec.instance_profile_id,
        metadata=spec.metadata,
        root_volume=spec.root_volume,
        key_name=spec.key_name,
        authorized_key=pair.authorized_key if pair else None,
        monitoring=spec.monitoring,
        ebs_optimized=spec.ebs_optimized,
        public_ip=subnet.map_public_ip if spec.public_ip is None else spec.public_ip,
        reservation_id=new_id("r"),
        group_key=group_key,
    )
    drafts = [
        draft_volume(tx, *scope, subnet.zone, each.spec, instance.host_id) for each in spec.volumes
    ]
    if instance.public_ip:
        new_public_address(tx, instance, interface.id)
    for volume, each in zip(drafts, spec.volumes, strict=True):
        doomed = each.delete_on_termination
        attach(tx, volume, instance, each.device, delete_on_termination=doomed, at=instance.started)
    tx.update(interface, attached_to=key)
    return tx.put(instance)


def instance_state(tx: Transaction, instance: Instance) -> State:
    if instance.desired == "terminated":
        return "terminated" if instance.terminated else "shutting-down"
    machine = tx.get(Machine, instance.id)
    if machine and (machine.state, machine.starts) == (instance.desired, instance.starts):
        return instance.desired
    return "pending" if instance.desired == "running" else "stopping"


def require_state(tx: Transaction, instance: Instance, action: str, *states: State) -> None:
    state = instance_state(tx, instance)
    if state not in states:
        raise AwsError(
            "IncorrectInstanceState",
            f"The instance '{instance.id}' is {state}, and must be {' or '.join(states)} "
            f"to {action}.",
        )


def stop(tx: Transaction, instance: Instance) -> Instance:
    require_state(tx, instance, "stop", "pending", "running", "stopping", "stopped")
    return tx.update(instance, desired="stopped")


def start(tx: Transaction, instance: Instance) -> Instance:
    if instance.desired == "running":
        return instance
    require_state(tx, instance, "start", "stopped")
    # Its disk is on the host that it has.
    demand = Demand(
        instance.memory_mib,
        host_id=instance.host_id,
        gpus=instance_type_named(instance.instance_type).gpus,
        driver=instance.driver,
        account=instance.account,
    )
    host_id = _host_for(tx, instance.instance_type, demand)
    taken = gpus_for(tx, host_id, demand, former=instance.gpu_addresses)
    release_public_addresses(tx, instance)
    if instance.public_ip:
        new_public_address(tx, instance, instance.interface_id)
    return tx.update(
        instance, desired="running", gpu_addresses=taken, starts=instance.starts + 1, started=now()
    )


def reboot(tx: Transaction, instance: Instance) -> Instance:
    require_state(tx, instance, "reboot", "pending", "running")
    return tx.update(instance, reboots=instance.reboots + 1)


def reboot_if_running(tx: Transaction, instance: Instance) -> Instance | None:
    return reboot(tx, instance) if instance.desired == "running" else None


def terminate(tx: Transaction, instance: Instance) -> Instance:
    return tx.update(instance, desired="terminated")


def _host_for(tx: Transaction, instance_type: str, demand: Demand) -> str:
    try:
        return place(tx, demand)
    except NoCapacity as error:
        raise AwsError(
            "InsufficientInstanceCapacity", f"There is no capacity for a {instance_type}. {error}"
        ) from None


def _fresh_address(tx: Transaction, subnet: Subnet) -> str | None:
    """A node is named for its address, so a replacement should not take its forerunner's."""
    for address in AddressPool(tx, subnet).free_addresses():
        if not tx.find(Instance, hostname=private_dns_name(subnet.region, address)):
            return address
    return None
