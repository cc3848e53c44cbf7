"""A subnet's private addresses. The interfaces in it are the only record of which are taken."""

from collections.abc import Iterable, Iterator
from ipaddress import IPv4Address, IPv4Network
from itertools import islice
from socket import inet_aton

from marram.cloud.ec2.cidrs import parse_address, parse_block
from marram.cloud.ec2.records import NetworkInterface, Subnet
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

PREFIX_LENGTH = 28
PREFIX_SIZE = 16


class AddressPool:
    """What it hands out stays taken in this pool, and in the store once an interface has it."""

    def __init__(self, tx: Transaction, subnet: Subnet) -> None:
        self.subnet = subnet
        self._all = _numbers(IPv4Network(subnet.cidr))
        self._reserved = {*self._all[:4], self._all[-1]}
        interfaces = tx.all(NetworkInterface, subnet_id=subnet.id)
        self._taken = self._reserved.union(*map(_held_by, interfaces))

    @property
    def size(self) -> int:
        return len(self._all)

    @property
    def available(self) -> int:
        return self.size - len(self._taken)

    def free_addresses(self) -> Iterator[str]:
        return (str(IPv4Address(number)) for number in self._all if number not in self._taken)

    def free_prefixes(self) -> Iterator[str]:
        """From the top, as single addresses come from the bottom and would break them up."""
        for first in reversed(self._all[::PREFIX_SIZE]):
            if self._taken.isdisjoint(range(first, first + PREFIX_SIZE)):
                yield f"{IPv4Address(first)}/{PREFIX_LENGTH}"

    def take_addresses(self, wanted: Iterable[str] = (), count: int = 0) -> tuple[str, ...]:
        """The `wanted` addresses, and `count` others."""
        named = [self._take(IPv4Network(parse_address(text)), text) for text in wanted]
        if count > self.available:
            raise AwsError(
                "InsufficientFreeAddressesInSubnet",
                f"Subnet {self.subnet.id} has {self.available} free addresses, "
                f"and {count} are needed.",
            )
        chosen = list(islice(self.free_addresses(), count))
        return (*named, *(self._take(IPv4Network(text), text) for text in chosen))

    def take_prefixes(self, wanted: Iterable[str] = (), count: int = 0) -> tuple[str, ...]:
        """The `wanted` prefixes, and `count` others."""
        named = [self._take_prefix(text) for text in wanted]
        chosen = list(islice(self.free_prefixes(), count))
        if len(chosen) < count:
            raise AwsError(
                "InsufficientCidrBlocks",
                f"Subnet {self.subnet.id} has {len(chosen)} free /{PREFIX_LENGTH} blocks, "
                f"and {count} are needed.",
            )
        return (*named, *map(self._take_prefix, chosen))

    def _take_prefix(self, text: str) -> str:
        block = parse_block(text)
        if block.prefixlen != PREFIX_LENGTH:
            raise AwsError("InvalidParameterValue", f"The prefix {text} is not a /{PREFIX_LENGTH}.")
        return self._take(block, str(block))

    def _take(self, block: IPv4Network, name: str) -> str:
        numbers = _numbers(block)
        where = f"subnet {self.subnet.id} ({self.subnet.cidr})"
        if numbers[0] not in self._all:
            raise AwsError("InvalidParameterValue", f"{name} does not fall within {where}.")
        if not self._reserved.isdisjoint(numbers):
            raise AwsError("InvalidParameterValue", f"{name} is in the reserved range of {where}.")
        if not self._taken.isdisjoint(numbers):
            raise AwsError("InvalidIPAddress.InUse", f"{name} is in use in {where}.")
        self._taken.update(numbers)
        return name


def _held_by(interface: NetworkInterface) -> Iterator[int]:
    # Every allocation reads the whole subnet, and `ipaddress` parses far more slowly.
    for address in (interface.address, *interface.secondary_addresses):
        yield int.from_bytes(inet_aton(address))
    for prefix in interface.prefixes:
        first = int.from_bytes(inet_aton(prefix.partition("/")[0]))
        yield from range(first, first + PREFIX_SIZE)


def _numbers(block: IPv4Network) -> range:
    first = int(block.network_address)
    return range(first, first + (1 << 32 - block.prefixlen))
