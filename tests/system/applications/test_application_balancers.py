"""Real requests through an application load balancer, to plain instances."""

import json
import re
import ssl
from collections import Counter
from contextlib import closing
from itertools import count, pairwise

import pytest
from grpclib.client import Channel, StreamStreamMethod

from tests.support import target
from tests.support.balancers import (
    Balancer,
    Group,
    Listener,
    eventually,
    fixed,
    forward,
    new_farm,
    path_is,
    request,
    untrusting,
)
from tests.support.clusters import where
from tests.support.installation import run, until
from tests.support.machines import CURL

ports = count(1000)


@pytest.fixture(scope="module")
def farm(marram):
    with new_farm(marram) as made:
        yield made


@pytest.fixture(scope="module")
def balancer(farm):
    return Balancer(farm)


@pytest.fixture(scope="module")
def both(farm):
    return Group(farm, farm.machines)


@pytest.fixture(scope="module")
def web(farm, balancer, both):
    listener = Listener(balancer, 80, forward(both))
    both.wait("healthy", *farm.machines)
    return listener


@pytest.fixture(scope="module")
def certificates(farm):
    return {name: farm.certificate(name) for name in ("a.example.com", "*.b.example.com")}


def https(balancer, action, certificates, **options):
    default = [{"CertificateArn": certificates["a.example.com"][0]}]
    return Listener(balancer, next(ports), action, "HTTPS", Certificates=default, **options)


def cookies(response):
    return [f"Cookie: {each.partition(';')[0]}" for each in response.headers.get_all("Set-Cookie")]


def test_one_made_with_subnet_mappings_alone_serves_in_every_zone(farm, balancer, web):
    assert balancer.made["VpcId"] == farm.network.vpc
    assert {z["SubnetId"] for z in balancer.made["AvailabilityZones"]} == set(farm.network.subnets)
    assert web.targets() == set(farm.names)
    own = where("description", f"ELB *{balancer.id}")
    interfaces = farm.ec2.describe_network_interfaces(Filters=own)["NetworkInterfaces"]
    assert len(interfaces) == 2
    for interface in interfaces:
        assert "target" in run(*CURL.split(), "-m30", interface["Association"]["PublicIp"])
        assert "target" in farm.machines[0].sh(f"{CURL} -m30 {interface['PrivateIpAddress']}")


def test_haproxy_has_no_privilege(marram, balancer, web):
    paths = (f"/proc/{pid}/status" for pid in marram.processes(f"elb-{balancer.id}"))
    statuses = run("cat", *paths, check=False, input="").stdout
    assert "haproxy" in statuses
    assert not re.search(r"Uid:\s+0\s|CapBnd:\s+0*[^0\s]", statuses)


def test_a_target_learns_of_the_client(web):
    with closing(web.connect()) as connection:
        client = connection.getsockname()[0]
        plain = json.loads(request(connection, host="example.com:80").text)["headers"]
    assert plain["x-forwarded-for"] == client
    assert (plain["x-forwarded-proto"], plain["x-forwarded-port"]) == ("http", "80")
    assert plain["host"] == "example.com"
    assert re.fullmatch(r"Root=1-[0-9a-f]{8}-[0-9a-f]{24}", plain["x-amzn-trace-id"])
    assert web.seen()["headers"]["x-amzn-trace-id"] != plain["x-amzn-trace-id"]

    given = ["X-Forwarded-For: 1.1.1.1, 2.2.2.2", "X-Forwarded-Proto: x", "X-Amzn-Trace-Id: Root=7"]
    relayed = web.seen(headers=[*given, "Large: " + "x" * 16_000])["headers"]
    assert relayed["x-forwarded-for"] == f"1.1.1.1, 2.2.2.2, {client}"
    assert relayed["x-forwarded-proto"] == "http"
    assert re.fullmatch(r"Self=1-\w{8}-\w{24};Root=7", relayed["x-amzn-trace-id"])


