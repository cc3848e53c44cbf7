"""The Members of a stack, as one Plan."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from msgspec import structs

from marram.guest.ingress import actions
from marram.guest.ingress.model import Balancer, Listener, Member, Note, Pairs, Plan, TargetGroup
from marram.guest.ingress.names import SERVICE, Stack
from marram.guest.ingress.problems import Problem
from marram.guest.ingress.settings import Settings
from marram.wire.errors import shown

T = TypeVar("T")

EVERYWHERE = ["0.0.0.0/0"]


def merge(stack: Stack, members: Iterable[Member], settings: Settings) -> Plan:
    ordered = sorted(members, key=lambda member: (member.order, member.source))
    balancer = Balancer(
        **{
            name: _agreed(
                name.replace("_", "-"), {m.source: getattr(m.balancer, name) for m in ordered}
            )
            for name in Balancer.__struct_fields__
        }
    )
    by_port: dict[int, dict[str, Listener]] = {}
    for member in ordered:
        for listener in member.listeners:
            by_port.setdefault(listener.port, {})[member.source] = listener
    listeners, gaps = [], []
    for port, asked in sorted(by_port.items()):
        listener = _listener(port, asked, balancer.ssl_redirect, settings)
        if listener.is_secure and not listener.certificates:
            lack = (
                f"Port {port} has no certificate. Give certificate-arn, or a host to find one by."
            )
            gaps += [Note(source, lack) for source in asked]
        else:
            listeners.append(listener)
    if balancer.ssl_redirect not in (None, *(each.port for each in listeners if each.is_secure)):
        lack = f"ssl-redirect is {balancer.ssl_redirect}, which is no HTTPS port of listen-ports."
        gaps += [Note(member.source, lack) for member in ordered if member.balancer.ssl_redirect]
    return Plan(
        type="network" if stack.domain == SERVICE else "application",
        scheme=balancer.scheme or settings.default_scheme,
        balancer=balancer,
        attributes=_joined("the attribute", {m.source: m.attributes for m in ordered}),
        tags=_joined("the tag", {m.source: m.tags for m in ordered}),
        listeners=listeners,
        target_groups=_distinct(ordered, actions.target_groups_of(listeners)),
        gaps=gaps,
    )


def _listener(
    port: int, asked: Mapping[str, Listener], ssl_redirect: int | None, settings: Settings
) -> Listener:
    agreed = {
        name: _agreed(f"the {said} of port {port}", {k: getattr(v, name) for k, v in asked.items()})
        for name, said in (
            ("protocol", "protocol"),
            ("default", "default backend"),
            ("ssl_policy", "ssl-policy"),
            ("alpn_policy", "ALPN policy"),
            ("cidrs", "inbound-cidrs"),
        )
    }
    merged = structs.replace(
        next(iter(asked.values())),
        rules=[rule for each in asked.values() for rule in each.rules],
        certificates=list(dict.fromkeys(c for each in asked.values() for c in each.certificates)),
        attributes=_joined("the attribute", {k: v.attributes for k, v in asked.items()}),
        **agreed,
    )
    if merged.cidrs is None:
        merged = structs.replace(merged, cidrs=EVERYWHERE)
    if merged.is_secure and not merged.ssl_policy:
        merged = structs.replace(merged, ssl_policy=settings.default_ssl_policy)
    if any(each.wants_client_certificates for each in asked.values()):
        # It would guard the whole port, so the other members count on it too.
        closed = actions.fixed_response("503", "Mutual authentication is not supported")
        return structs.replace(merged, rules=[], default=closed)
    if merged.protocol == "HTTP" and ssl_redirect:
        to_https = actions.redirect("HTTP_301", Protocol="HTTPS", Port=str(ssl_redirect))
        return structs.replace(merged, rules=[], default=to_https)
    return structs.replace(merged, default=merged.default or actions.fixed_response("404"))


def _distinct(members: list[Member], used: set[str]) -> list[TargetGroup]:
    """The Ingress `a-b` with the Service `c` has the same id as `a` with `b-c`."""
    groups: dict[str, TargetGroup] = {}
    for group in (group for each in members for group in each.target_groups if group.id in used):
        if (other := groups.setdefault(group.id, group)) is not group:
            both = f"{other.source} and {group.source}"
            raise Problem(f"{both} both have a backend known as {group.id}. Rename one of them.")
    return list(groups.values())


def _agreed(subject: str, said: Mapping[str, T | None]) -> T | None:
    given = [(source, value) for source, value in said.items() if value is not None]
    for source, value in given[1:]:
        if value != given[0][1]:
            raise Problem(
                f"The group's Ingresses differ on {subject}: {given[0][0]} has "
                f"{shown(given[0][1])}, and {source} has {shown(value)}."
            )
    return given[0][1] if given else None


def _joined(subject: str, said: Mapping[str, Pairs]) -> Pairs:
    joined = {key: value for pairs in said.values() for key, value in pairs.items()}
    for key in joined:
        _agreed(f"{subject} {key}", {source: pairs.get(key) for source, pairs in said.items()})
    return joined
