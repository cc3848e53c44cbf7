"""Ingresses and Services, as plans. Nothing here makes a call."""

import json
import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marram.guest.ingress.actions import fixed_response
from marram.guest.ingress.claims import DEFAULT_CLASS, claim_of
from marram.guest.ingress.lookups import with_certificates
from marram.guest.ingress.merge import merge
from marram.guest.ingress.model import Member
from marram.guest.ingress.names import INGRESS, SERVICE, Stack, derived_name
from marram.guest.ingress.plan_ingress import KNOWN, plan_ingress
from marram.guest.ingress.plan_service import plan_service
from marram.guest.ingress.priorities import arrange
from marram.guest.ingress.problems import Problem
from marram.guest.ingress.settings import Settings
from tests.support.ingress import ALB, annotated, backend, ingress, route, service

SETTINGS = Settings("main", "vpc-1")
HTTP = {"name": "http", "port": 80, "targetPort": 8080, "nodePort": 30080}
SERVICES = {"shop/web": service("web", HTTP), "shop/api": service("api")}
BOTH_PORTS = {"listen-ports": '[{"HTTP": 80}, {"HTTPS": 443}]', "certificate-arn": "arn:a"}
MANY_PORTS = json.dumps([{"HTTP": 1 + n} for n in range(51)])
MANY_RANGES = ",".join(f"10.0.{n // 256}.{n % 256}/32" for n in range(501))


def member(object, params=None, services=SERVICES, warnings=None):
    return plan_ingress(
        object, params or {}, services, SETTINGS, [] if warnings is None else warnings
    )


def site(annotations, **more):
    return member(ingress("site", route("/"), annotations=annotations), **more)


def group(*objects):
    return merge(Stack(INGRESS, "shared"), map(member, objects), SETTINGS)


def network(*ports, annotations=None, **spec):
    object = service("web", *ports or [HTTP], annotations=annotations, **spec)
    return merge(Stack(SERVICE, "shop/web"), [plan_service(object, SETTINGS, [])], SETTINGS)


def patterns(listener):
    return [rule.conditions[-1]["PathPatternConfig"]["Values"] for rule in listener.rules]


def test_exact_paths_come_first_and_then_the_longest_prefixes():
    typed = [
        ("/*.png", "ImplementationSpecific"),
        ("/", "Prefix"),
        ("/a/", "Prefix"),
        ("/a", "Exact"),
    ]
    paths = [route(path, type=type)["http"]["paths"][0] for path, type in typed]
    (listener,) = group(ingress("site", {"http": {"paths": paths}})).listeners
    assert patterns(listener) == [["/a"], ["/a", "/a/*"], ["/*"], ["/*.png"]]
    assert (listener.port, listener.default) == (80, fixed_response("404"))


def test_a_group_goes_by_order_and_then_by_name_and_each_keeps_to_its_ports():
    plan = group(
        ingress("b", route("/b")),
        ingress("a", route("/a"), annotations=BOTH_PORTS),
        ingress("z", route("/z"), annotations={"group.order": "-5"}, defaultBackend=backend("api")),
    )
    plain, secure = plan.listeners
    assert [each[0] for each in patterns(plain)] == ["/z", "/a", "/b"]
    assert [each[0] for each in patterns(secure)] == ["/a"]
    assert plain.default["ForwardConfig"]["TargetGroups"][0]["TargetGroupArn"] == "shop/z-api:80"
    assert (secure.certificates, secure.ssl_policy) == (["arn:a"], "ELBSecurityPolicy-2016-08")


def test_ssl_redirect_takes_over_every_plain_listener():
    plan = group(
        ingress("a", route("/a"), annotations=BOTH_PORTS | {"ssl-redirect": "443"}),
        ingress("b", route("/b")),
    )
    plain = plan.listeners[0]
    assert not plain.rules
    assert plain.default["RedirectConfig"].items() >= {"Protocol": "HTTPS", "Port": "443"}.items()
    assert [each.id for each in plan.target_groups] == ["shop/a-web:80"]
    (gap,) = group(ingress("a", route("/"), annotations={"ssl-redirect": "443"})).gaps
    assert "no HTTPS port" in gap.message


