"""A real API server on loopback, which is no Marram cluster and has no nodes.

Only its garbage collector runs, so a test says when a Job ends or a Deployment is ready.
"""

import json
import socket
import ssl
import subprocess
from contextlib import ExitStack, contextmanager

import httpx

from marram.images.cache import Cache
from marram.images.releases import RELEASES
from marram.kube.kubeconfig import kubeconfig
from marram.kube.objects import path_of
from tests.support.installation import CACHE, run, until

TOKEN = "of-the-test"


class Api:
    def __init__(self, url, folder):
        self.kubeconfig = folder / "kubeconfig"
        place = {"server": url, "certificate-authority": "tls.crt"}
        self.kubeconfig.write_text(kubeconfig(place, {"token": TOKEN}))
        tls = ssl.create_default_context(cafile=folder / "tls.crt")
        headers = {"authorization": f"Bearer {TOKEN}"}
        self.http = httpx.Client(base_url=url, verify=tls, headers=headers, timeout=60)

    def is_ready(self):
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def get(self, object):
        """None if there is none."""
        answer = self.http.get(path_of(object))
        return None if answer.status_code == 404 else answer.raise_for_status().json()

    def apply(self, *objects):
        for each in objects:
            self._patch(f"{path_of(each)}?fieldManager=test&force=true", each, "apply-patch+yaml")

    def patch(self, object, changes, below=""):
        self._patch(f"{path_of(object)}{below}?fieldManager=by-hand", changes, "merge-patch+json")

    def delete(self, object):
        self.http.delete(f"{path_of(object)}?propagationPolicy=Background").raise_for_status()

    def forget(self, collection):
        """Deletes all in it at once, whatever their finalizers."""
        while items := self.http.get(collection).json()["items"]:
            for each in items:
                self.http.delete(path_of(each))
                headers = {"content-type": "application/merge-patch+json"}
                changes = '{"metadata": {"finalizers": null}}'
                self.http.patch(path_of(each), content=changes, headers=headers)

    def _patch(self, path, body, form):
        headers = {"content-type": f"application/{form}"}
        answer = self.http.patch(path, content=json.dumps(body), headers=headers)
        assert answer.is_success, answer.text


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def running(*command, log):
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def node_program(path):
    """The command that runs one of the node image's programs here, through its own loader."""
    layers = Cache(CACHE).layers(list(RELEASES)[-1])
    program = next(layer / path for layer in layers if (layer / path).exists())
    libraries = layers[-1] / "usr/lib/x86_64-linux-gnu"
    if not program.is_relative_to(layers[-1]):
        return [program]
    return [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, program]


@contextmanager
def bare_kubernetes(folder):
    key, certificate, tokens = folder / "tls.key", folder / "tls.crt", folder / "tokens"
    run(
        *["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
        *["-nodes", "-subj", "/CN=api", "-addext", "subjectAltName=IP:127.0.0.1"],
        *["-keyout", key, "-out", certificate],
    )
    tokens.write_text(f"{TOKEN},test,test,system:masters\n")
    port, store = free_port(), f"http://127.0.0.1:{free_port()}"
    api = Api(f"https://127.0.0.1:{port}", folder)
    etcd = [
        *node_program("usr/bin/etcd"),
        *[f"--data-dir={folder}/etcd", "--unsafe-no-fsync"],
        *[f"--listen-client-urls={store}", f"--advertise-client-urls={store}"],
        f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
    ]
    server = [
        *node_program("usr/local/bin/kube-apiserver"),
        *[f"--etcd-servers={store}", f"--secure-port={port}", f"--token-auth-file={tokens}"],
        *["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"],
        *["--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.99.0.0/24"],
        *[f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"],
        *["--service-account-issuer=test", f"--service-account-key-file={certificate}"],
        *[f"--service-account-signing-key-file={key}", "--enable-priority-and-fairness=false"],
    ]
    collector = [
        *node_program("usr/local/bin/kube-controller-manager"),
        *[f"--kubeconfig={api.kubeconfig}", "--controllers=garbage-collector-controller"],
        *["--leader-elect=false", "--secure-port=0", "--kube-api-qps=200"],
    ]
    with ExitStack() as stack:
        stack.enter_context(running(*etcd, log=folder / "etcd.log"))
        process = stack.enter_context(running(*server, log=folder / "server.log"))
        until(lambda: api.is_ready() or process.poll() is not None)
        assert process.poll() is None, (folder / "server.log").read_text()
        api.start_collector = lambda: stack.enter_context(
            running(*collector, log=folder / "gc.log")
        )
        yield api
