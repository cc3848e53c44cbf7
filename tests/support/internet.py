"""A namespace that plays the internet, with a web site and Docker Hub in it.

Their names are known only to a resolver on the host's loopback, as with systemd-resolved.
"""

import hashlib
import io
import json
import socketserver
import struct
import tarfile
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import IPv4Address

from marram.linux.namespaces import Namespace
from marram.linux.network import delete_link, ip, set_sysctls
from marram.pki.certificates import Subject, issue, new_authority
from marram.pki.tls import server_context

LINK = "wan0"
HOST_ADDRESS = "203.0.113.1"
ADDRESS = "203.0.113.10"
SITE = "www.example.test"
REGISTRY = "registry-1.docker.io"
GREETING = "pulled from the registry"


@dataclass
class Internet:
    namespace: Namespace
    ca_certificate: str
    requests: list[str]
    documents: dict[str, dict]
    """What the site answers, as JSON, by path. Any other path gives the client's address."""


@contextmanager
def internet(folder, busybox):
    namespace, authority = Namespace(folder / "internet"), new_authority("The internet")
    world = Internet(namespace, authority.certificate, [], {})
    with ExitStack() as stack:
        namespace.create()
        stack.callback(namespace.delete)
        with namespace.reference() as inner:
            ip(f"link add {LINK} up type veth peer eth0 netns {inner}")
        stack.callback(delete_link, LINK)
        # As on a host that has never run Docker.
        set_sysctls({"ipv4/ip_forward": 0, f"ipv4/conf/{LINK}/forwarding": 0})
        ip(f"address add {HOST_ADDRESS}/24 dev {LINK}")
        handler = _handler(_image(busybox), world)
        with namespace.entered():
            ip(f"address add {ADDRESS}/24 dev eth0", "link set eth0 up")
            site, hub = (_Server((ADDRESS, port), handler) for port in (80, 443))
        tls = server_context(issue(authority, Subject(REGISTRY, dns_names=(REGISTRY, SITE))))
        hub.socket = tls.wrap_socket(hub.socket, server_side=True)
        for server in (site, hub, socketserver.UDPServer(("127.0.0.1", 53), _Resolver)):
            threading.Thread(target=server.serve_forever, daemon=True).start()
            stack.callback(server.server_close)
            stack.callback(server.shutdown)
        yield world


class _Server(ThreadingHTTPServer):
    server_bind = socketserver.TCPServer.server_bind  # with no look-up of its own name


class _Resolver(socketserver.BaseRequestHandler):
    def handle(self):
        query, sock = self.request
        end = query.index(b"\0", 12) + 1
        known = query[12:end].lower() in map(_labels, (SITE, REGISTRY))
        answers = int(known and query[end : end + 2] == b"\0\1")
        header = query[:2] + struct.pack("!5H", 0x8180 if known else 0x8183, 1, answers, 0, 0)
        record = struct.pack("!3HIH", 0xC00C, 1, 1, 5, 4) + IPv4Address(ADDRESS).packed
        sock.sendto(header + query[12 : end + 4] + record * answers, self.client_address)


def _labels(name):
    return b"".join(bytes([len(label)]) + label.encode() for label in name.split(".")) + b"\0"


def _handler(image, world):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def do_HEAD(self):
            world.requests.append(self.path)
            whoami = ("text/plain", self.client_address[0].encode())
            kind, body = image.get(self.path.rpartition("/")[2], whoami)
            if self.path in world.documents:
                kind, body = "application/json", json.dumps(world.documents[self.path]).encode()
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Docker-Content-Digest", _digest(body))
            self.end_headers()
            return body

        def log_message(self, *_):
            pass

    return Handler


def _image(busybox):
    """An image's media types and blobs, by digest and by tag."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        archive.add(busybox, "busybox")
    blobs = {}

    def add(kind, body):
        kind = f"application/vnd.oci.image.{kind}"
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        blobs["latest"] = blobs[_digest(body)] = kind, body
        return {"mediaType": kind, "digest": _digest(body), "size": len(body)}

    files = add("layer.v1.tar", layer.getvalue())
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Cmd": ["/busybox", "echo", GREETING]},
        "rootfs": {"type": "layers", "diff_ids": [files["digest"]]},
    }
    manifest = {"schemaVersion": 2, "config": add("config.v1+json", config), "layers": [files]}
    add("manifest.v1+json", manifest)
    return blobs


def _digest(body):
    return f"sha256:{hashlib.sha256(body).hexdigest()}"
