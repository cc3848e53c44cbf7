"""One pod that is both an admission webhook and an aggregated API."""

import base64
import json
from contextlib import contextmanager

from marram.kube.objects import manifest
from marram.pki.certificates import Subject, issue, new_authority
from tests.support.clusters import tool_pod

SERVER = """
import json, ssl, sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.split("?")[0] != "/apis/tests.example/v1":
            return self.send_error(404)
        self.answer({"kind": "APIResourceList", "groupVersion": "tests.example/v1"})

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        verdict = {"allowed": False, "status": {"message": "the pod says no"}}
        self.answer(review | {"response": verdict | {"uid": review["request"]["uid"]}})

    def answer(self, document):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

open("/identity", "w").write(sys.argv[1])
tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
tls.load_cert_chain("/identity")
server = ThreadingHTTPServer(("", 8443), Handler)
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""


@contextmanager
def extension(cluster):
    authority = new_authority("extension")
    identity = issue(authority, Subject("extension", dns_names=("extension.default.svc",)))
    client = {
        "service": {"namespace": "default", "name": "extension"},
        "caBundle": base64.b64encode(authority.certificate.encode()).decode(),
    }
    everything = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"]}
    webhook = {
        "name": "guard.tests.example",
        "clientConfig": client,
        "rules": [everything | {"resources": ["configmaps"]}],
        "matchConditions": [{"name": "only", "expression": "request.name == 'guarded'"}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    service = {"selector": {"app": "extension"}, "ports": [{"port": 443, "targetPort": 8443}]}
    api = {
        "group": "tests.example",
        "version": "v1",
        "groupPriorityMinimum": 1,
        "versionPriority": 1,
    }
    admission = "admissionregistration.k8s.io/v1"
    objects = [
        manifest("apiregistration.k8s.io/v1", "APIService", "v1.tests.example", spec=api | client),
        manifest(admission, "ValidatingWebhookConfiguration", "extension", webhooks=[webhook]),
        manifest("v1", "Service", "extension", spec=service),
        tool_pod("extension", "python3", "-c", SERVER, identity.certificate + identity.key),
    ]
    cluster.apply(*objects)
    try:
        yield
    finally:
        listing = {"apiVersion": "v1", "kind": "List", "items": objects}
        cluster.kubectl("delete", "--filename=-", input=json.dumps(listing))
