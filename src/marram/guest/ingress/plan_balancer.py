"""What Ingresses and Services say of a load balancer in the same way."""

import re

from marram.guest.ingress.annotations import Annotations
from marram.wire.errors import shown


def balancer_name(said: Annotations, annotation: str) -> str | None:
    name = said.text(annotation)
    if name and not re.fullmatch("(?!-|internal-)[A-Za-z0-9-]{1,32}(?<!-)", name):
        raise said.problem(
            annotation,
            "a name has up to 32 letters, digits and inner hyphens, and no `internal-` first",
        )
    return name


def no_ipv6(address_type: str | None) -> list[str]:
    if (address_type or "ipv4").lower() == "ipv4":
        return []
    return [f"The ip-address-type {shown(address_type)} is not supported, so it is ipv4."]


def idle_ranges(said: Annotations, cidrs: list[str] | None) -> list[str]:
    if cidrs is None or not said.items("security-groups"):
        return []
    return ["Its source ranges have no effect: only its security-groups say who may connect."]
