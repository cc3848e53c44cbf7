"""Load balancers' records. Every value in them is validated and canonical.

An id is 16 hex digits, so a host may make names of it. Users' text is printable ASCII, and may
hold quotes and any other syntax: it must reach the data plane as data.
"""

import secrets
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import msgspec

from marram.cloud.ec2.records import Vpc
from marram.cloud.record import Record

BalancerType = Literal["application", "network"]
Scheme = Literal["internet-facing", "internal"]
Protocol = Literal["HTTP", "HTTPS", "TCP", "TLS", "UDP", "TCP_UDP"]
ProtocolVersion = Literal["HTTP1", "HTTP2", "GRPC"]
CheckProtocol = Literal["HTTP", "HTTPS", "TCP"]
TargetType = Literal["instance", "ip"]

HTTP_PROTOCOLS = ("HTTP", "HTTPS")
SECURE_PROTOCOLS = ("HTTPS", "TLS")
UDP_PROTOCOLS = ("UDP", "TCP_UDP")


def new_elb_id() -> str:
    return secrets.token_hex(8)


def elb_arn(record: Record, resource: str) -> str:
    return f"arn:aws:elasticloadbalancing:{record.region}:{record.account}:{resource}"


class Attributes(msgspec.Struct, frozen=True, kw_only=True):
    """A field for each attribute that has an effect."""

    recorded: dict[str, str] = {}
    """The others that were set, by AWS's key."""


class BalancerAttributes(Attributes, frozen=True, kw_only=True):
    """All but the first are for application load balancers."""

    deletion_protection: bool = False
    idle_timeout_seconds: int = 60
    http2: bool = True
    drop_invalid_headers: bool = False
    preserve_host_header: bool = False
    tls_headers: bool = False
    """Whether targets get `x-amzn-tls-version` and `x-amzn-tls-cipher-suite`."""
    xff_client_port: bool = False
    xff_mode: Literal["append", "preserve", "remove"] = "append"


class Attachment(msgspec.Struct, frozen=True, kw_only=True):
    """A load balancer's place in one zone."""

    zone: str
    subnet_id: str
    interface_id: str
    address: str
    public_address: str | None = None
    """Set on an internet-facing one. EC2's records lead it to the interface, as for an instance."""
    allocation_id: str | None = None
    chose_address: bool = False
    """Whether the private address was asked for."""


class LoadBalancer(Record, frozen=True, kw_only=True):
    """It owns its listeners and its interfaces. Once it is `deleting`, the API has forgotten it."""

    kind = "load-balancer"

    name: str
    type: BalancerType
    scheme: Scheme
    host_id: str
    vpc_id: str
    dns_name: str
    """In lower case."""
    attachments: tuple[Attachment, ...]
    """The oldest first. Its name leads there, and it reaches targets from there."""
    group_ids: tuple[str, ...]
    """Also on its interfaces. A network load balancer may have none, and then nothing filters."""
    attributes: BalancerAttributes = BalancerAttributes()
    private_link_rules: str | None = None
    capacity_units: int | None = None
    """These two are recorded only."""

    @property
    def path(self) -> str:
        return f"{'app' if self.type == 'application' else 'net'}/{self.name}/{self.id}"

    @property
    def arn(self) -> str:
        return elb_arn(self, f"loadbalancer/{self.path}")

    @property
    def addresses(self) -> tuple[str, ...]:
        """What its name resolves to."""
        return tuple(each.public_address or each.address for each in self.attachments)

    def uses(self) -> Iterable[str]:
        return [Vpc.key_of(self.vpc_id)]


class ListenerAttributes(Attributes, frozen=True, kw_only=True):
    tcp_idle_timeout_seconds: int = 350
    server_header: bool = True
    """Whether a response that has no `Server` header gets `awselb/2.0`."""
    response_headers: dict[str, str] = {}
    """Set on every response. The names are from a fixed list, and the values are users' text."""


class Listener(Record, frozen=True, kw_only=True):
    """Owned by its load balancer. It owns its rules, of which it always has the default one."""

    kind = "listener"

    load_balancer_id: str
    path: str
    """Its load balancer's, and its own id."""
    protocol: Protocol
    port: int
    default_certificate_id: str | None = None
    sni_certificate_ids: tuple[str, ...] = ()
    """They may include the default one."""
    ssl_policy: str | None = None
    """A key of `SSL_POLICIES`, on an HTTPS or TLS listener."""
    alpn_policy: str | None = None
    """A key of `ALPN_POLICIES`. Only a TLS listener may have one."""
    attributes: ListenerAttributes = ListenerAttributes()

    @property
    def arn(self) -> str:
        return elb_arn(self, f"listener/{self.path}")

    @property
    def certificate_ids(self) -> tuple[str, ...]:
        """Each once, the default one first."""
        ids = (self.default_certificate_id, *self.sni_certificate_ids)
        return tuple(dict.fromkeys(filter(None, ids)))

    def uses(self) -> Iterable[str]:
        return [f"certificate/{id}" for id in self.certificate_ids]


class QueryPair(msgspec.Struct, frozen=True, kw_only=True):
    key: str | None = None
    """None matches any key."""
    value: str


