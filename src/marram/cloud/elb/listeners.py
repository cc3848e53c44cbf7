"""Listeners, and their certificates."""

from collections.abc import Mapping

from marram.cloud.elb.limits import CERTIFICATES_PER_BALANCER, LISTENERS_PER_BALANCER, check_limit
from marram.cloud.elb.records import (
    HTTP_PROTOCOLS,
    SECURE_PROTOCOLS,
    Action,
    Listener,
    LoadBalancer,
    Protocol,
    new_elb_id,
)
from marram.cloud.elb.routing import listeners_of, rules_of
from marram.cloud.elb.rules import new_rule
from marram.cloud.elb.tls_policies import ALPN_POLICIES, DEFAULT_SSL_POLICY, SSL_POLICIES
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown


def new_listener(
    tx: Transaction,
    balancer: LoadBalancer,
    protocol: Protocol,
    port: int,
    action: Action,
    *,
    action_order: int | None = None,
    default_certificate_id: str | None = None,
    ssl_policy: str | None = None,
    alpn_policy: str | None = None,
    tags: Mapping[str, str] | None = None,
) -> Listener:
    id = new_elb_id()
    draft = Listener(
        id=id,
        account=balancer.account,
        region=balancer.region,
        tags=dict(tags or {}),
        owner=balancer.key,
        load_balancer_id=balancer.id,
        path=f"{balancer.path}/{id}",
        protocol=protocol,
        port=port,
        default_certificate_id=default_certificate_id,
        ssl_policy=ssl_policy,
        alpn_policy=alpn_policy,
    )
    listener = put_listener(tx, draft)
    new_rule(tx, listener, None, (), action, action_order=action_order)
    return listener


def put_listener(tx: Transaction, listener: Listener) -> Listener:
    """Store a new or changed listener, if it fits its load balancer."""
    balancer = tx.require(LoadBalancer, listener.load_balancer_id)
    if (listener.protocol in HTTP_PROTOCOLS) != (balancer.type == "application"):
        message = f"The {balancer.type} load balancer cannot have a {listener.protocol} listener."
        raise AwsError("UnsupportedProtocol", message)
    _check_tls(listener)
    others = [other for other in listeners_of(tx, balancer) if other.id != listener.id]
    if any(other.port == listener.port for other in others):
        message = f"'{balancer.name}' has another listener on port {listener.port}."
        raise AwsError("DuplicateListener", message)
    on = f"on '{balancer.name}'"
    check_limit("TooManyListeners", len(others) + 1, LISTENERS_PER_BALANCER, f"listeners {on}")
    count = sum(len(each.sni_certificate_ids) for each in (listener, *others))
    check_limit("TooManyCertificates", count, CERTIFICATES_PER_BALANCER, f"certificates {on}")
    policy = DEFAULT_SSL_POLICY if listener.protocol in SECURE_PROTOCOLS else None
    return tx.update(listener, ssl_policy=listener.ssl_policy or policy)


def delete_listener(tx: Transaction, listener: Listener) -> None:
    for rule in rules_of(tx, listener):
        tx.delete(rule)
    tx.delete(listener)


def check_ssl_policy(name: str) -> None:
    if name not in SSL_POLICIES:
        message = f"Marram has no SSL policy {shown(name)}. DescribeSSLPolicies lists them."
        raise AwsError("SSLPolicyNotFound", message)


def _check_tls(listener: Listener) -> None:
    subject = f"The {listener.protocol} listener on port {listener.port}"
    if listener.protocol not in SECURE_PROTOCOLS:
        if listener.certificate_ids or listener.ssl_policy:
            raise AwsError("ValidationError", f"{subject} takes no certificate or SSL policy.")
    elif listener.default_certificate_id is None:
        raise AwsError("ValidationError", f"{subject} needs a certificate.")
    if listener.ssl_policy:
        check_ssl_policy(listener.ssl_policy)
    if listener.alpn_policy and listener.protocol != "TLS":
        raise AwsError("ValidationError", f"{subject} takes no ALPN policy. Only TLS ones do.")
    if listener.alpn_policy and listener.alpn_policy not in ALPN_POLICIES:
        names = ", ".join(ALPN_POLICIES)
        message = f"The ALPN policy {shown(listener.alpn_policy)} is none of {names}."
        raise AwsError("ALPNPolicyNotFound", message)
