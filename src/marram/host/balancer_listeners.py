"""Compiles the part of HAProxy's configuration that clients meet.

A reload closes no connection. An old worker keeps those that it has, and relays each further
request on them to the newest worker, so that old rules and old targets never get one.
"""

from collections.abc import Iterator

from marram.cloud.acm.certificates import Certificate
from marram.cloud.elb.records import BalancerAttributes, Listener, Rule
from marram.cloud.elb.tls_policies import (
    ALPN_POLICIES,
    DEFAULT_SSL_POLICY,
    SSL_POLICIES,
    TLS13_CIPHERS,
)
from marram.host.balancer_rules import rule_lines
from marram.host.balancer_text import Files, literal, section
from marram.linux.balancing import FOLDER

MAX_HEADER_BYTES = 64 * 1024
ADDED_HEADER_BYTES = 8 * 1024


def preamble(attributes: BalancerAttributes) -> str:
    overall = section(
        "global",
        "close-spread-time infinite",
        # For `normalize-uri`.
        "expose-experimental-directives",
        "fd-hard-limit 131072",
        f"tune.bufsize {MAX_HEADER_BYTES + ADDED_HEADER_BYTES}",
        f"tune.maxrewrite {ADDED_HEADER_BYTES}",
        # The default would keep only a few buffers of that size with each thread.
        f"tune.memory.hot-size {8 * 1024 * 1024}",
        "tune.http.maxhdr 1000",
        "h2-workaround-bogus-websocket-clients",
        # Otherwise every reload reads all the system's roots, for a client that nothing uses.
        "httpclient.ssl.verify none",
        # HAProxy does not start with nothing to listen on.
        f"stats socket {FOLDER}/worker.sock",
    )
    defaults = section(
        "defaults",
        "timeout connect 3s",
        f"timeout client {attributes.idle_timeout_seconds}s",
        f"timeout server {attributes.idle_timeout_seconds}s",
        "retries 2",
        "option redispatch 1",
    )
    return f"{overall}\n{defaults}"


def http_listener(
    listener: Listener,
    rules: list[Rule],
    certificates: list[Certificate],
    attributes: BalancerAttributes,
    files: Files,
) -> str:
    relay, socket = f"relay-{listener.port}", f"{FOLDER}/{listener.port}.sock"
    protocols = ("h2", "http/1.1") if attributes.http2 else ("http/1.1",)
    frontend = section(
        f"frontend port-{listener.port}",
        "mode http",
        _bind(listener, certificates, protocols, files),
        f"bind {socket} accept-proxy",
        "option idle-close-on-response",
        "option http-ignore-probes",
        "option http-restrict-req-hdr-names delete" if attributes.drop_invalid_headers else "",
        *(_TLS_HEADERS if attributes.tls_headers and certificates else ()),
        f"http-request set-var-fmt(txn.pool) {relay}-%[fc_http_major] if {{ stopping }}",
        "http-request allow if { var(txn.pool) -m found }",
        *rule_lines(listener, rules, files),
        *_request_headers(listener, attributes),
        *_response_headers(listener),
        "use_backend %[var(txn.pool)]",
    )
    relays = (
        section(
            f"backend {relay}-{version}",
            "mode http",
            "option http-server-close",
            f"server newest {socket} send-proxy-v2 {options}",
        )
        for version, options in ((1, ""), (2, "proto h2 max-reuse 0"))
    )
    return "\n".join([frontend, *relays])


def tcp_listener(
    listener: Listener, group_id: str, certificates: list[Certificate], files: Files
) -> str:
    return section(
        f"frontend port-{listener.port}",
        _bind(listener, certificates, ALPN_POLICIES[listener.alpn_policy or "None"], files),
        f"timeout client {listener.attributes.tcp_idle_timeout_seconds}s",
        f"default_backend {group_id}",
    )


def _bind(
    listener: Listener, certificates: list[Certificate], protocols: tuple[str, ...], files: Files
) -> str:
    if not certificates:
        return f"bind :{listener.port}"
    policy = SSL_POLICIES[listener.ssl_policy or DEFAULT_SSL_POLICY]
    oldest, newest = policy.protocols[0], policy.protocols[-1]
    oldest = "TLSv1.0" if oldest == "TLSv1" else oldest
    # OpenSSL speaks nothing before TLS 1.2 at any other level.
    level = ["@SECLEVEL=0"] if oldest < "TLSv1.2" else []
    ciphers = f"ciphers {':'.join([*policy.ciphers, *level])}" if policy.ciphers else ""
    paths = (files.path(each.certificate + each.chain + each.private_key) for each in certificates)
    listing = files.path("".join(f"{path}\n" for path in paths))
    return (
        f"bind :{listener.port} ssl crt-list {listing} ssl-min-ver {oldest} ssl-max-ver {newest} "
        f"{ciphers} ciphersuites {':'.join(TLS13_CIPHERS)} "
        + (f"alpn {','.join(protocols)}" if protocols else "no-alpn")
    )


_TLS_HEADERS = (
    "http-request set-header x-amzn-tls-version %[ssl_fc_protocol] if { ssl_fc }",
    "http-request set-header x-amzn-tls-cipher-suite %[ssl_fc_cipher] if { ssl_fc }",
)


def _request_headers(listener: Listener, attributes: BalancerAttributes) -> Iterator[str]:
    client = "%[src]:%[src_port]" if attributes.xff_client_port else "%[src]"
    if attributes.xff_mode == "append":
        yield "acl forwarded req.fhdr_cnt(x-forwarded-for) eq 1"
        yield rf"http-request replace-header X-Forwarded-For ^(.*) '\1, {client}' if forwarded"
        yield f"http-request add-header X-Forwarded-For {client} if !forwarded"
    elif attributes.xff_mode == "remove":
        yield "http-request del-header X-Forwarded-For"
    yield f"http-request set-header X-Forwarded-Proto {listener.protocol.lower()}"
    yield f"http-request set-header X-Forwarded-Port {listener.port}"
    # `rand` has 32 bits of state, so more draws would add only cost.
    trace = f"1-%[date,hex,bytes(8),lower]-{listener.id}%[rand,hex,bytes(8),lower]"
    yield "acl traced req.fhdr(x-amzn-trace-id) -m sub Root="
    traced = rf"'^(?:Self=[^;]*;)?(.*)' 'Self={trace};\1' if traced"
    yield f"http-request replace-header X-Amzn-Trace-Id {traced}"
    yield f"http-request set-header X-Amzn-Trace-Id Root={trace} if !traced"
    if not attributes.preserve_host_header:
        if listener.port in (80, 443):
            has_port = "{ req.fhdr(host) -m sub : }"  # cheaper than the expression
            yield rf"http-request replace-header Host '^(.*):\d+$' '\1' if {has_port}"
        else:
            yield rf"http-request replace-header Host '^([^:]+)$' '\1:{listener.port}'"


def _response_headers(listener: Listener) -> Iterator[str]:
    if listener.attributes.server_header:
        yield "http-after-response add-header Server awselb/2.0 if !{ res.fhdr(server) -m found }"
    for name, value in listener.attributes.response_headers.items():
        if value:
            yield f"http-after-response set-header {name} {literal(value)}"
