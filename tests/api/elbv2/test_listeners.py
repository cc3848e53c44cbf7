import ssl

from marram.cloud.elb import limits
from marram.cloud.elb.tls_policies import SSL_POLICIES
from tests.support.cloud import refused
from tests.support.ec2 import make_vpc
from tests.support.elb import NOT_FOUND, forward, path, redirect, weighted
from tests.support.iam import tags

SYNTAX = "\"a\" 'b' } %[src] \\ #x ${HOME}"


def condition(field, config, *values, **more):
    return {"Field": field, config: {"Values": list(values), **more}}


def header(*values, name="X-Canary"):
    return condition("http-header", "HttpHeaderConfig", *values, HttpHeaderName=name)


def test_the_default_rule_has_a_stable_arn_and_takes_tags(scene, elb):
    listener, group = scene.listener(scene.balancer()), scene.group()
    (rule,) = elb.describe_rules(ListenerArn=listener)["Rules"]
    arn = rule["RuleArn"]
    assert (rule["Priority"], rule["IsDefault"], rule["Conditions"]) == ("default", True, [])
    elb.add_tags(ResourceArns=[arn], Tags=tags(a="1"))
    elb.modify_listener(ListenerArn=listener, Port=81, DefaultActions=forward(group))
    assert scene.described(arn)["Actions"] == scene.described(listener)["DefaultActions"]
    assert scene.described(arn)["Actions"][0]["TargetGroupArn"] == group
    assert elb.describe_tags(ResourceArns=[arn])["TagDescriptions"][0]["Tags"] == tags(a="1")
    with refused("OperationNotPermitted"):
        elb.delete_rule(RuleArn=arn)
    with refused("OperationNotPermitted"):
        elb.modify_rule(RuleArn=arn, Actions=NOT_FOUND)
    with refused("OperationNotPermitted"):
        elb.set_rule_priorities(RulePriorities=[{"RuleArn": arn, "Priority": 1}])
    elb.delete_listener(ListenerArn=listener)
    with refused("RuleNotFound"):
        scene.described(arn)


def test_groups_named_only_in_forward_config_are_in_use_with_their_weights(scene, elb):
    balancer, blue, green = scene.balancer(), scene.group("blue"), scene.group("green")
    stickiness = {"Enabled": True, "DurationSeconds": 60}
    actions = weighted({blue: 9, green: 0}, TargetGroupStickinessConfig=stickiness)
    assert scene.described(scene.listener(balancer, actions))["DefaultActions"] == actions
    served = elb.describe_target_groups(LoadBalancerArn=balancer)["TargetGroups"]
    assert {each["TargetGroupArn"]: each["LoadBalancerArns"] for each in served} == {
        blue: [balancer],
        green: [balancer],
    }
    with refused("ResourceInUse"):
        elb.delete_target_group(TargetGroupArn=green)
    with refused("TargetGroupAssociationLimit", "'web'"):
        scene.listener(scene.balancer("other"), forward(blue))


def test_rules_come_back_as_they_were_given(scene, elb):
    listener = scene.listener(scene.balancer())
    conditions = [
        header(SYNTAX),
        condition("http-request-method", "HttpRequestMethodConfig", "GET"),
        condition("query-string", "QueryStringConfig", {"Key": "k", "Value": "*"}, {"Value": "v"}),
        condition("source-ip", "SourceIpConfig", "10.1.2.3/8"),
    ]
    config = {"StatusCode": "503", "ContentType": "text/html", "MessageBody": f"<é>\n{SYNTAX}"}
    actions = [{"Type": "fixed-response", "FixedResponseConfig": config, "Order": 1}]
    arn = scene.rule(listener, 1, conditions, actions)
    rule = scene.described(arn)
    assert (rule["Conditions"], rule["Actions"]) == (conditions, actions)

    host = condition("host-header", "HostHeaderConfig", "*.example.com")
    elb.modify_rule(RuleArn=arn, Conditions=[host, *path("/a/*")], Actions=redirect(Port="443"))
    rule = scene.described(arn)
    assert rule["Conditions"] == [
        host | {"Values": ["*.example.com"]},
        condition("path-pattern", "PathPatternConfig", "/a/*") | {"Values": ["/a/*"]},
    ]
    usual = {"Protocol": "#{protocol}", "Host": "#{host}", "Path": "/#{path}", "Query": "#{query}"}
    assert rule["Actions"] == redirect(Port="443", **usual)
    elb.modify_rule(RuleArn=arn, Conditions=rule["Conditions"], Actions=rule["Actions"])
    assert scene.described(arn) == rule


