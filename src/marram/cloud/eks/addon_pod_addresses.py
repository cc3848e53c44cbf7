"""The addresses that a joining node takes for its pods, by the settings of vpc-cni."""

from itertools import islice
from math import ceil

from marram.cloud.ec2.address_pool import PREFIX_SIZE, AddressPool
from marram.cloud.ec2.instance_types import InstanceType, instance_type_named
from marram.cloud.ec2.interfaces import MAX_PODS, NODES_THAT_FIT_A_SUBNET, assign_pod_addresses
from marram.cloud.ec2.records import Instance, NetworkInterface, Subnet
from marram.cloud.eks.addons import Addon
from marram.cloud.eks.records import Cluster
from marram.cloud.transaction import Transaction

# What AWS's interfaces hold besides their own addresses, for the types that CPUs do not tell.
_SMALL_SIZES = {"nano": 2, "micro": 2, "small": 9, "medium": 15}


def vpc_cni(tx: Transaction, cluster: Cluster) -> Addon | None:
    return tx.find(Addon, cluster_id=cluster.id, name="vpc-cni", deleting=False, leaving=False)


def assign_node_addresses(
    tx: Transaction, cluster: Cluster, instance: Instance
) -> NetworkInterface:
    """A node keeps what it was first given, whatever the settings become."""
    interface = tx.require(NetworkInterface, instance.interface_id)
    if interface.prefixes or interface.secondary_addresses:
        return interface
    addon = vpc_cni(tx, cluster)
    settings = addon.settings.values.get("env", {}) if addon else {}
    subnet = tx.require(Subnet, interface.subnet_id)
    if settings.get("ENABLE_PREFIX_DELEGATION") == "false":
        pool = AddressPool(tx, subnet)
        limit = _address_limit(instance_type_named(instance.instance_type))
        count = max(1, min(limit, pool.size // NODES_THAT_FIT_A_SUBNET, pool.available))
        return tx.update(interface, secondary_addresses=pool.take_addresses(count=count))
    interface = assign_pod_addresses(tx, interface)
    # One prefix for the first pods, and the warm ones beside it.
    wanted = min(1 + int(settings.get("WARM_PREFIX_TARGET", 0)), ceil(MAX_PODS / PREFIX_SIZE))
    if 0 < len(interface.prefixes) < wanted:
        more = islice(AddressPool(tx, subnet).free_prefixes(), wanted - len(interface.prefixes))
        return tx.update(interface, prefixes=(*interface.prefixes, *more))
    return interface


def _address_limit(type: InstanceType) -> int:
    """Two fewer than the type's maxPods on EKS, which counts two pods on the host's network."""
    size = type.name.partition(".")[2]
    if size in _SMALL_SIZES:
        return _SMALL_SIZES[size]
    if type.cpus <= 2:
        return 33 if type.burstable else 27
    return 56 if type.cpus <= 8 else MAX_PODS - 2
