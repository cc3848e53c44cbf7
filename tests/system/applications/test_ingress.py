"""The load balancer controller in a pod, with real traffic."""

import json
import socket
import ssl
import struct
from functools import partial

import pytest

from marram.kube.objects import manifest
from tests.support.certificates import made
from tests.support.clusters import BUSYBOX, is_ready, name_of, where
from tests.support.ingress import ADDON, backend, ingress, route, service
from tests.support.installation import run, until

NAMESPACE = "shop"
GATES = {"elbv2.k8s.aws/pod-readiness-gate-inject": "enabled"}
SERVE = "hostname >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"
TEAPOT = {"type": "fixed-response", "fixedResponseConfig": {"statusCode": "418"}}


def pod(name, app="web"):
    container = {"name": "web", "image": BUSYBOX, "command": ["sh", "-c", SERVE]}
    container["readinessProbe"] = {"tcpSocket": {"port": 8080}, "periodSeconds": 1}
    spec = {"terminationGracePeriodSeconds": 0, "containers": [container]}
    return manifest("v1", "Pod", name, NAMESPACE, labels={"app": app}, spec=spec)


class Shop:
    """A namespace, used with a token, since an IAM login costs a run of `aws`."""

    def __init__(self, cluster):
        self.cluster, self.elb = cluster, cluster.marram.client("elbv2")
        subject = {"kind": "ServiceAccount", "name": "ingress-tests", "namespace": "default"}
        rbac = "rbac.authorization.k8s.io"
        role = {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"}
        self.access = (
            manifest("v1", "ServiceAccount", "ingress-tests", "default"),
            manifest(
                f"{rbac}/v1", "ClusterRoleBinding", NAMESPACE, roleRef=role, subjects=[subject]
            ),
        )
        cluster.apply(*self.access)
        self._token = cluster.kubectl("create", "token", "ingress-tests").strip()

    def kubectl(self, *arguments, objects=(), **options):
        if objects:
            arguments += ("--filename=-",)
            options["input"] = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return self.cluster.kubectl(f"--token={self._token}", *arguments, **options)

    def apply(self, *objects):
        self.kubectl("apply", "--server-side", objects=objects)

    def delete(self, *objects):
        self.kubectl("delete", "--timeout=120s", objects=objects)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", "-n", NAMESPACE, *arguments, "--output=json"))

    def read(self, object):
        place = f"--namespace={object['metadata']['namespace']}"
        return self.get(object["kind"], name_of(object), place)

    def address(self, object):
        try:
            given = until(lambda: self.read(object)["status"]["loadBalancer"].get("ingress"))
        except AssertionError:
            pytest.fail(self.kubectl("describe", objects=[object]))
        return given[0]["hostname"]

    def warned(self, object, text):
        selector = f"--field-selector=type=Warning,involvedObject.name={name_of(object)}"
        until(
            lambda: any(text in each["message"] for each in self.get("events", selector)["items"])
        )

    def balancer(self, hostname):
        every = self.elb.describe_load_balancers()["LoadBalancers"]
        return next((each for each in every if each["DNSName"] == hostname), None)


@pytest.fixture(scope="module")
def shop(cluster, ingress_controller):
    shop, namespace = Shop(cluster), manifest("v1", "Namespace", NAMESPACE, labels=GATES)
    shop.apply(namespace, manifest("v1", "ServiceAccount", "default", NAMESPACE))
    shop.apply(pod("first"), service(type="NodePort"))
    yield shop
    shop.kubectl("delete", "namespace", NAMESPACE, "--wait=false")
    shop.kubectl("delete", "ingresses,services,targetgroupbindings", "--all", "-n", NAMESPACE)
    shop.kubectl("delete", "--wait=false", objects=shop.access[1:])


def curl(url, *options):
    return run("curl", "-s", "--noproxy", "*", "-m", "3", *options, url, check=False).stdout.strip()


def status_of(url, *options):
    return curl(url, "-o", "/dev/null", "-w", "%{http_code} %{redirect_url}", *options)


def test_a_group_serves_https_outlives_a_fault_and_leaves_nothing(shop, marram, ec2, tmp_path):
    acm, network, certificate = marram.client("acm"), shop.cluster.network, made("a", "*.shop.test")
    arn = acm.import_certificate(**certificate.request)["CertificateArn"]
    (tmp_path / "ca.pem").write_bytes(certificate.pem)
    shared = {"group.name": "shop", "listen-ports": '[{"HTTP": 80}, {"HTTPS": 443}]'}
    by_pod = shared | {"ssl-redirect": "443", "wafv2-acl-arn": "arn:aws:wafv2:::acl"}
    pods = ingress("pods", route("/", host="pods.shop.test"), annotations=by_pod)
    by_node = shared | {"target-type": "instance"}
    nodes = ingress("nodes", route("/", host="nodes.shop.test"), annotations=by_node)
    shop.apply(pods, nodes)
    address = shop.address(pods)

    def secure(host, path="", ask=curl):
        options = ("--cacert", tmp_path / "ca.pem", "--connect-to", f"::{address}:")
        return ask(f"https://{host}.shop.test/{path}", *options)

    until(lambda: secure("pods") == secure("nodes") == "first")
    assert shop.address(nodes) == address
    until(lambda: status_of(f"http://{address}/a?b").startswith(f"301 https://{address}"))
    until(lambda: secure("other", ask=status_of) == "404")
    shop.warned(pods, "wafv2-acl-arn is not supported")
    balancer = shop.balancer(address)
    (group,) = ec2.describe_security_groups(GroupIds=balancer["SecurityGroups"])["SecurityGroups"]
    assert balancer["VpcId"] == group["VpcId"] == network.vpc
    assert {zone["SubnetId"] for zone in balancer["AvailabilityZones"]} == set(network.subnets)
    assert {"Key": "elbv2.k8s.aws/cluster", "Value": shop.cluster.name} in group["Tags"]

    # The next controller has only what the first one left, and `pods` is at fault by then.
    broken = by_pod | {"listen-ports": "80, 443"}
    shop.apply(ingress("pods", route("/", host="pods.shop.test"), annotations=broken))
    shop.warned(pods, "listen-ports is '80, 443'")
    shop.kubectl("delete", "pods", "-n", "kube-system", f"--selector=k8s-app={ADDON}")
    tea = route("/tea", "tea", "use-annotation", host="nodes.shop.test")
    said = by_node | {"actions.tea": json.dumps(TEAPOT)}
    shop.apply(ingress("nodes", tea, *nodes["spec"]["rules"], annotations=said))
    until(lambda: secure("nodes", "tea", status_of) == "418")
    until(lambda: secure("pods") == "first")

    shop.delete(pods, nodes)
    assert shop.balancer(address) is None
    for left in ("group-id", "ip-permission.group-id"):
        filters = where(left, group["GroupId"])
        assert not ec2.describe_security_groups(Filters=filters)["SecurityGroups"]
    until(lambda: not shop.get("targetgroupbindings,loadbalancercheckpoints")["items"])
    acm.delete_certificate(CertificateArn=arn)


def test_a_readiness_gate_opens_once_the_target_is_healthy(shop):
    def site(path):
        said = {"healthcheck-path": path, "healthcheck-interval-seconds": "5"}
        said["healthcheck-timeout-seconds"] = "4"
        return ingress("gated", annotations=said, defaultBackend=backend("gated"))

    def gate():
        conditions = shop.get("pod", "gated")["status"].get("conditions", ())
        return next((each for each in conditions if each["type"].startswith("target-health")), {})

    objects = site("/absent"), service("gated", selector={"app": "gated"}), pod("gated", "gated")
    shop.apply(*objects[:2])
    address = shop.address(objects[0])
    rehearsal = ("create", "--dry-run=server", "--output=json")
    until(lambda: "readinessGates" in shop.kubectl(*rehearsal, objects=objects[2:]))
    shop.apply(objects[2])
    until(lambda: gate().get("status") == "False")
    assert not is_ready(shop.get("pod", "gated"))
    shop.apply(site("/"))
    until(lambda: is_ready(shop.get("pod", "gated")))
    until(lambda: curl(f"http://{address}/") == "gated")
    shop.delete(*objects)


def resolves(host, port, kind=socket.SOCK_STREAM, tls=None):
    """Whether the cluster's DNS answers there."""
    labels = (b"kubernetes", b"default", b"svc", b"cluster", b"local", b"")
    name = b"".join(bytes([len(label)]) + label for label in labels)
    query = struct.pack("!6H", 7, 0, 1, 0, 0, 0) + name + struct.pack("!2H", 1, 1)
    plain = socket.socket(type=kind)
    with tls.wrap_socket(plain, server_hostname="dns.test") if tls else plain as connection:
        connection.settimeout(3)
        try:
            connection.connect((host, port))
            length = len(query).to_bytes(2) if kind == socket.SOCK_STREAM else b""
            connection.sendall(length + query)
            return name in connection.recv(512)
        except OSError:
            return False


def test_services_carry_tcp_udp_and_tls_with_the_controller_and_without(shop, marram):
    acm, certificate = marram.client("acm"), made("dns", "dns.test")
    arn = acm.import_certificate(**certificate.request)["CertificateArn"]
    tls = ssl.create_default_context(cadata=certificate.pem.decode())
    ports = [
        {"name": name, "port": port, "protocol": protocol, "targetPort": 53}
        for name, port, protocol in (("udp", 53, "UDP"), ("tcp", 53, "TCP"), ("tls", 853, "TCP"))
    ]

    def dns(name, type="LoadBalancer", **more):
        said = {"scheme": "internet-facing", "ssl-cert": arn, "ssl-ports": "tls", **more}
        place = {"namespace": "kube-system", "selector": {"k8s-app": "kube-dns"}}
        return service(f"dns-{name}", *ports, type=type, annotations=said, **place)

    every = nodes, _, plain = dns("nodes"), dns("pods", **{"nlb-target-type": "ip"}), dns("plain")
    rehearsal = ("create", "--dry-run=server", "--output=json")
    until(lambda: "service.k8s.aws/nlb" in shop.kubectl(*rehearsal, objects=[nodes]))
    # Only a Service that is made as a LoadBalancer gets the class, or one node port for both 53s.
    for port in plain["spec"]["ports"][:2]:
        port["nodePort"] = 30053
    shop.apply(dns("plain", "ClusterIP"))
    shop.apply(*every)
    addresses = list(map(shop.address, every))
    for address in addresses:
        until(partial(resolves, address, 53))
        until(partial(resolves, address, 53, socket.SOCK_DGRAM))
        until(partial(resolves, address, 853, tls=tls))
    assert shop.read(nodes)["spec"]["loadBalancerClass"] == "service.k8s.aws/nlb"
    assert "loadBalancerClass" not in shop.read(plain)["spec"]
    shop.delete(*every)
    assert [shop.balancer(each) for each in addresses[:2]] == [None, None]
    until(lambda: not acm.describe_certificate(CertificateArn=arn)["Certificate"].get("InUseBy"))
    until(lambda: not shop.balancer(addresses[2]))
    acm.delete_certificate(CertificateArn=arn)


def test_a_users_binding_is_filled_except_while_upstreams_controller_runs(shop, ec2):
    vpc, cidr = shop.cluster.network.vpc, "10.0.200.0/24"
    group = {"Name": "own", "Protocol": "HTTP", "Port": 80, "TargetType": "ip", "VpcId": vpc}
    arn = shop.elb.create_target_group(**group)["TargetGroups"][0]["TargetGroupArn"]
    access = {"from": [{"ipBlock": {"cidr": cidr}}], "ports": [{"port": 8080}]}
    spec = {"targetGroupName": "own", "serviceRef": {"name": "web", "port": "http"}}
    spec["networking"] = {"ingress": [access]}
    binding = manifest("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", "own", NAMESPACE, spec=spec)

    def targets():
        every = shop.elb.describe_target_health(TargetGroupArn=arn)["TargetHealthDescriptions"]
        return [
            each["Target"]["Id"] for each in every if each["TargetHealth"]["State"] != "draining"
        ]

    def opened():
        return ec2.describe_security_groups(Filters=where("ip-permission.cidr", cidr))[
            "SecurityGroups"
        ]

    upstream = pod("upstream", "other")
    upstream["metadata"]["labels"]["app.kubernetes.io/name"] = ADDON
    shop.apply(upstream)
    until(
        lambda: shop.get("events", "--field-selector=reason=BuiltInControllerStandsDown")["items"]
    )
    shop.apply(binding)
    assert "finalizers" not in shop.get("targetgroupbinding", "own")["metadata"]
    assert not targets()
    shop.delete(upstream)
    until(lambda: targets() == [shop.get("pod", "first")["status"].get("podIP")])
    until(opened)
    shop.delete(binding)
    assert not targets()
    until(lambda: not opened())
    shop.elb.delete_target_group(TargetGroupArn=arn)