def test_priorities_are_unique_can_be_swapped_and_order_the_pages(scene, elb, monkeypatch):
    listener = scene.listener(scene.balancer())
    late, early = scene.rule(listener, 100), scene.rule(listener, 9)
    with refused("PriorityInUse", "'9'"):
        scene.rule(listener, 9)
    pairs = [{"RuleArn": late, "Priority": 9}, {"RuleArn": early, "Priority": 100}]
    with refused("PriorityInUse"):
        elb.set_rule_priorities(RulePriorities=pairs[:1])
    elb.set_rule_priorities(RulePriorities=pairs)
    pages = elb.get_paginator("describe_rules").paginate(ListenerArn=listener, PageSize=2)
    rules = pages.build_full_result()["Rules"]
    assert [rule["Priority"] for rule in rules] == ["9", "100", "default"]
    assert rules[0]["RuleArn"] == late
    monkeypatch.setattr(limits, "RULES_PER_BALANCER", 2)
    with refused("TooManyRules", "the limit is 2"):
        scene.rule(listener, 3)
    elb.delete_rule(RuleArn=late)
    scene.rule(listener, 9)


def test_bad_rules_name_their_cause_and_change_nothing(scene, cloud):
    listener, group = scene.listener(scene.balancer()), scene.group()
    tcp, grpc = scene.group("tcp", Protocol="TCP"), scene.group("grpc", ProtocolVersion="GRPC")
    far = scene.group("far", VpcId=make_vpc(scene.ec2))
    before = cloud.records()
    for conditions, cause in [
        ([], "at least one condition"),
        (path("/a\nhttp-request deny"), "printable ASCII"),
        (path("/" * 129), "1 to 128"),
        (path(*"abcdef"), "6 condition values"),
        (path("*" * 7), "7 wildcards"),
        (path("/a") + path("/b"), "only one 'path-pattern'"),
        ([{"Field": "cookie", "Values": ["a"]}], "'cookie' is none of"),
        ([{"Field": "host-header", "Values": ["a b"]}], "letters, digits"),
        ([{"Field": "host-header"}], "no values"),
        ([{"Field": "path-pattern", "RegexValues": ["a"]}], "not support Conditions.RegexValues"),
        ([header("a", name="a)b")], "HTTP token"),
        ([header("a", name="Host")], "'host-header' condition"),
        ([condition("source-ip", "SourceIpConfig", "10.0.0.0/33")], "CIDR block"),
        ([condition("source-ip", "HostHeaderConfig", "a")], "takes no HostHeaderConfig"),
    ]:
        with refused("ValidationError", cause, 400):
            scene.rule(listener, 1, conditions)
    unbounded = weighted({group: 1}, TargetGroupStickinessConfig={"Enabled": True})
    for actions, code, cause in [
        ([{"Type": "forward"}], "ValidationError", "TargetGroupArn"),
        ([{"Type": "authenticate-oidc"}, *NOT_FOUND], "ValidationError", "'authenticate-oidc'"),
        (NOT_FOUND * 2, "InvalidLoadBalancerAction", "exactly one"),
        (weighted({group: 1000}), "ValidationError", "0 to 999"),
        (unbounded, "ValidationError", "DurationSeconds"),
        (forward(group[:-1] + "x"), "TargetGroupNotFound", "does not exist"),
        (forward("web"), "ValidationError", "not a valid target group ARN"),
        (forward(tcp), "IncompatibleProtocols", "is TCP"),
        (forward(grpc), "InvalidLoadBalancerAction", "needs an HTTPS listener"),
        (forward(far), "InvalidConfigurationRequest", scene.vpc),
        (redirect(Port="80", Query="a"), "InvalidLoadBalancerAction", "loop"),
        (redirect(Port="65536"), "ValidationError", "1 to 65535"),
        (redirect(Path="/a\r\nSet-Cookie: b"), "ValidationError", "printable ASCII"),
        (redirect(Host="a/b"), "ValidationError", "host name"),
    ]:
        with refused(code, cause, 400):
            scene.rule(listener, actions=actions)
    assert cloud.records() == before