class Condition(msgspec.Struct, frozen=True, kw_only=True):
    """Holds if any of its values matches.

    `*` and `?` are wildcards in hosts, paths, headers and queries, and in a query a backslash makes
    one literal. Only paths and methods are compared with case. A source is a CIDR block of either
    IP version, as it was given, so perhaps with a host's bits set.
    """

    field: Literal[
        "host-header",
        "path-pattern",
        "http-header",
        "http-request-method",
        "query-string",
        "source-ip",
    ]
    values: tuple[str, ...] = ()
    header: str | None = None
    """The name that `http-header` looks at: an HTTP token."""
    pairs: tuple[QueryPair, ...] = ()
    """What `query-string` has in place of `values`."""


class WeightedGroup(msgspec.Struct, frozen=True, kw_only=True):
    target_group_id: str
    weight: int = 1
    """From 0 to 999."""


class Forward(msgspec.Struct, frozen=True, kw_only=True, tag="forward"):
    groups: tuple[WeightedGroup, ...]
    sticky: bool = False
    """Whether a client keeps to the group that it first got, for `sticky_seconds`."""
    sticky_seconds: int | None = None


class Redirect(msgspec.Struct, frozen=True, kw_only=True, tag="redirect"):
    """`#{protocol}`, `#{host}`, `#{port}`, `#{path}` and `#{query}` stand for the request's.

    `#{path}` lacks the leading slash, and `#{query}` the question mark.
    """

    status: Literal[301, 302]
    protocol: str = "#{protocol}"
    """Or else `HTTP` or `HTTPS`."""
    host: str = "#{host}"
    port: str = "#{port}"
    path: str = "/#{path}"
    query: str = "#{query}"


class FixedResponse(msgspec.Struct, frozen=True, kw_only=True, tag="fixed-response"):
    status: int
    content_type: str | None = None
    body: str | None = None
    """Any text, with newlines too."""


Action = Forward | Redirect | FixedResponse


class Rule(Record, frozen=True, kw_only=True):
    """Owned by its listener. The first rule whose conditions all hold decides a request."""

    kind = "listener-rule"

    load_balancer_id: str
    listener_id: str
    path: str
    """Its listener's, and its own id."""
    priority: int | None
    """The lowest comes first. None marks the default rule, which comes last."""
    conditions: tuple[Condition, ...] = ()
    action: Action
    action_order: int | None = None
    """Only shown again, since a rule has one action."""

    @property
    def arn(self) -> str:
        return elb_arn(self, f"listener-rule/{self.path}")

    @property
    def target_group_ids(self) -> tuple[str, ...]:
        groups = self.action.groups if isinstance(self.action, Forward) else ()
        return tuple(group.target_group_id for group in groups)

    def uses(self) -> Iterable[str]:
        return map(TargetGroup.key_of, self.target_group_ids)


class HealthCheck(msgspec.Struct, frozen=True, kw_only=True):
    protocol: CheckProtocol
    port: int | None = None
    """None for the port on which each target takes traffic."""
    path: str | None = None
    """Set unless the protocol is TCP. For gRPC it is `/package.service/method`."""
    interval_seconds: int = 30
    timeout_seconds: int = 5
    healthy_threshold: int = 5
    unhealthy_threshold: int = 2
    matcher: str | None = None
    """The statuses that pass, gRPC's in a gRPC group, as `200`, `200,202` or `200-299,404`."""


class GroupAttributes(Attributes, frozen=True, kw_only=True):
    deregistration_delay_seconds: int = 300
    sticky: bool = False
    stickiness_type: Literal["lb_cookie", "app_cookie", "source_ip"] = "lb_cookie"
    lb_cookie_seconds: int = 86400
    app_cookie_name: str = ""
    """An HTTP token."""
    app_cookie_seconds: int = 86400
    algorithm: Literal["round_robin", "least_outstanding_requests", "weighted_random"] = (
        "round_robin"
    )
    slow_start_seconds: int = 0
    preserve_client_ip: bool = False
    """This and what follows are for network load balancers."""
    proxy_protocol_v2: bool = False
    terminate_when_drained: bool = False
    terminate_when_unhealthy: bool = True


class TargetGroup(Record, frozen=True, kw_only=True):
    """It owns its targets, and serves at most one load balancer. It may outlast its VPC."""

    kind = "target-group"

    name: str
    vpc_id: str
    target_type: TargetType
    protocol: Protocol
    protocol_version: ProtocolVersion | None = None
    """Set where the protocol is HTTP or HTTPS."""
    port: int
    health_check: HealthCheck
    attributes: GroupAttributes = GroupAttributes()

    @property
    def arn(self) -> str:
        return elb_arn(self, f"targetgroup/{self.name}/{self.id}")


class Target(Record, frozen=True, kw_only=True):
    """One registration. A target that comes back after it has drained has a new `id`."""

    kind = "target"

    target_group_id: str
    target_id: str
    """An instance's id, or an address."""
    address: str
    port: int
    zone: str
    """`all` for an address outside the VPC."""
    draining_until: datetime | None = None
    """Once set, it takes nothing new. At that time the record goes."""

    @property
    def is_instance(self) -> bool:
        return self.target_id != self.address