def test_rules_are_tried_in_order_with_awss_wildcards_and_cases(balancer):
    def condition(field, config, *values, **more):
        return {"Field": field, config: {"Values": list(values), **more}}

    listener = Listener(balancer, next(ports), fixed("default", 404))
    host = condition("host-header", "HostHeaderConfig", "*.example.org")
    browser = condition("http-header", "HttpHeaderConfig", "*Fire?ox*", HttpHeaderName="User-Agent")
    query = ({"Key": "version", "Value": "v*"}, {"Value": "\\*"})
    listener.rule(fixed("both"), host, path_is("/img/*"))
    listener.rule(fixed("host"), host)
    listener.rule(fixed("path"), path_is("/img/*", "/?.txt"))
    listener.rule(fixed("header"), browser)
    listener.rule(fixed("method"), condition("http-request-method", "HttpRequestMethodConfig", "X"))
    listener.rule(fixed("query"), condition("query-string", "QueryStringConfig", *query))
    for body, cidr in (("elsewhere", "192.0.2.0/24"), ("source", "198.18.0.0/15")):
        listener.rule(fixed(body), condition("source-ip", "SourceIpConfig", cidr), path_is("/from"))
    get = listener.settle().get

    assert get("/img/a/b", host="A.b.Example.org:1000").text == "both"
    assert [get(host=h).text for h in ("a.example.org", "example.org")] == ["host", "default"]
    assert {get(path).text for path in ("/img/", "/a.txt?b")} == {"path"}
    assert {get(path).text for path in ("/IMG/a", "/ab.txt", "/a-txt", "/?/img/")} == {"default"}
    assert get(headers=["user-agent: a, firefox/1"]).text == "header"
    assert get(method="X").text == "method"
    assert {get(f"/?{q}").text for q in ("a=b&VERSION=V2", "any=*")} == {"query"}
    assert {get(f"/?{q}").text for q in ("subversion=v2", "version=2&v=1", "any=x")} == {"default"}
    assert get("/from", ["X-Forwarded-For: 192.0.2.1"]).text == "source"
    assert (get().status, get().headers["Server"]) == (404, "awselb/2.0")


def test_a_redirect_fills_its_placeholders(balancer):
    def redirect(status, **parts):
        return {"Type": "redirect", "RedirectConfig": {"StatusCode": f"HTTP_{status}", **parts}}

    listener = Listener(balancer, next(ports), redirect(301, Protocol="HTTPS", Port="443"))
    moved = redirect(302, Host="www.#{host}", Path="/#{port}/#{path}", Query="#{query}&via=#{host}")
    listener.rule(moved, path_is("/old/*"))
    get, port = listener.settle().get, listener.address[1]

    assert (get().status, get().headers["Location"]) == (301, "https://example.com:443/")
    assert get("/a%20b?c=d", host="x:1").headers["Location"] == "https://x:443/a%20b?c=d"
    location = f"http://www.example.com:{port}/{port}/old/a?b&via=example.com"
    assert (get("/old/a?b").status, get("/old/a?b").headers["Location"]) == (302, location)


def test_weights_in_forward_config_are_honoured_and_a_client_can_keep_its_group(farm, balancer):
    first, second = (Group(farm, [each], TargetType="ip") for each in farm.machines)
    listener = Listener(balancer, next(ports), forward((first, 4), (second, 1)))
    listener.rule(forward((first, 0), (second, 7)), path_is("/second"))
    sticky = {"Enabled": True, "DurationSeconds": 100}
    listener.rule(forward(first, second, TargetGroupStickinessConfig=sticky), path_is("/sticky"))
    one, two = farm.names

    with closing(listener.settle().connect()) as connection:
        shares = Counter(json.loads(request(connection).text)["target"] for _ in range(500))
    # Six standard deviations.
    assert 346 < shares[one] < 454
    assert listener.targets(path="/second") == {two}
    unusual = "/a/../s%65cond?%7e=/./%2f"
    assert [listener.seen(unusual)[field] for field in ("target", "path")] == [two, unusual]
    response = listener.get("/sticky")
    assert "Max-Age=100" in response.headers["Set-Cookie"]
    for cookie in cookies(response):
        kept = listener.targets(20, path="/sticky", headers=[cookie])
        assert kept == {json.loads(response.text)["target"]}


def test_the_default_rule_keeps_its_arn_when_its_action_changes(farm, balancer):
    listener = Listener(balancer, next(ports), fixed("before"))
    (rule,) = farm.elb.describe_rules(ListenerArn=listener.arn)["Rules"]
    farm.elb.modify_listener(ListenerArn=listener.arn, DefaultActions=[fixed("after")])
    eventually(lambda: listener.get().text == "after")
    assert farm.elb.describe_rules(RuleArns=[rule["RuleArn"]])["Rules"][0]["IsDefault"]
    assert farm.elb.describe_tags(ResourceArns=[rule["RuleArn"]])["TagDescriptions"]


