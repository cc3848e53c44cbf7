import json
import socket
from contextlib import aclosing

import pytest

from marram.kube.client import KubeClient
from marram.kube.objects import KubeError, manifest, path_of
from marram.pki.certificates import Subject, issue, new_authority
from marram.pki.tls import client_context, server_context
from marram.web.http import Response, listen


class Server:
    def __init__(self):
        self.requests = []
        self.answer = Response(200, b"{}")

    async def __call__(self, request):
        self.requests.append(request)
        return self.answer


@pytest.fixture
async def server():
    authority, server = new_authority("test"), Server()
    sock = socket.create_server(("127.0.0.1", 0))
    url = f"https://127.0.0.1:{sock.getsockname()[1]}"
    tls = server_context(issue(authority, Subject("server", addresses=("127.0.0.1",))))
    server.listener = await listen(sock, server, tls=tls)
    identity = issue(authority, Subject("admin"))
    server.client = KubeClient(url, client_context(authority.certificate, identity))
    yield server
    await server.client.close()
    server.listener.close()


def test_paths():
    for version, kind, namespace, path in [
        ("v1", "Service", "n", "/api/v1/namespaces/n/services/x"),
        ("storage.k8s.io/v1", "StorageClass", None, "/apis/storage.k8s.io/v1/storageclasses/x"),
        ("a/v1", "NetworkPolicy", "n", "/apis/a/v1/namespaces/n/networkpolicies/x"),
        ("a/v1", "Gateway", None, "/apis/a/v1/gateways/x"),
    ]:
        assert path_of(manifest(version, kind, "x", namespace)) == path


async def test_apply_is_server_side(server):
    account = manifest("v1", "ServiceAccount", "a", "n")
    await server.client.apply([account])
    (request,) = server.requests
    assert (request.method, request.query) == ("PATCH", "fieldManager=eks&force=true")
    assert request.headers["content-type"] == "application/apply-patch+yaml"
    assert json.loads(request.body) == account


async def test_errors_name_their_cause(server):
    server.answer = Response(422, b'{"message": "spec is invalid"}')
    with pytest.raises(KubeError, match="422: spec is invalid"):
        await server.client.apply([manifest("v1", "Service", "a", "n")])
    server.answer = Response(500, b"[+]ping ok\n[-]etcd failed\n")
    with pytest.raises(KubeError, match=r"500: \[-\]etcd failed$"):
        await server.client.check_ready()
    server.listener.close()
    with pytest.raises(KubeError, match="no answer"):
        await server.client.check_ready()


async def test_deleting_what_is_gone_is_no_error(server):
    server.answer = Response(404, b"{}")
    await server.client.delete("/api/v1/nodes/a", "uid-1")
    assert json.loads(server.requests[0].body) == {"preconditions": {"uid": "uid-1"}}


async def test_a_watch_ends_when_the_server_wants_a_new_list(server):
    events = [("ADDED", {"note": "a\u2028b"}), ("ERROR", {"code": 410}), ("DELETED", {})]
    lines = (json.dumps({"type": t, "object": o}, ensure_ascii=False) + "\n" for t, o in events)
    server.answer = Response(200, "".join(lines).encode())
    async with aclosing(server.client.watch("/api/v1/nodes", "7")) as changes:
        assert [change async for change in changes] == events[:1]
    assert "resourceVersion=7" in server.requests[0].query