def test_bad_listeners_name_their_cause_and_change_nothing(scene, cloud):
    alb, nlb = scene.balancer(), scene.balancer("net", Type="network")
    https = {"Protocol": "HTTPS", "Certificates": scene.certificate()}
    tcp = forward(scene.group(Protocol="TCP"))
    tls = https | {"Protocol": "TLS", "DefaultActions": tcp}
    before = cloud.records()
    for balancer, request, code, cause in [
        (alb, {"Protocol": "TCP"}, "UnsupportedProtocol", "TCP"),
        (nlb, {}, "UnsupportedProtocol", "HTTP"),
        (nlb, {"Protocol": "QUIC"}, "ValidationError", "does not support the Protocol 'QUIC'"),
        (nlb, {"Protocol": "TCP"}, "InvalidLoadBalancerAction", "only forward"),
        (nlb, {"Protocol": "UDP", "DefaultActions": tcp}, "IncompatibleProtocols", "UDP"),
        (nlb, tls | {"AlpnPolicy": ["h3"]}, "ALPNPolicyNotFound", "h3"),
        (alb, {"Protocol": "HTTPS"}, "ValidationError", "needs a certificate"),
        (alb, https | {"Protocol": "HTTP"}, "ValidationError", "takes no certificate"),
        (alb, https | {"Certificates": [{"CertificateArn": "a"}]}, "CertificateNotFound", "'a'"),
        (alb, https | {"SslPolicy": "any"}, "SSLPolicyNotFound", "'any'"),
        (alb, https | {"AlpnPolicy": ["HTTP2Only"]}, "ValidationError", "no ALPN"),
        (alb, https | {"MutualAuthentication": {"Mode": "verify"}}, "ValidationError", "Mutual"),
        (
            alb,
            https | {"DefaultActions": redirect(Protocol="HTTP")},
            "InvalidLoadBalancerAction",
            "HTTPS to HTTP",
        ),
    ]:
        with refused(code, cause, 400):
            scene.listener(balancer, **request)
    assert cloud.records() == before


def test_certificates_are_held_while_a_listener_has_them(scene, elb, cloud):
    acm, main, extra = cloud.client("acm"), scene.certificate(), scene.certificate("b.example.com")
    request = {"Protocol": "HTTPS", "Certificates": main, "MutualAuthentication": {"Mode": "off"}}
    balancer = scene.balancer()
    arn = scene.listener(balancer, **request)
    assert scene.listener(balancer, **request) == arn
    assert scene.described(arn)["SslPolicy"] == "ELBSecurityPolicy-2016-08"
    elb.add_listener_certificates(ListenerArn=arn, Certificates=extra * 2)
    assert scene.described(arn)["Certificates"] == main
    assert elb.describe_listener_certificates(ListenerArn=arn)["Certificates"] == [
        main[0] | {"IsDefault": True},
        extra[0] | {"IsDefault": False},
    ]
    with refused("ResourceInUseException"):
        acm.delete_certificate(**extra[0])
    with refused("OperationNotPermitted", "default certificate"):
        elb.remove_listener_certificates(ListenerArn=arn, Certificates=main)
    elb.remove_listener_certificates(ListenerArn=arn, Certificates=extra)
    acm.delete_certificate(**extra[0])

    rule = scene.rule(arn, actions=forward(scene.group(ProtocolVersion="HTTP2")))
    with refused("InvalidLoadBalancerAction", "needs an HTTPS listener"):
        elb.modify_listener(ListenerArn=arn, Protocol="HTTP")
    elb.delete_rule(RuleArn=rule)
    elb.modify_listener(ListenerArn=arn, Protocol="HTTP")
    assert not scene.described(arn).keys() & {"SslPolicy", "Certificates"}
    acm.delete_certificate(**main[0])


def test_tls_policies_have_ciphers_that_openssl_knows(elb):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_ciphers("ALL")
    known = {cipher["name"] for cipher in context.get_ciphers()}
    policies = {each["Name"]: each for each in elb.describe_ssl_policies()["SslPolicies"]}
    assert policies.keys() == SSL_POLICIES.keys()
    assert {cipher["Name"] for each in policies.values() for cipher in each["Ciphers"]} <= known
    modern = policies["ELBSecurityPolicy-TLS13-1-2-2021-06"]
    assert (modern["SslProtocols"], len(modern["Ciphers"])) == (["TLSv1.2", "TLSv1.3"], 11)
    assert len(policies["ELBSecurityPolicy-2016-08"]["Ciphers"]) == 18
