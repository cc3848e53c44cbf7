import random
from ipaddress import IPv4Network

import pytest

from marram.cloud.ec2.address_pool import AddressPool
from marram.cloud.ec2.records import NetworkInterface, Subnet
from marram.cloud.transaction import Transaction
from marram.cloud.view import View
from marram.wire.errors import AwsError


def held_by(interface):
    prefixed = (str(each) for prefix in interface.prefixes for each in IPv4Network(prefix))
    return {interface.address, *interface.secondary_addresses, *prefixed}


@pytest.mark.parametrize("cidr", ["10.0.0.64/26", "10.0.4.0/22"])
def test_reading_by_pages_finds_what_reading_every_interface_would(cidr):
    subnet = Subnet(id="subnet-1", vpc_id="vpc-1", cidr=cidr, zone="a")
    usable, view, chance = [str(each) for each in IPv4Network(cidr)][4:-1], View(), random.Random(0)
    tx, refusals = Transaction(view), 0
    for number in range(200):
        pool, present = AddressPool(tx, subnet), tx.all(NetworkInterface)
        taken = set().union(*map(held_by, present))
        free = [address for address in usable if address not in taken]
        assert list(pool.free_addresses()) == free
        assert pool.available == len(free)
        if present and chance.random() < 0.2:
            tx.delete(chance.choice(present))
            continue
        try:
            prefixes = pool.take_prefixes(count=chance.random() < 0.2)
            address, *others = pool.take_addresses(count=chance.choice([1, 1, 4, 32]))
        except AwsError:
            refusals += 1
            continue
        own = {"address": address, "secondary_addresses": tuple(others), "prefixes": prefixes}
        new = NetworkInterface(
            id=str(number), vpc_id="vpc-1", subnet_id=subnet.id, mac="", group_ids=(), **own
        )
        assert held_by(new) <= set(free)
        assert pool.available == len(free) - len(held_by(tx.put(new)))
        if chance.random() < 0.7:
            for key, record in tx.writes.items():
                view.apply(key, record)
            tx = Transaction(view)
    assert refusals
