"""Listeners, and their certificates."""

from collections.abc import Iterable
from typing import Any, get_args

from msgspec.structs import replace

from marram.api.elbv2.actions import action_members, action_shapes, read_action
from marram.api.elbv2.lookup import BALANCER, LISTENER, Context, condition_keys, creation
from marram.api.elbv2.parameters import needed, one_of, refuse_value
from marram.api.elbv2.tagging import tagged
from marram.api.operation import Access, Call, Shape, any_resource, operation
from marram.cloud.acm.certificates import Certificate, find_certificate
from marram.cloud.elb import listeners
from marram.cloud.elb.records import SECURE_PROTOCOLS, Listener, LoadBalancer, Protocol
from marram.cloud.elb.routing import listeners_of, rules_of
from marram.cloud.elb.rules import check_action, default_rule, set_action
from marram.cloud.elb.tls_policies import DEFAULT_SSL_POLICY
from marram.wire.errors import AwsError, shown

MEMBERS = [
    *("Protocol", "Port", "SslPolicy", "AlpnPolicy", "Certificates"),
    *action_members("DefaultActions"),
]
NO_TLS: dict[str, Any] = dict.fromkeys(("default_certificate_id", "ssl_policy", "alpn_policy"))
NO_MUTUAL_TLS = {
    "MutualAuthentication.Mode": "off",
    "MutualAuthentication.AdvertiseTrustStoreCaNames": "off",
}


def _conditions(request: Shape) -> Context:
    return condition_keys(
        ListenerProtocol=[request.get("Protocol")], SecurityPolicy=[request.get("SslPolicy")]
    )


def _creation(call: Call, request: Shape) -> Iterable[Access]:
    on = BALANCER.access_to(call, request["LoadBalancerArn"], _conditions(request))
    arn = on.resource.replace(":loadbalancer/", ":listener/", 1)
    return creation("CreateListener", request, on, f"{arn}/*")


@operation(
    "elbv2",
    "CreateListener",
    access=_creation,
    honours=["LoadBalancerArn", "Tags", *MEMBERS],
    defaults=NO_MUTUAL_TLS,
)
def create_listener(call: Call, request: Shape) -> Shape:
    balancer = BALANCER.of(call, request)
    protocol, port = needed(request, "Protocol"), needed(request, "Port")
    tls = _tls_settings(call, request, protocol)
    action, order = read_action(call, request["DefaultActions"])
    tags = tagged({}, request)
    for twin in LISTENER.all(call, load_balancer_id=balancer.id, protocol=protocol):
        usual = {**NO_TLS, "ssl_policy": twin.ssl_policy and DEFAULT_SSL_POLICY}
        same = twin == replace(twin, port=port, tags=twin.tags | tags, **usual | tls)
        if same and default_rule(call.tx, twin).action == action:
            return {"Listeners": [_shape(call, twin)]}
    listener = listeners.new_listener(
        call.tx, balancer, protocol, port, action, action_order=order, tags=tags, **tls
    )
    return {"Listeners": [_shape(call, listener)]}


@operation(
    "elbv2",
    "ModifyListener",
    access=LISTENER.access(_conditions),
    honours=["ListenerArn", *MEMBERS],
    defaults=NO_MUTUAL_TLS,
)
def modify_listener(call: Call, request: Shape) -> Shape:
    former = LISTENER.of(call, request)
    protocol, port = request.get("Protocol", former.protocol), request.get("Port", former.port)
    tls = _tls_settings(call, request, protocol)
    if protocol not in SECURE_PROTOCOLS:
        if tls.get("ssl_policy") == former.ssl_policy:
            tls["ssl_policy"] = None  # Terraform sends back the policy that it last read.
        tls = {**NO_TLS, "sni_certificate_ids": (), **tls}
    listener = listeners.put_listener(call.tx, replace(former, protocol=protocol, port=port, **tls))
    if actions := request.get("DefaultActions"):
        set_action(call.tx, default_rule(call.tx, listener), *read_action(call, actions))
    for rule in rules_of(call.tx, listener):
        check_action(call.tx, listener, rule.action)
    return {"Listeners": [_shape(call, listener)]}


@operation(
    "elbv2",
    "DescribeListeners",
    access=any_resource,
    honours=["LoadBalancerArn", "ListenerArns"],
    page_key=lambda listener: f"{listener['Port']:05}{listener['ListenerArn'][-16:]}",
)
def describe_listeners(call: Call, request: Shape) -> Shape:
    if one_of(request, "LoadBalancerArn", "ListenerArns", required=True) == "ListenerArns":
        found = LISTENER.require_all(call, request["ListenerArns"])
    else:
        found = listeners_of(call.tx, BALANCER.of(call, request))
    return {"Listeners": [_shape(call, listener) for listener in found]}