def test_the_older_redirect_action_is_left_out_where_it_would_loop():
    action = '{"Type": "redirect", "RedirectConfig": {"Protocol": "HTTPS", "Port": "443",\n'
    said = BOTH_PORTS | {"actions.up": action + '"StatusCode": "HTTP_301"}}'}
    plan = group(ingress("a", route("/", "up", "use-annotation"), route("/"), annotations=said))
    types = [[rule.action["Type"] for rule in each.rules] for each in plan.listeners]
    assert types == [["redirect", "forward"], ["forward"]]


def test_weighted_forwards_and_conditions():
    targets = [
        {"serviceName": "web", "servicePort": "80", "weight": 9},
        {"serviceName": "api", "servicePort": "http", "weight": 0},
        {"targetGroupARN": "arn:old", "weight": 1},
    ]
    conditions = [
        {"field": "host-header", "hostHeaderConfig": {"values": ["b.test"]}},
        {"field": "query-string", "queryStringConfig": {"values": [{"key": "k", "value": "v"}]}},
    ]
    said = {
        "actions.split": json.dumps(
            {"type": "forward", "forwardConfig": {"targetGroups": targets}}
        ),
        "conditions.split": json.dumps(conditions),
    }
    rules = route("/x", "split", "use-annotation", "Exact", "a.test")
    planned = member(ingress("site", rules, annotations=said))
    (rule,) = planned.listeners[0].rules
    weights = [tuple(each.values()) for each in rule.action["ForwardConfig"]["TargetGroups"]]
    assert weights == [("shop/site-web:80", 9), ("shop/site-api:http", 0), ("arn:old", 1)]
    assert [list(each.values())[1]["Values"] for each in rule.conditions] == [
        ["a.test", "b.test"],
        ["/x"],
        [{"Key": "k", "Value": "v"}],
    ]
    assert msgspec.json.decode(msgspec.json.encode(planned), type=Member) == planned


def test_a_services_annotations_win_and_the_classes_parameters_win():
    web = annotated(
        service("web", HTTP), ALB, {"healthcheck-path": "/up", "target-type": "instance"}
    )
    said = {"healthcheck-path": "/", "subnets": "subnet-1", "tags": "a=1,b=1"}
    params = {"subnets": {"ids": ["subnet-2"]}, "scheme": "internal"}
    params["tags"] = [{"key": "b", "value": "2"}]
    planned = site(said, params=params, services={"shop/web": web})
    (targets,) = planned.target_groups
    assert (targets.health_check["HealthCheckPath"], targets.port) == ("/up", 30080)
    assert (planned.balancer.subnets.names, planned.balancer.scheme) == (["subnet-2"], "internal")
    assert planned.tags == targets.tags == {"a": "1", "b": "2"}


@pytest.mark.parametrize(
    ("name", "neat", "typed"),
    [
        ("subnets", "a,b", " b ,\n a,\n"),
        ("subnets", "a,b", "a\nb"),
        ("tags", "a=1,b=x=y", "a = 1,\nb=x=y,"),
        ("inbound-cidrs", "10.0.0.0/8", "10.1.2.3/8, ::/0,"),
        ("success-codes", "200,301", "200, 301"),
        ("backend-protocol", "HTTPS", "https\n"),
        ("listen-ports", '[{"HTTP":81}]', '[\n  {"http": 81}\n]\n'),
        ("group.order", "7", " 7\n"),
        ("certificate-arn", "", " \n"),
    ],
)
def test_values_as_people_type_them(name, neat, typed):
    assert site({name: typed}) == site({name: neat})


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("scheme", "public", "one of internal, internet-facing"),
        ("listen-ports", '[{"HTTP": 80},]', "trailing comma"),
        ("listen-ports", '[{"HTTP": "80"}]', "Expected `int`"),
        ("listen-ports", '[{"HTTP": 80}, {"HTTPS": 80}]', "two protocols"),
        pytest.param("listen-ports", "[" * 100_000, "nested too deeply", id="deep"),
        ("healthcheck-interval-seconds", "10s", "whole number from 5 to 300"),
        ("healthcheck-port", "admin", "no port 'admin'. It has: http"),
        ("tags", "team", "not key=value"),
        ("tags", "elbv2.k8s.aws/cluster=other", "controller's own"),
        ("inbound-cidrs", "10.0.0/8", "CIDR"),
        ("load-balancer-name", "x" * 33, "up to 32"),
        ("conditions.web", '[{"field": "source-ip"}]', "needs SourceIpConfig"),
        ("conditions.web", '[{"feild": "source-ip"}]', "unknown field `feild`"),
        ("mutual-authentication", '[{"mode": "verify"}]', "missing required field `port`"),
        pytest.param("listen-ports", MANY_PORTS, "more than 50 ports", id="ports"),
        pytest.param("inbound-cidrs", MANY_RANGES, "more than 500 ranges", id="ranges"),
    ],
)
def test_a_bad_value_names_its_cause(name, value, cause):
    with pytest.raises(Problem, match=re.escape(cause)):
        site({name: value})