@pytest.mark.parametrize("kind", ["lb_cookie", "app_cookie"])
def test_a_sticky_client_keeps_its_target_until_that_leaves(farm, balancer, kind):
    attributes = {"stickiness.enabled": "true", "stickiness.type": kind}
    group = Group(
        farm, [], attributes=attributes | {"stickiness.app_cookie.cookie_name": "session"}
    )
    listener = Listener(balancer, next(ports), forward(group)).settle()
    group.register(*farm.machines)
    group.wait("healthy", *farm.machines)
    assert ("Set-Cookie" in listener.get().headers) == (kind == "lb_cookie")

    response = listener.get("/login")
    chosen = json.loads(response.text)["target"]
    assert listener.targets(headers=cookies(response)) == {chosen}
    group.deregister(farm.names[chosen])
    until(lambda: listener.targets(headers=cookies(response)) == farm.names.keys() - {chosen})


def test_the_algorithm_and_a_slow_start_decide_the_shares(farm, balancer):
    fewest = Group(farm, farm.machines)
    fewest.set({"load_balancing.algorithm.type": "least_outstanding_requests"})
    slow = Group(farm, farm.machines[:1], attributes={"slow_start.duration_seconds": 900})
    listener = Listener(balancer, next(ports), forward(fewest))
    listener.rule(forward(slow), path_is("/slow"))
    random = Group(farm, farm.machines)
    random.set({"load_balancing.algorithm.type": "weighted_random"})
    listener.rule(forward(random), path_is("/random"))
    for group in (fewest, random):
        group.wait("healthy", *farm.machines)
    slow.wait("healthy", farm.machines[0])
    with closing(listener.settle().connect()) as busy:
        busy.sendall(b"GET /never HTTP/1.1\r\nHost: a\r\n\r\n")
        until(lambda: len(listener.targets(10)) == 1)

    slow.register(farm.machines[1])
    slow.wait("healthy", *farm.machines)
    shares = Counter(farm.names[listener.seen("/slow")["target"]] for _ in range(40))
    assert shares[farm.machines[1]] < 10

    draws = [listener.seen("/random")["target"] for _ in range(40)]
    assert set(draws) == set(farm.names)
    assert any(one == following for one, following in pairwise(draws)), "they take turns"


def test_no_target_is_a_503_and_a_closed_port_a_502(farm, balancer):
    listener = Listener(balancer, next(ports), forward(Group(farm, [])))
    listener.rule(forward(Group(farm, farm.machines, port=1)), path_is("/closed"))
    assert [listener.settle().get().status, listener.get("/closed").status] == [503, 502]


def test_https_chooses_a_certificate_by_name_and_reaches_https_targets(
    farm, balancer, certificates
):
    group = Group(farm, farm.machines, "HTTPS", target.HTTPS, HealthCheckProtocol="HTTPS")
    listener = https(balancer, forward(group), certificates)
    other = [{"CertificateArn": certificates["*.b.example.com"][0]}]
    farm.elb.add_listener_certificates(ListenerArn=listener.arn, Certificates=other)
    group.wait("healthy", *farm.machines)
    assert listener.settle().seen()["headers"]["x-forwarded-proto"] == "https"

    for asked, served in (("x.b.example.com", "*.b.example.com"), ("c.org", "a.example.com")):
        with closing(listener.connect(name=asked)) as connection:
            expected = ssl.PEM_cert_to_DER_cert(certificates[served][1])
            assert connection.getpeercert(binary_form=True) == expected
    url = "https://{}:{}".format(*listener.address)
    assert run("curl", "-sSfk", "--http2", "-o", "/dev/null", "-w%{http_version}", url) == "2"


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion")
@pytest.mark.parametrize(
    ("policy", "versions"),
    [
        ("2016-08", {"TLSv1", "TLSv1_2"}),
        ("TLS13-1-2-2021-06", {"TLSv1_2", "TLSv1_3"}),
        ("TLS13-1-3-2021-06", {"TLSv1_3"}),
    ],
)
def test_a_policy_decides_the_versions_of_tls(balancer, certificates, policy, versions):
    def speaks(version):
        tls = untrusting()
        tls.set_ciphers("ALL:@SECLEVEL=0")
        tls.minimum_version = tls.maximum_version = ssl.TLSVersion[version]
        try:
            listener.connect(tls).close()
        except ssl.SSLError:
            return False
        return True

    policy = f"ELBSecurityPolicy-{policy}"
    listener = https(balancer, fixed("secure"), certificates, SslPolicy=policy).settle()
    assert set(filter(speaks, ("TLSv1", "TLSv1_2", "TLSv1_3"))) == versions