@operation("elbv2", "DeleteListener", access=LISTENER.access(), honours=["ListenerArn"])
def delete_listener(call: Call, request: Shape) -> Shape:
    listeners.delete_listener(call.tx, LISTENER.of(call, request))
    return {}


@operation(
    "elbv2",
    "AddListenerCertificates",
    access=LISTENER.access(),
    honours=["ListenerArn", "Certificates.CertificateArn"],
)
def add_listener_certificates(call: Call, request: Shape) -> Shape:
    listener = LISTENER.of(call, request)
    added = [_certificate_id(call, item) for item in needed(request, "Certificates")]
    ids = tuple(dict.fromkeys([*listener.sni_certificate_ids, *added]))
    listeners.put_listener(call.tx, replace(listener, sni_certificate_ids=ids))
    return {"Certificates": [_certificate(call, id, False) for id in dict.fromkeys(added)]}


@operation(
    "elbv2",
    "RemoveListenerCertificates",
    access=LISTENER.access(),
    honours=["ListenerArn", "Certificates.CertificateArn"],
)
def remove_listener_certificates(call: Call, request: Shape) -> Shape:
    listener = LISTENER.of(call, request)
    arns = {needed(item, "CertificateArn") for item in request["Certificates"]}
    gone = {id for id in listener.certificate_ids if call.tx.require(Certificate, id).arn in arns}
    if gone.difference(listener.sni_certificate_ids):
        message = "The default certificate cannot be removed. ModifyListener replaces it."
        raise AwsError("OperationNotPermitted", message)
    kept = tuple(id for id in listener.sni_certificate_ids if id not in gone)
    call.tx.update(listener, sni_certificate_ids=kept)
    return {}


@operation(
    "elbv2",
    "DescribeListenerCertificates",
    access=any_resource,
    honours=["ListenerArn"],
    page_key=lambda item: "" if item["IsDefault"] else item["CertificateArn"],
)
def describe_listener_certificates(call: Call, request: Shape) -> Shape:
    listener = LISTENER.of(call, request)
    listed = [_certificate(call, id, False) for id in listener.sni_certificate_ids]
    if id := listener.default_certificate_id:
        listed.append(_certificate(call, id, True))
    return {"Certificates": listed}


def _tls_settings(call: Call, request: Shape, protocol: str) -> dict[str, Any]:
    """The listener's fields that the request sets."""
    refuse_value(request, "Protocol", get_args(Protocol))
    settings = {}
    if policy := request.get("SslPolicy"):
        settings["ssl_policy"] = policy
    if certificate := _only(request, "Certificates"):
        settings["default_certificate_id"] = _certificate_id(call, certificate)
    if (alpn := _only(request, "AlpnPolicy")) and (alpn != "None" or protocol == "TLS"):
        settings["alpn_policy"] = alpn
    return settings


def _only(request: Shape, member: str) -> Any:
    items = request.get(member, ())
    if len(items) > 1:
        raise AwsError("ValidationError", f"{member} has {len(items)} items, and takes only one.")
    return items[0] if items else None


def _certificate_id(call: Call, item: Shape) -> str:
    arn = needed(item, "CertificateArn")
    certificate = find_certificate(call.tx, call.account, call.region, arn)
    if certificate is None:
        raise AwsError("CertificateNotFound", f"The certificate {shown(arn)} does not exist.")
    return certificate.id


def _certificate(call: Call, id: str, is_default: bool | None = None) -> Shape:
    return {"CertificateArn": call.tx.require(Certificate, id).arn, "IsDefault": is_default}


def _shape(call: Call, listener: Listener) -> Shape:
    id = listener.default_certificate_id
    return {
        "ListenerArn": listener.arn,
        "LoadBalancerArn": call.tx.require(LoadBalancer, listener.load_balancer_id).arn,
        "Protocol": listener.protocol,
        "Port": listener.port,
        "Certificates": [_certificate(call, id)] if id else None,
        "SslPolicy": listener.ssl_policy,
        "AlpnPolicy": [listener.alpn_policy] if listener.alpn_policy else None,
        "MutualAuthentication": {"Mode": "off"} if listener.protocol == "HTTPS" else None,
        "DefaultActions": action_shapes(call, default_rule(call.tx, listener)),
    }