def test_an_object_has_a_limit_of_paths_ports_and_warnings():
    with pytest.raises(Problem, match="more than 100 paths"):
        member(ingress("site", *[route("/")] * 101))
    with pytest.raises(Problem, match="more than 50 ports"):
        network(*({"port": 1 + n} for n in range(51)))
    site({f"n{n}": "1" for n in range(99)}, warnings=(warnings := []))
    assert len(warnings) == 20


def test_what_wants_authentication_is_closed_and_no_other_rule_serves_it():
    admin = ingress("admin", route("/admin"), annotations={"auth-type": "oidc"})
    (listener,) = group(admin, ingress("rest", route("/"))).listeners
    assert patterns(listener) == [["/admin", "/admin/*"], ["/*"]]
    assert listener.rules[0].action == fixed_response("503", "Authentication is not supported")
    member(admin, warnings=(warnings := []))
    assert "auth-type 'oidc'" in warnings[0]

    modes = '[{"port": 80, "mode": "off"}, {"port": 443, "mode": "verify", "trustStore": "t"}]'
    plain, secure = group(
        ingress("a", route("/a"), annotations=BOTH_PORTS),
        ingress("b", route("/b"), annotations=BOTH_PORTS | {"mutual-authentication": modes}),
    ).listeners
    assert (len(plain.rules), secure.rules) == (2, [])
    assert secure.default["FixedResponseConfig"]["StatusCode"] == "503"


def test_ranges_beside_named_security_groups_are_a_warning():
    site({"security-groups": "sg-1", "inbound-cidrs": "10.0.0.0/8"}, warnings=(warnings := []))
    said, ranges = {"security-groups": "sg-1"}, ["10.0.0.0/8"]
    object = service("web", HTTP, annotations=said, loadBalancerSourceRanges=ranges)
    plan_service(object, SETTINGS, warnings)
    assert ["source ranges have no effect" in each for each in warnings] == [True, True]


def test_an_ingress_from_before_the_default_class_is_served():
    spec, older = {"controller": "ingress.k8s.aws/alb"}, ingress("site", route("/"))
    del older["spec"]["ingressClassName"]
    alb = {"metadata": {"creationTimestamp": "1"}, "spec": spec}
    view = {"IngressClass": {"alb": alb}}
    assert claim_of(older, view) is None
    alb["metadata"]["annotations"] = {DEFAULT_CLASS: "true"}
    assert claim_of(older, view).stack == Stack(INGRESS, "shop/site")
    older["metadata"]["annotations"]["kubernetes.io/ingress.class"] = "nginx"
    assert claim_of(older, view) is None


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.sampled_from([*KNOWN, "conditions.web"]), st.text('[]{}":,=\n 1a/.-٣²', max_size=12))
def test_no_value_is_an_internal_fault(name, value):
    try:
        assert group(ingress("site", route("/"), annotations={name: value})).type == "application"
    except Problem as problem:
        assert str(problem).endswith(".")


def test_instance_targets_need_a_node_port():
    with pytest.raises(Problem, match="Make the Service a NodePort"):
        member(ingress("site", route("/", "api"), annotations={"target-type": "instance"}))


