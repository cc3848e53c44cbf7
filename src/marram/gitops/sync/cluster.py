"""A client for objects of any kind, which finds their paths by discovery."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from marram.gitops.sync.tracking import Ref
from marram.kube.client import KubeClient
from marram.kube.finalizers import is_deleting
from marram.kube.objects import KubeError, Object, group_path, manifest, path_of

FIELD_MANAGER = "argocd-controller"
"""Argo CD's own, so that it can take over with no field left behind."""
AT_ONCE = 4

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"

T = TypeVar("T")


@dataclass(frozen=True)
class Kind:
    api_version: str
    name: str
    plural: str
    namespaced: bool

    @property
    def collection(self) -> str:
        return f"{group_path(self.api_version)}/{self.plural}"


class Cluster(KubeClient):
    def __init__(self, *access: Any) -> None:
        super().__init__(*access)
        self._kinds: dict[tuple[str, str], dict[str, Kind]] = {}
        # In one pool, open watches would crowd out every connection that is kept for requests.
        self._watcher = KubeClient(*access)

    async def close(self) -> None:
        await super().close()
        await self._watcher.close()

    def watch(self, path: str, since: str) -> AsyncGenerator[tuple[str, Object], None]:
        return self._watcher.watch(path, since)

    async def discover(self) -> None:
        kinds: dict[tuple[str, str], dict[str, Kind]] = {}
        for path in ("/api", "/apis"):
            answer = await self._send("GET", path, headers={"accept": _DISCOVERY})
            if (groups := msgspec.json.decode(answer).get("items")) is None:
                raise KubeError("The cluster's Kubernetes is older than 1.30.", 406)
            for group in groups:
                name = group["metadata"].get("name", "")
                for version in group["versions"]:
                    api_version = f"{name}/{version['version']}".lstrip("/")
                    for each in version.get("resources", ()):
                        kind = each.get("responseKind", {}).get("kind")
                        kinds.setdefault((name, kind), {})[version["version"]] = Kind(
                            api_version, kind, each["resource"], each["scope"] == "Namespaced"
                        )
        self._kinds = kinds

    @property
    def kinds(self) -> set[Kind]:
        return {kind for versions in self._kinds.values() for kind in versions.values()}

    def serves(self, ref: Ref) -> bool:
        return ref.version in self._kinds.get((ref.group, ref.kind), ())

    def kind_of(self, ref: Ref) -> Kind | None:
        """In its own version, or else in the one that the cluster prefers."""
        versions = self._kinds.get((ref.group, ref.kind), {})
        return versions.get(ref.version) or next(iter(versions.values()), None)

    async def find(self, ref: Ref) -> Object | None:
        if self.kind_of(ref) is None:
            return None
        try:
            return await self.get(self._path(ref))
        except KubeError as error:
            if error.status != 404:
                raise
            return None

    async def put(
        self, object: Object, *, dry_run: bool = False, manager: str = FIELD_MANAGER
    ) -> Object:
        """Applies it server-side, over whoever else has set its fields."""
        params = {"fieldManager": manager, "force": "true"} | ({"dryRun": "All"} if dry_run else {})
        return await self._write("PATCH", object, "application/apply-patch+yaml", params)

    async def replace(self, object: Object, live: Object) -> Object:
        kept = {key: live["metadata"].get(key) for key in ("resourceVersion", "finalizers")}
        whole = object | {"metadata": kept | object["metadata"]}
        return await self._write("PUT", whole, "application/json", {"fieldManager": FIELD_MANAGER})

    async def discard(self, live: Object, propagation: str = "Background") -> None:
        """Deletes that very object. It is no error if it is gone, or another has its name."""
        if not is_deleting(live):
            uid = live["metadata"]["uid"]
            await self.delete(self._path(Ref.of(live)), uid, propagation=propagation)

    async def _write(self, method: str, object: Object, form: str, params: Object) -> Object:
        ref = Ref.of(object)
        if not self.serves(ref):
            raise KubeError(unserved(object), 404)
        return await self._send_object(method, self._path(ref), object, form, params=params)

    def _path(self, ref: Ref) -> str:
        kind = self.kind_of(ref)
        if kind is None:
            raise KubeError(f"The cluster no longer serves {ref.kind}.", 404)
        return path_of(manifest(kind.api_version, kind.name, ref.name, ref.namespace), kind.plural)


def unserved(object: Object) -> str:
    return f"The cluster does not serve {object['kind']} in {object['apiVersion']}."


def is_refusal(error: KubeError) -> bool:
    """Whether the API server said no, rather than nothing or `later`."""
    return error.status not in (None, 401, 409, 429, 503, 504)


def words_of(error: KubeError) -> str:
    """The API server's own, without the request."""
    return (str(error).partition(f" gave {error.status}: ")[2] or str(error))[:1000]


async def several(work: Iterable[Awaitable[T]]) -> list[T]:
    """A few at a time. All have ended before the first failure is raised."""
    turns = asyncio.Semaphore(AT_ONCE)

    async def in_turn(each: Awaitable[T]) -> T:
        async with turns:
            return await each

    results = []
    for result in await asyncio.gather(*map(in_turn, work), return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results
