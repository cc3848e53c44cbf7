"""Each kind of certificate, under a clock that only the code in question sees move."""

import base64
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from marram.cloud.ec2.records import NetworkInterface
from marram.cloud.eks.records import Cluster
from marram.controllers import kube_clients
from marram.controllers.kubelet_certificates import REQUESTS, SIGNER, kubelet_certificate_approval
from marram.guest import joining, supervisor
from marram.host import member_certificates
from marram.host.control_plane import SIGNERS, ControlPlane
from marram.pki import tls
from marram.pki.certificates import CERTIFICATE_LIFETIME, Subject, issue, new_authority

MONTH = timedelta(days=30)


class Clock:
    def __init__(self):
        self.ahead = timedelta()

    def now(self, zone=UTC):
        return datetime.now(zone) + self.ahead


def test_a_members_certificates_keep_their_names_and_keys(tmp_path, monkeypatch):
    clock = Clock()
    monkeypatch.setattr(member_certificates, "now", clock.now)
    monkeypatch.setattr("os.chown", lambda *_: None)
    addresses = "10.0.0.4", "198.18.8.16"
    plane = ControlPlane(new_authority("test"), "", "172.20.0.0/16", "api.test", *addresses, "", [])
    first = plane.files()
    member_certificates.write_files(tmp_path, first)

    def changed_after(months):
        clock.ahead = months * MONTH
        member_certificates.renew_certificates(tmp_path, CERTIFICATE_LIFETIME)
        return {name for name, text in first.items() if (tmp_path / name).read_text() != text}

    assert changed_after(6) == set()
    leaves = {name for name in first if name.endswith(".crt") and not name.endswith("ca.crt")}
    assert changed_after(7) == leaves
    for name, signer in SIGNERS.items():
        texts = first[f"{name}.crt"], (tmp_path / f"{name}.crt").read_text(), first[f"{signer}.crt"]
        old, new, authority = (x509.load_pem_x509_certificate(each.encode()) for each in texts)
        new.verify_directly_issued_by(authority)
        assert (new.subject, new.public_key()) == (old.subject, old.public_key())
        assert set(new.extensions) == set(old.extensions)

    (tmp_path / "etcd-ca.key").write_text("")
    with pytest.raises(member_certificates.NoAuthorityKey):
        changed_after(14)


@pytest.mark.parametrize("name", ["registry.test", "api.test", None])
def test_a_listener_renews_at_a_handshake(monkeypatch, name):
    clock, authority = Clock(), new_authority("test")
    monkeypatch.setattr(tls, "datetime", clock)
    server = tls.context_by_name(
        {"registry.test": authority}.get,
        lambda: issue(authority, Subject("api", dns_names=("api.test",))),
    )
    client = ssl.create_default_context(cadata=authority.certificate)
    client.check_hostname = bool(name)

    def serial_after(months):
        clock.ahead = months * MONTH
        near, far = socket.socketpair()
        with ThreadPoolExecutor(1) as pool:
            accepted = pool.submit(server.wrap_socket, far, server_side=True)
            with client.wrap_socket(near, server_hostname=name) as connection, accepted.result():
                return connection.getpeercert()["serialNumber"]

    assert serial_after(0) == serial_after(6) != serial_after(7)


def test_a_node_joins_again_when_it_is_due_and_until_it_is_heard(tmp_path, monkeypatch):
    slept, asked, file = [], [], tmp_path / "kubelet.crt"
    clock = SimpleNamespace(time=lambda: sum(slept), sleep=slept.append)
    monkeypatch.setattr(supervisor, "time", clock)
    answers = iter([None, {"certificate": "second", "renew_at": 20_000}])

    def rejoin():
        asked.append(clock.time())
        if (answer := next(answers)) is None:
            raise ConnectionRefusedError
        return answer

    with pytest.raises(StopIteration):
        joining.keep_certified(rejoin, file, 10_000)
    assert (asked, file.read_text()) == ([10_000, 10_000, 20_000], "second")


def test_the_service_signs_in_to_a_cluster_anew(site, monkeypatch):
    site.active_cluster()
    site.stop_controllers()
    clock, id = Clock(), site.record(Cluster).id
    monkeypatch.setattr(kube_clients, "now", clock.now)
    clients = kube_clients.KubeClients(site.cloud.database, lambda *_: object())

    def client_after(months):
        clock.ahead = months * MONTH
        return site.cloud.read(lambda _: clients.of(id))

    assert client_after(0) is client_after(6) is not client_after(7)


def test_a_kubelet_is_approved_for_its_own_names_only(site):
    site.active_cluster()
    site.active_group(size=1)
    (instance,) = site.instances()
    user = f"system:node:{instance.hostname}"
    address = IPv4Address(site.record(NetworkInterface, id=instance.interface_id).address)
    own = [x509.DNSName(instance.hostname), x509.IPAddress(address)]

    def asking(name, names, username=user, **status):
        request = (
            x509.CertificateSigningRequestBuilder(
                x509.Name.from_rfc4514_string(f"CN={user},O=system:nodes")
            )
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
        )
        pem = base64.b64encode(request.public_bytes(serialization.Encoding.PEM)).decode()
        spec = {"username": username, "groups": ["system:nodes"], "request": pem}
        return {"metadata": {"name": name, "uid": name}, "spec": spec, "status": status}

    items = [
        asking("as-the-api-server", [*own, x509.DNSName("kubernetes")]),
        asking("with-a-uri", [*own, x509.UniformResourceIdentifier("spiffe://a")]),
        asking("by-another", own, "system:node:another"),
        asking("denied", own, conditions=[{"type": "Denied"}]),
        asking("own", own),
    ]
    site.stop_controllers()
    kube = site.kube()
    kube.objects[f"{REQUESTS}?fieldSelector=spec.signerName={SIGNER}"] = {
        "kind": "List",
        "items": items,
    }
    kube.patches.clear()
    clients = kube_clients.KubeClients(site.cloud.database, lambda *_: kube)
    approval = kubelet_certificate_approval(site.cloud.database, clients)
    site.cloud.call(approval.reconcile(site.record(Cluster).id))
    assert [path for path, _ in kube.patches] == [f"{REQUESTS}/own/approval"]
