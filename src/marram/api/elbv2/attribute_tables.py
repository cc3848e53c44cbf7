"""Every attribute of each type of load balancer, listener and target group, by AWS's key."""

from marram.api.elbv2.actions import WEEK_SECONDS
from marram.api.elbv2.attribute_kinds import (
    FLAG,
    Fixed,
    InEffect,
    Recorded,
    ResponseHeader,
    Table,
    choice,
    number,
    text_of,
)
from marram.api.elbv2.text import printable, token

TEXT = text_of(printable(0, 1024))
CROSS_ZONE = "load_balancing.cross_zone.enabled"


def _logs(kind: str) -> Table:
    return {
        f"{kind}_logs.s3.enabled": Fixed("false"),
        f"{kind}_logs.s3.bucket": Recorded("", TEXT),
        f"{kind}_logs.s3.prefix": Recorded("", TEXT),
    }


_ANY_BALANCER: Table = {
    "deletion_protection.enabled": InEffect("deletion_protection", FLAG),
    "ipv6.deny_all_igw_traffic": Recorded("false", FLAG),
    "zonal_shift.config.enabled": Recorded("false", FLAG),
    **_logs("access"),
}
APPLICATION_BALANCER: Table = {
    **_ANY_BALANCER,
    **_logs("connection"),
    **_logs("health_check"),
    CROSS_ZONE: Fixed("true"),
    "idle_timeout.timeout_seconds": InEffect("idle_timeout_seconds", number(1, 4000)),
    "client_keep_alive.seconds": Fixed("3600"),
    "routing.http2.enabled": InEffect("http2", FLAG),
    "routing.http.desync_mitigation_mode": Fixed("defensive"),
    "routing.http.drop_invalid_header_fields.enabled": InEffect("drop_invalid_headers", FLAG),
    "routing.http.preserve_host_header.enabled": InEffect("preserve_host_header", FLAG),
    "routing.http.x_amzn_tls_version_and_cipher_suite.enabled": InEffect("tls_headers", FLAG),
    "routing.http.x_amzn_tls_kx.enabled": Fixed("false"),
    "routing.http.xff_client_port.enabled": InEffect("xff_client_port", FLAG),
    "routing.http.xff_header_processing.mode": InEffect(
        "xff_mode", choice("append", "preserve", "remove")
    ),
    "waf.fail_open.enabled": Recorded("false", FLAG),
}
NETWORK_BALANCER: Table = {
    **_ANY_BALANCER,
    CROSS_ZONE: Recorded("false", FLAG),
    "dns_record.client_routing_policy": Recorded(
        "any_availability_zone",
        choice(
            "any_availability_zone",
            "availability_zone_affinity",
            "partial_availability_zone_affinity",
        ),
    ),
    "secondary_ips.auto_assigned.per_subnet": Fixed("0"),
}

_RESPONSE_HEADERS = {
    "Strict-Transport-Security": TEXT,
    "Access-Control-Allow-Origin": TEXT,
    "Access-Control-Allow-Methods": TEXT,
    "Access-Control-Allow-Headers": TEXT,
    "Access-Control-Allow-Credentials": choice("true"),
    "Access-Control-Expose-Headers": TEXT,
    "Access-Control-Max-Age": TEXT,
    "Content-Security-Policy": TEXT,
    "X-Content-Type-Options": choice("nosniff"),
    "X-Frame-Options": TEXT,
}
_RENAMED_HEADERS = (
    *("tls_version", "tls_cipher_suite", "mtls_clientcert", "mtls_clientcert_serial_number"),
    *(f"mtls_clientcert_{part}" for part in ("issuer", "subject", "validity", "leaf")),
)
_HTTP_LISTENER: Table = {
    "routing.http.response.server.enabled": InEffect("server_header", FLAG),
    **{
        f"routing.http.response.{name.lower().replace('-', '_')}.header_value": ResponseHeader(
            name, values
        )
        for name, values in _RESPONSE_HEADERS.items()
    },
}
_TCP_LISTENER: Table = {
    "tcp.idle_timeout.seconds": InEffect("tcp_idle_timeout_seconds", number(60, 6000))
}
LISTENERS: dict[str, Table] = {
    "HTTP": _HTTP_LISTENER,
    "HTTPS": {
        **_HTTP_LISTENER,
        **{
            f"routing.http.request.x_amzn_{name}.header_name": Fixed("")
            for name in _RENAMED_HEADERS
        },
    },
    "TCP": _TCP_LISTENER,
    "TCP_UDP": _TCP_LISTENER,
    "TLS": {},
    "UDP": {},
}

_ANY_GROUP: Table = {
    "deregistration_delay.timeout_seconds": InEffect(
        "deregistration_delay_seconds", number(0, 3600)
    ),
    "stickiness.enabled": InEffect("sticky", FLAG),
    CROSS_ZONE: Recorded(
        "use_load_balancer_configuration",
        choice("true", "false", "use_load_balancer_configuration"),
    ),
    "target_group_health.dns_failover.minimum_healthy_targets.count": Fixed("1"),
    "target_group_health.dns_failover.minimum_healthy_targets.percentage": Fixed("off"),
    "target_group_health.unhealthy_state_routing.minimum_healthy_targets.count": Fixed("1"),
    "target_group_health.unhealthy_state_routing.minimum_healthy_targets.percentage": Fixed("off"),
}
APPLICATION_GROUP: Table = {
    **_ANY_GROUP,
    "stickiness.type": InEffect("stickiness_type", choice("lb_cookie", "app_cookie")),
    "stickiness.lb_cookie.duration_seconds": InEffect("lb_cookie_seconds", number(1, WEEK_SECONDS)),
    "stickiness.app_cookie.cookie_name": InEffect("app_cookie_name", text_of(token(0, 128))),
    "stickiness.app_cookie.duration_seconds": InEffect(
        "app_cookie_seconds", number(1, WEEK_SECONDS)
    ),
    "load_balancing.algorithm.type": InEffect(
        "algorithm", choice("round_robin", "least_outstanding_requests", "weighted_random")
    ),
    "load_balancing.algorithm.anomaly_mitigation": Fixed("off"),
    "slow_start.duration_seconds": InEffect("slow_start_seconds", number(30, 900, or_zero=True)),
}
HTTP2_GROUP: Table = {
    **APPLICATION_GROUP,
    "routing.http2.rst_stream_error_forwarding.enabled": Fixed("false"),
    "waf.http2.traffic_inspection_behavior": Recorded(
        "inspect_immediately", choice("inspect_immediately", "inspect_after_sufficient_data")
    ),
}
NETWORK_GROUP: Table = {
    **_ANY_GROUP,
    "stickiness.type": InEffect("stickiness_type", choice("source_ip")),
    "preserve_client_ip.enabled": InEffect("preserve_client_ip", FLAG),
    "proxy_protocol_v2.enabled": InEffect("proxy_protocol_v2", FLAG),
    "deregistration_delay.connection_termination.enabled": InEffect("terminate_when_drained", FLAG),
    "target_health_state.unhealthy.connection_termination.enabled": InEffect(
        "terminate_when_unhealthy", FLAG
    ),
    "target_health_state.unhealthy.draining_interval_seconds": Fixed("0"),
}
