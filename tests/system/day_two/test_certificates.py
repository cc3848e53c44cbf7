"""Certificates of the shortest lifetime, which are due half a minute after they are made."""

import base64
import ssl
from datetime import UTC, datetime

import pytest

from marram.guest.kubelet import CERTIFICATE_FILE
from marram.pki.certificates import expiry_of
from tests.support.addons import Addons
from tests.support.clusters import Cluster, is_ready, name_of, public_network
from tests.support.ingress import install_controller
from tests.support.installation import until
from tests.support.upgrades import containers

FILES = ("kubelet-client", "controller-manager", "scheduler", "etcd", "proxy")


class Site:
    def __init__(self, marram):
        self.marram = marram
        marram.shell["MARRAM_CERTIFICATE_MINUTES"] = "6"
        marram.marram("up")
        self.cluster = Cluster(marram, "brief", public_network(marram.client("ec2"))).wait()
        self.cluster.add_group("workers", 1)
        (self.pod,) = self.cluster.web_pods()
        (self._instance,) = self.cluster.instances("workers")
        (self._member,) = marram.home.state.glob("sandboxes/member-*")

    def on_node(self, script):
        return self.marram.in_machine(self._instance["InstanceId"], script)

    def expiries(self):
        """As the servers show them in a handshake, and as the clients have them in files."""
        endpoint = self.cluster.describe()["endpoint"]
        certificates = {
            "service": shown_by(self.marram.home.connection().endpoint),
            "API server": shown_by(endpoint),
            "kubelet": self.on_node(f"cat {CERTIFICATE_FILE}"),
            **{name: (self._member / f"config/{name}.crt").read_text() for name in FILES},
        }
        return {name: expiry_of(certificate) for name, certificate in certificates.items()}

    def reach_pod(self):
        """The API server drops its connections to kubelets when it finds a new certificate."""
        until(lambda: self.cluster.in_pod(self.pod, "echo reached") == "reached\n", 30)

    def processes(self):
        """A restart of a container, the kubelet or a part of the control plane changes these."""
        return (
            until(lambda: containers(self.cluster)),
            self.on_node("pgrep --exact kubelet"),
            self.marram.processes(self._member.name),
        )


def shown_by(url):
    return ssl.get_server_certificate((url.removeprefix("https://"), 443))


def test_each_certificate_is_renewed_with_nothing_restarted(new_installation):
    site = Site(new_installation())
    before, first = site.processes(), site.expiries()

    def all_renewed():
        assert not first.items() & site.expiries().items()
        return True

    until(all_renewed)
    site.reach_pod()
    assert site.processes() == before


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_cluster_works_after_all_its_first_certificates_have_expired(new_installation):
    site = Site(new_installation())
    cluster = site.cluster
    Addons(cluster.eks, cluster.name, until).add("metrics-server")
    install_controller(cluster)
    before, last = site.processes(), max(site.expiries().values())

    until(lambda: datetime.now(UTC) > last, 420)
    (node,) = cluster.nodes()
    assert is_ready(node)
    assert "NodeNotReady" not in cluster.kubectl("get", "events")
    assert site.processes() == before
    serving = site.on_node("openssl s_client -connect 127.0.0.1:10250 </dev/null | openssl x509")
    assert expiry_of(serving) > last
    # Each of these needs a different one of the clients.
    site.reach_pod()
    until(lambda: cluster.kubectl("top", "nodes"), 30)
    cluster.kubectl("delete", "pod", name_of(site.pod))
    assert name_of(*cluster.web_pods()) != name_of(site.pod)

    (hook, *_) = cluster.get("mutatingwebhookconfiguration/marram-load-balancer-webhook")[
        "webhooks"
    ]
    webhook, authority = (
        expiry_of(base64.b64decode(each).decode())
        for each in (
            hook["clientConfig"]["caBundle"],
            cluster.describe()["certificateAuthority"]["data"],
        )
    )
    assert webhook > authority
