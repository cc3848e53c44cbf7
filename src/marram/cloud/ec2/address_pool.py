"""A subnet's private addresses. The interfaces in it are the only record of which are taken."""

from collections.abc import Iterable, Iterator
from ipaddress import IPv4Address, IPv4Network
from itertools import islice
from socket import inet_aton, inet_ntoa

from marram.cloud.ec2.cidrs import parse_address, parse_block
from marram.cloud.ec2.records import PREFIX_SIZE as PREFIX_SIZE
from marram.cloud.ec2.records import NetworkInterface, Subnet
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

PREFIX_LENGTH = 28
PAGE_SIZE = 256


class AddressPool:
    """What it hands out stays taken in this pool, and in the store once an interface has it.

    It reads a subnet by pages, which are /24s, and only those pages in which it must look.
    """

    def __init__(self, tx: Transaction, subnet: Subnet) -> None:
        self.subnet = subnet
        self._all = _numbers(IPv4Network(subnet.cidr))
        self._reserved = {*self._all[:4], self._all[-1]}
        self._tx = tx
        self._held = tx.total(NetworkInterface, "address_count", "subnet_id", subnet.id)
        self._pages: dict[int, set[int]] = {}

    @property
    def size(self) -> int:
        return len(self._all)

    @property
    def available(self) -> int:
        return self.size - len(self._reserved) - self._held

    def free_addresses(self) -> Iterator[str]:
        for at in range(0, self.size, PAGE_SIZE):
            numbers = self._all[at : at + PAGE_SIZE]
            page = self._page_of(numbers[0])
            if self._tx.total(NetworkInterface, "address_count", "only_page", page) < PAGE_SIZE:
                taken = self._taken_near(numbers[0])
                yield from (str(IPv4Address(number)) for number in numbers if number not in taken)

    def free_prefixes(self) -> Iterator[str]:
        """From the top, as single addresses come from the bottom and would break them up."""
        for first in reversed(self._all[::PREFIX_SIZE]):
            if self._taken_near(first).isdisjoint(range(first, first + PREFIX_SIZE)):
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
        if not (taken := self._taken_near(numbers[0])).isdisjoint(numbers):
            raise AwsError("InvalidIPAddress.InUse", f"{name} is in use in {where}.")
        taken.update(numbers)
        self._held += len(numbers)
        return name

    def _page_of(self, number: int) -> tuple[str, str]:
        return self.subnet.id, inet_ntoa(number.to_bytes(4)).rpartition(".")[0]

    def _taken_near(self, number: int) -> set[int]:
        """It is right for the number's own page, and no other."""
        if (index := number // PAGE_SIZE) not in self._pages:
            interfaces = self._tx.all(NetworkInterface, pages=self._page_of(number))
            self._pages[index] = self._reserved.union(*map(_held_by, interfaces))
        return self._pages[index]


def _held_by(interface: NetworkInterface) -> Iterator[int]:
    # Every allocation reads a whole page, and `ipaddress` parses far more slowly.
    for address in (interface.address, *interface.secondary_addresses):
        yield int.from_bytes(inet_aton(address))
    for prefix in interface.prefixes:
        first = int.from_bytes(inet_aton(prefix.partition("/")[0]))
        yield from range(first, first + PREFIX_SIZE)


def _numbers(block: IPv4Network) -> range:
    first = int(block.network_address)
    return range(first, first + (1 << 32 - block.prefixlen))
