"""Stands in for a cluster's API server and controllers, beneath the service's own client."""

import asyncio
import itertools
import re
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qsl, unquote

import msgspec

from marram.images.releases import RELEASES
from marram.kube.client import WATCH_SECONDS, KubeClient
from marram.kube.objects import KubeError, path_of
from tests.faults.harness.steps import OF_A_READ, OF_A_WRITE

ORPHAN_SECONDS = 60
"""How long Kubernetes keeps the pods of a deleted Node."""
_PATH = re.compile(
    r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/([^/]+)(?=/))?/([^/]+)(?:/([^/]+))?(?:/([^/]+))?"
)


class ApiServer:
    """Objects are never changed in place."""

    def __init__(self):
        self.objects = {}
        """By plural, namespace and name."""
        self.version = None
        """That of its process, and None unless that is ready."""
        self.protected = set()
        """The names of the pods that a disruption budget keeps from eviction."""
        self._events = []
        self._news = asyncio.Event()
        self._uids = itertools.count()

    def all(self, plural):
        return [object for key, object in self.objects.items() if key[0] == plural]

    def put(self, object):
        """As a client other than the service would, with a merge."""
        key = _locate(path_of(object))[:3]
        return self._write(key, _merged(self.objects.get(key), object))

    def drop(self, object):
        self._delete(_locate(path_of(object))[:3])

    def serve(self, version):
        self.version = version
        self.announce()

    def announce(self):
        self._news.set()
        self._news = asyncio.Event()

    def facts(self):
        for (plural, *place), object in self.objects.items():
            if plural != "events":
                unversioned = _merged(object, {"metadata": {"uid": None, "resourceVersion": None}})
                text = msgspec.json.encode(unversioned, order="sorted").decode()
                yield f"Kubernetes has {plural} {'/'.join(filter(None, place))} {text}"

    def answer(self, method, path, query, body):
        if path == "/readyz":
            return b"ok"
        if path == "/version":
            return {"gitVersion": f"v{RELEASES[self.version].version}"}
        if path == "/metrics":
            return b""
        plural, namespace, name, part = _locate(path)
        if method == "GET" and not name:
            items = [o for k, o in self.objects.items() if _selects(plural, namespace, query, k, o)]
            return {"items": items, "metadata": {"resourceVersion": str(len(self._events))}}
        key = plural, namespace, name or body["metadata"]["name"]
        old = self.objects.get(key)
        if "fieldManager" not in query and name and old is None:
            raise KubeError(f"{method} {path} gave 404: it is not found.", 404)
        wanted = body.get("preconditions") or body.get("metadata") or {}
        stale = old and any(
            wanted.get(each) not in (None, old["metadata"][each])
            for each in ("uid", "resourceVersion")
        )
        if stale or (old and not name):
            raise KubeError(f"{method} {path} gave 409: it has changed, or it exists.", 409)
        if method == "GET":
            return self._with_status(old)
        if part == "eviction" and name in self.protected:
            raise KubeError(f"{method} {path} gave 429: it would violate a budget.", 429)
        if "dryRun" in query:
            return body
        if method == "DELETE" or part == "eviction":
            return self._delete(key)
        return self._write(key, _merged(None if "fieldManager" in query else old, body))

    async def changes(self, path, since, is_open):
        address, _, query = path.partition("?")
        selects = partial(_selects, *_locate(address)[:2], dict(parse_qsl(query)))
        loop = asyncio.get_running_loop()
        position, end = int(since), loop.time() + WATCH_SECONDS
        while is_open() and self.version:
            if position < len(self._events):
                key, change, object = self._events[position]
                position += 1
                if selects(key, object):
                    yield change, _copy(object)
            elif loop.time() >= end:
                return
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(end + 0.001):
                        await self._news.wait()
        raise KubeError(f"GET {path} got no answer: the connection was closed.")

    def _write(self, key, object):
        old = self.objects.get(key)
        own = {"uid": f"{next(self._uids):032x}", "resourceVersion": None, "generation": 1}
        kept = {name: old["metadata"][name] for name in own} if old else own
        if _merged(object, {"metadata": kept}) != old:
            kept["resourceVersion"] = str(len(self._events) + 1)
            self.objects[key] = _merged(object, {"metadata": kept})
            self._tell(key, "MODIFIED" if old else "ADDED", self.objects[key])
        return self.objects[key]

    def _delete(self, key):
        self._tell(key, "DELETED", self.objects.pop(key))
        if key[0] == "nodes":
            asyncio.get_running_loop().call_later(ORPHAN_SECONDS, self._collect_orphans)
        return {}

    def _collect_orphans(self):
        for pod in self.all("pods"):
            if ("nodes", None, pod["spec"]["nodeName"]) not in self.objects:
                self.drop(pod)

    def _tell(self, *event):
        self._events.append(event)
        self.announce()

    def _with_status(self, object):
        """A workload's pods run at once, if any node is there to run them."""
        if object["kind"] not in ("Deployment", "DaemonSet", "APIService"):
            return object
        nodes = len(self.all("nodes"))
        wanted = object["spec"].get("replicas", nodes)
        running = wanted if nodes else 0
        status = {
            "observedGeneration": 1,
            "desiredNumberScheduled": wanted,
            "numberAvailable": running,
            "availableReplicas": running,
            "conditions": [{"type": "Available", "status": str(bool(running))}],
        }
        return object | {"status": status}


class Client(KubeClient):
    """Each request is a step. `find_server` raises KubeError unless there is one to answer."""

    def __init__(self, steps, find_server):
        self._steps, self._find_server = steps, find_server
        self._watched = None
        self._closed = False

    async def close(self):
        self._closed = True
        if self._watched:
            self._watched.announce()

    async def watch(self, path, since):
        self._watched = await self._steps.take(f"watch {path}", self._server, KubeError, OF_A_READ)
        async for event in self._watched.changes(path, since, lambda: not self._closed):
            yield event

    async def _send(self, method, path, params=(), json=None, content=b"{}", **_):
        address, _, query = path.partition("?")
        query = dict(parse_qsl(query)) | dict(params)
        body = _copy(json) if json else msgspec.json.decode(content)
        answer = await self._steps.take(
            f"{method} {address}",
            lambda: self._server().answer(method, address, query, body),
            KubeError,
            OF_A_READ if method == "GET" or "dryRun" in query else OF_A_WRITE,
        )
        return answer if isinstance(answer, bytes) else msgspec.json.encode(answer)

    def _server(self):
        if self._closed:
            raise KubeError("The request was not sent, since the client is closed.")
        return self._find_server()


def _locate(path):
    namespace, plural, name, part = _PATH.fullmatch(unquote(path)).groups()
    return plural, namespace, name, part


def _selects(plural, namespace, query, key, object):
    if key[0] != plural or namespace not in (None, key[1]):
        return False
    labels = object["metadata"].get("labels", {})
    fields = {
        f"{part}.{k}": v for part in ("metadata", "spec") for k, v in object.get(part, {}).items()
    }
    return all(
        values.get(term.partition("=")[0]) == term.partition("=")[2]
        for selector, values in (("labelSelector", labels), ("fieldSelector", fields))
        for term in filter(None, query.get(selector, "").split(","))
    )


def _merged(base, changes):
    """A JSON merge patch."""
    if not isinstance(changes, dict):
        return changes
    base = base if isinstance(base, dict) else {}
    both = base | {key: _merged(base.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in both.items() if value is not None}


def _copy(object):
    return msgspec.json.decode(msgspec.json.encode(object))
