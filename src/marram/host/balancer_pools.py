"""Compiles a target group: HAProxy's backend for it, and its health check."""

from collections.abc import Iterator

from marram.cloud.elb.records import HTTP_PROTOCOLS, GroupAttributes, Target, TargetGroup
from marram.host.balancer_rules import header_test, set_cookies
from marram.host.balancer_text import Files, exactly, section
from marram.linux.balancing import Check, Pool, Server

ALGORITHMS = {
    "round_robin": "roundrobin",
    "least_outstanding_requests": "leastconn",
    "weighted_random": "random(1)",
}
TARGET_COOKIES = ("AWSALB", "AWSALBCORS")
APPLICATION_COOKIE = "AWSALBAPP-0"
BAD_GATEWAY = (
    "HTTP/1.1 502 Bad Gateway\r\nContent-Type: text/plain\r\nContent-Length: 16\r\n\r\n"
    "502 Bad Gateway\n"
)


def pool_of(group: TargetGroup, targets: list[Target], idle_seconds: int, files: Files) -> Pool:
    http, attributes = group.protocol in HTTP_PROTOCOLS, group.attributes
    lines = _http_lines(group, files) if http else _tcp_lines(attributes, idle_seconds)
    return Pool(
        section=section(f"backend {group.id}", *lines),
        server_options=" ".join(_server_options(group)),
        servers={
            t.id: Server(address=t.address, port=t.port, draining=t.draining_until is not None)
            for t in targets
        },
        check=_check(group),
        cuts_removed=http or attributes.terminate_when_drained,
        cuts_unhealthy=not http and attributes.terminate_when_unhealthy,
    )


def _http_lines(group: TargetGroup, files: Files) -> Iterator[str]:
    yield "mode http"
    yield f"balance {ALGORITHMS[group.attributes.algorithm]}"
    # To AWS, a target that takes no connection is a 502, and only having none is a 503.
    yield f"errorfile 503 {files.path(BAD_GATEWAY)}"
    unavailable = r"content-type text/plain string 503\ Service\ Temporarily\ Unavailable\n"
    yield f"http-request return status 503 {unavailable} if {{ nbsrv eq 0 }}"
    if group.protocol_version != "HTTP1":
        yield "http-request return status 464 if { fc_http_major 1 }"
    if group.attributes.sticky:
        yield from _stickiness(group.attributes)


def _stickiness(attributes: GroupAttributes) -> Iterator[str]:
    """A cookie names a server. If that one is out of service, the algorithm chooses anew."""
    names: tuple[str, ...] = TARGET_COOKIES
    seconds, when = attributes.lb_cookie_seconds, ""
    if attributes.stickiness_type == "app_cookie":
        names, seconds = (APPLICATION_COOKIE,), attributes.app_cookie_seconds
        own = header_test("res", "set-cookie", exactly(attributes.app_cookie_name) + "=")
        yield f"acl in_session {own}"
        yield "acl in_session var(txn.in_session) -m found"
        yield f"http-request set-var(txn.in_session) req.cook({APPLICATION_COOKIE})"
        when = "if in_session"
    for name in names:
        yield f"use-server %[req.cook({name})] if {{ req.cook({name}) -m found }}"
    yield from set_cookies(names, "%[srv_name]", str(seconds), when)


def _tcp_lines(attributes: GroupAttributes, idle_seconds: int) -> Iterator[str]:
    yield f"timeout server {idle_seconds}s"
    yield from ("balance source", "hash-type consistent") if attributes.sticky else ()
    if attributes.preserve_client_ip:
        yield "source 0.0.0.0 usesrc clientip"


def _server_options(group: TargetGroup) -> Iterator[str]:
    # A slow start climbs in steps of the weight.
    yield "weight 100"
    multiplexed = group.protocol_version in ("HTTP2", "GRPC")
    if group.protocol in ("HTTPS", "TLS"):
        yield "ssl verify none alpn h2" if multiplexed else "ssl verify none"
    if multiplexed:
        yield "proto h2"
    if group.attributes.proxy_protocol_v2:
        yield "send-proxy-v2"
    if seconds := group.attributes.slow_start_seconds:
        yield f"slowstart {seconds}s"


def _check(group: TargetGroup) -> Check:
    check = group.health_check
    ranges = (each.split("-") for each in (check.matcher or "200").split(","))
    return Check(
        kind="TCP" if check.protocol == "TCP" else group.protocol_version or "HTTP1",
        tls=check.protocol == "HTTPS",
        proxy_protocol=group.attributes.proxy_protocol_v2,
        port=check.port,
        path=check.path or "/",
        statuses=[[int(ends[0]), int(ends[-1])] for ends in ranges],
        interval=check.interval_seconds,
        timeout=check.timeout_seconds,
        healthy_threshold=check.healthy_threshold,
        unhealthy_threshold=check.unhealthy_threshold,
    )
