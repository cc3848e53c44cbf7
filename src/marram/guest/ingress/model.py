"""What is wanted, in the shapes of the ELBv2 API. A Member is stored, so new fields need defaults.

Until it is deployed, an action has the `id` of a planned target group in place of an ARN.
"""

from typing import Any

from msgspec import Struct

Shape = dict[str, Any]
Pairs = dict[str, str]


class TargetGroup(Struct, frozen=True, kw_only=True):
    id: str
    source: str
    """The key of the Ingress or Service that asks for it."""
    identity: Pairs
    """What cannot change without a new target group."""
    port: int
    health_check: Shape
    attributes: Pairs
    tags: Pairs
    service: str
    """In the source's namespace."""
    service_port: int | str
    node_labels: Pairs
    open_ports: list[Shape]
    """Those that the load balancer must reach, as in a TargetGroupBinding."""

    @property
    def namespace(self) -> str:
        return self.source.partition("/")[0]


class Rule(Struct, frozen=True):
    conditions: list[Shape]
    action: Shape
    tags: Pairs = {}


class Listener(Struct, frozen=True, kw_only=True):
    port: int
    protocol: str
    rules: list[Rule] = []
    default: Shape | None = None
    certificates: list[str] = []
    ssl_policy: str | None = None
    alpn_policy: str | None = None
    attributes: Pairs = {}
    cidrs: list[str] | None = None
    wants_client_certificates: bool = False

    @property
    def is_secure(self) -> bool:
        return self.protocol in ("HTTPS", "TLS")


class Subnets(Struct, frozen=True):
    names: list[str] = []
    """Ids, or the values of Name tags."""
    tags: dict[str, list[str]] = {}


class Balancer(Struct, frozen=True, kw_only=True):
    """None is for what nobody has said."""

    name: str | None = None
    scheme: str | None = None
    subnets: Subnets | None = None
    addresses: dict[str, list[str]] | None = None
    """By their member of a subnet mapping, one for each subnet."""
    security_groups: list[str] | None = None
    opens_nodes: bool | None = None
    ssl_redirect: int | None = None


class Member(Struct, frozen=True, kw_only=True):
    """All that one Ingress or Service asks of its load balancer."""

    source: str
    order: int = 0
    balancer: Balancer
    attributes: Pairs
    tags: Pairs
    listeners: list[Listener]
    target_groups: list[TargetGroup]
    uncovered_hosts: list[str] = []
    """Those whose certificates are yet to be found in ACM."""


class Note(Struct, frozen=True):
    """A warning for one member, or with no `source`, for all."""

    source: str | None
    message: str


class Plan(Struct, frozen=True, kw_only=True):
    type: str
    scheme: str
    balancer: Balancer
    attributes: Pairs
    tags: Pairs
    listeners: list[Listener]
    target_groups: list[TargetGroup]
    gaps: list[Note]
    """What members count on each other for, and none gives."""

    @property
    def has_own_group(self) -> bool:
        """The security group that nodes let in. It lets clients in too, unless others are named."""
        return not self.balancer.security_groups or bool(self.balancer.opens_nodes)