def test_what_is_unsupported_or_absent_is_a_warning_and_the_rest_is_served():
    warnings, said = [], {"wafv2-acl-arn": "arn:waf", "healthcheck-paht": "/up"}
    object = ingress("site", route("/a", "gone"), route("/b"), annotations=said)
    absent, served = member(object, warnings=warnings).listeners[0].rules
    assert (absent.action["FixedResponseConfig"]["StatusCode"], served.action["Type"]) == (
        "503",
        "forward",
    )
    waf, typo, gone = warnings
    assert "wafv2-acl-arn is not supported" in waf
    assert "Did you mean healthcheck-path?" in typo
    assert "shop/gone does not exist" in gone


def test_prefix_lists_open_nothing():
    said = {"security-group-prefix-lists": "pl-1"}
    assert group(ingress("site", route("/"), annotations=said)).listeners[0].cidrs == []


def test_a_conflict_names_both_ingresses():
    with pytest.raises(Problem, match="scheme: shop/a has 'internet-facing', and shop/b has"):
        group(
            ingress("a", route("/")), ingress("b", route("/"), annotations={"scheme": "internal"})
        )


def test_certificates_are_found_by_host_and_a_wildcard_covers_one_label():
    said, issued = (
        {"listen-ports": '[{"HTTPS": 443}]'},
        {"arn:w": ["*.a.test"], "arn:b": ["b.test"]},
    )
    object = ingress(
        "site", route("/", host="x.a.test"), annotations=said, tls=[{"hosts": ["b.test"]}]
    )
    assert with_certificates(member(object), issued).listeners[0].certificates == ["arn:b", "arn:w"]
    with pytest.raises(Problem, match=r"no issued certificate for y\.x\.a\.test"):
        with_certificates(
            member(ingress("s", route("/", host="y.x.a.test"), annotations=said)), issued
        )


def test_a_services_ports_become_listeners():
    dns = [{"port": 53, "targetPort": 5353, "protocol": each} for each in ("UDP", "TCP")]
    said = {"type": "nlb-ip", "ssl-cert": "arn:a", "ssl-ports": "https"}
    https = {"name": "https", "port": 443, "targetPort": "web"}
    plan = network(HTTP, https, *dns, annotations=said, loadBalancerSourceRanges=[" 10.0.0.0/8"])
    assert [(each.port, each.protocol) for each in plan.listeners] == [
        (53, "TCP_UDP"),
        (80, "TCP"),
        (443, "TLS"),
    ]
    assert [each.port for each in plan.target_groups] == [8080, 1, 5353]
    assert (plan.scheme, plan.listeners[0].cidrs) == ("internal", ["10.0.0.0/8"])


def test_a_local_traffic_policy_is_checked_at_kube_proxy():
    (targets,) = network(healthCheckNodePort=31000).target_groups
    assert targets.health_check["HealthCheckPath"] == "/healthz"
    assert [each["port"] for each in targets.open_ports] == [30080, 31000]


def test_derived_names_fit_and_differ():
    names = {
        derived_name(subject, end)
        for subject in ("n" * 63 + "/" + "a." * 99, "g" * 63)
        for end in "12"
    }
    assert len(names) == 4
    assert all(re.fullmatch("k8s-[a-z0-9-]{28}", name) for name in names)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.dictionaries(st.integers(1, 12) | st.integers(49_998, 50_000), st.integers(0, 8)),
    st.lists(st.integers(0, 12), max_size=12),
)
def test_rules_reach_their_order_and_those_that_stay_never_lose_it(present, wanted):
    places = arrange(present, wanted)
    live = {place.was: place.rule for place in places if place.was}
    for place in places:
        assert place.priority == place.was or place.priority not in {*present, *live}
        assert 1 <= place.priority <= 50_000
        live.pop(place.was, None)
        live[place.priority] = place.rule
        assert [live[each] for each in sorted(live)] == sorted(live.values())
    assert len(live) == len(wanted)
    settled = {priority: wanted[rule] for priority, rule in live.items()}
    assert all(place.was == place.priority for place in arrange(settled, wanted))


def test_a_new_first_rule_moves_no_other():
    first = {place.priority: "bc"[place.rule] for place in arrange({}, "bc")}
    assert [place.rule for place in arrange(first, "abc") if place.was != place.priority] == [0]