async def test_grpc_streams_outlast_a_change_and_its_checks_read_its_status(
    farm, balancer, certificates
):
    grpc = {"port": target.GRPC, "ProtocolVersion": "GRPC"}
    unimplemented = Group(farm, farm.machines, **grpc)
    ok = {"HealthCheckPath": "/test.Echo/Say", "Matcher": {"GrpcCode": "0"}}
    answering = Group(farm, farm.machines, **grpc, **ok)
    listener = https(balancer, forward(unimplemented, answering), certificates).settle()
    for group in (unimplemented, answering):
        group.wait("healthy", *farm.machines)
    assert listener.get().status == 464

    with closing(Channel(*listener.address, ssl=untrusting("h2"), codec=target.Bytes())) as channel:
        say = StreamStreamMethod(channel, "/test.Echo/Say", bytes, bytes)
        async with say.open() as stream:
            for message in (b"before", b"after"):
                await stream.send_message(message)
                assert await stream.recv_message() == message
                listener.settle()
            assert await say([b"a", b"b"]) == [b"a", b"b"]
            await stream.end()


def test_attributes_change_what_targets_and_clients_get(farm, certificates):
    own = Balancer(farm)
    listener = https(own, forward(Group(farm, farm.machines)), certificates)
    sent = ["X-Forwarded-For: 1.1.1.1", "Not_Valid: 1"]

    def headers_with(attributes):
        own.set({f"routing.{key}": value for key, value in attributes.items()})
        return listener.settle().seen(headers=sent)["headers"]

    usual = headers_with({"http.xff_client_port.enabled": "true"})
    assert re.fullmatch(r"1\.1\.1\.1, [\d.]+:\d+", usual["x-forwarded-for"])
    assert (usual["host"], usual["not_valid"]) == (f"example.com:{listener.address[1]}", "1")
    changed = headers_with(
        {
            "http.xff_header_processing.mode": "preserve",
            "http.preserve_host_header.enabled": "true",
            "http.drop_invalid_header_fields.enabled": "true",
            "http.x_amzn_tls_version_and_cipher_suite.enabled": "true",
            "http2.enabled": "false",
        }
    )
    assert (changed["x-forwarded-for"], changed["host"]) == ("1.1.1.1", "example.com")
    assert (changed["x-amzn-tls-version"], changed.get("not_valid")) == ("TLSv1.2", None)
    with closing(listener.connect(untrusting("h2", "http/1.1"))) as connection:
        assert connection.selected_alpn_protocol() == "http/1.1"
    assert "x-forwarded-for" not in headers_with({"http.xff_header_processing.mode": "remove"})

    own.set({"idle_timeout.timeout_seconds": 1})
    eventually(lambda: listener.settle().get("/never").status == 504)


def test_an_internal_one_has_private_addresses_and_obeys_its_groups(farm):
    client, closed = farm.machines[0], farm.security_group()
    inner = Balancer(farm, Scheme="internal", SecurityGroups=[closed, farm.front])
    Listener(inner, 80, fixed("inside"))
    until(lambda: client.reaches(inner.name))
    assert client.sh(f"getent hosts {inner.name}").startswith("10.0.")

    farm.elb.set_security_groups(LoadBalancerArn=inner.arn, SecurityGroups=[closed])
    until(lambda: not client.reaches(inner.name))


def test_it_moves_to_other_subnets_and_leaves_nothing_when_deleted(marram, farm):
    first, second = farm.network.subnets
    moving = Balancer(farm, SubnetMappings=[{"SubnetId": first}])
    listener = Listener(moving, 80, forward(Group(farm, farm.machines))).settle()

    def subnets():
        own = where("description", f"ELB *{moving.id}")
        interfaces = farm.ec2.describe_network_interfaces(Filters=own)["NetworkInterfaces"]
        return [interface["SubnetId"] for interface in interfaces]

    farm.elb.set_subnets(LoadBalancerArn=moving.arn, Subnets=[second])
    until(lambda: subnets() == [second])
    eventually(listener.seen)

    moving.delete()
    until(lambda: not subnets() and moving.name not in run("cat", "/etc/hosts"))
    assert not marram.processes(f"elb-{moving.id}")
    assert not list(marram.home.state.glob(f"*/elb-{moving.id}"))
