"""The objects of an add-on that is a Helm chart. It is rendered once for each set of inputs."""

import asyncio
import zlib
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from marram.cloud.database import Database
from marram.cloud.eks.addon_catalogue import Chart
from marram.cloud.eks.addon_values import chart_values
from marram.cloud.eks.addons import Addon, Rendering
from marram.cloud.eks.records import Cluster
from marram.cloud.transaction import Transaction
from marram.controllers.addon_apply import DEFINITION, WORKLOADS, Objects, Refusal
from marram.controllers.addon_objects import digest
from marram.controllers.aws_settings import bundle_map, give_region_and_bundle
from marram.images.cache import Cache
from marram.images.errors import ImageError
from marram.images.releases import RELEASES
from marram.images.tools import helm_program
from marram.kube.objects import KubeError, Object, group_path, manifest, path_of

if TYPE_CHECKING:
    from marram.kube.client import KubeClient

MAX_STORED_BYTES = 700 * 1024
INSTALL_HOOKS = {"pre-install", "post-install"}

_POD_TEMPLATES = {
    ("v1", "Pod"): (),
    **{("apps/v1", kind): ("spec", "template") for kind in (*WORKLOADS, "ReplicaSet")},
    ("batch/v1", "Job"): ("spec", "template"),
    ("batch/v1", "CronJob"): ("spec", "jobTemplate", "spec", "template"),
}

_Name = Annotated[str, msgspec.Meta(pattern=r"^[^./]")]
_Kinds = dict[tuple[str, str], tuple[str, bool]]
"""By apiVersion and kind: the plural, and whether it has a namespace."""


class _Annotated(msgspec.Struct):
    annotations: dict[str, str | None] | None = None


class _Metadata(_Annotated, kw_only=True):
    name: _Name
    namespace: str | None = None


class _Manifest(msgspec.Struct, rename="camel"):
    """What Marram itself reads of an object."""

    api_version: Annotated[str, msgspec.Meta(pattern=r"^([a-z0-9][a-z0-9.-]*/)?[a-z0-9]+\Z")]
    kind: str
    metadata: _Metadata


async def chart_objects(
    database: Database, client: "KubeClient", cache: Cache, cluster: Cluster, addon: Addon
) -> Objects:
    id = _rendering_id(addon)
    rendering = database.read().get(Rendering, id)
    if rendering is None:
        chart = database.read().require(Chart, addon.settings.chart_id or "")
        rendered = await _render(client, cache, cluster, addon, chart)
        try:
            objects = await _place(client, _installable(rendered, id[-8:]), addon.namespace)
            # Not left to the injecting webhook, so that a pod made during an outage has them too.
            for _, template in _pod_templates(objects):
                give_region_and_bundle(template, cluster.region)
        except (msgspec.ValidationError, AttributeError, LookupError, TypeError) as error:
            message = f"The chart {chart.name} renders a malformed object: {error!r}"
            raise Refusal("AdmissionRequestDenied", message) from None
        packed = zlib.compress(msgspec.json.encode(objects))
        if len(packed) > MAX_STORED_BYTES:
            message = f"The chart's objects exceed {MAX_STORED_BYTES} bytes when compressed."
            raise Refusal("AdmissionRequestDenied", message)
        new = Rendering(id=id, owner=addon.key, objects=packed)
        rendering = await database.transact(lambda tx: tx.put(new))
    return msgspec.json.decode(zlib.decompress(rendering.objects), type=Objects)


def bundles_for(tx: Transaction, objects: Objects) -> Objects:
    """The CA bundle, in each namespace where a chart has pods."""
    bundles = (bundle_map(tx, each) for each in sorted(dict(_pod_templates(objects))))
    return {path_of(bundle): bundle for bundle in bundles}


def forget_other_renderings(tx: Transaction, addon: Addon) -> None:
    for rendering in tx.all(Rendering, owner=addon.key):
        if rendering.id != _rendering_id(addon):
            tx.delete(rendering)


def _rendering_id(addon: Addon) -> str:
    return f"{addon.id}.{digest([addon.settings.chart_id, addon.settings.values])[:16]}"


def _pod_templates(objects: Objects) -> Iterator[tuple[str, Object]]:
    """Each with its namespace."""
    for object in objects.values():
        if (keys := _POD_TEMPLATES.get((object["apiVersion"], object["kind"]))) is not None:
            yield object["metadata"]["namespace"], reduce(getitem, keys, object)


async def _render(
    client: "KubeClient", cache: Cache, cluster: Cluster, addon: Addon, chart: Chart
) -> list[Object]:
    # YAML is slow to import, and a service with no chart does not need it.
    from marram.kube.helm import Helm, HelmError

    groups = (await client.get("/apis"))["groups"]
    own = addon.settings.values
    try:
        return await asyncio.to_thread(
            Helm(helm_program(cache)).render,
            chart.archive,
            release=addon.name,
            namespace=addon.namespace,
            kubernetes=RELEASES[cluster.version].version,
            values=chart_values(chart, cluster.name, cluster.region, cluster.vpc_id, own),
            api_versions=[each["groupVersion"] for group in groups for each in group["versions"]],
        )
    except ImageError as error:
        raise Refusal("InternalFailure", str(error)) from None
    except HelmError as error:
        raise Refusal("ConfigurationConflict", f"Helm cannot render the chart: {error}") from None


def _installable(rendered: list[Any], run: str) -> list[Object]:
    """Hooks of an installation become ordinary objects, and other hooks are left out."""
    objects = []
    for document in rendered:
        for object in (document["items"] or ()) if document["kind"] == "List" else [document]:
            annotations = msgspec.convert(object, _Manifest).metadata.annotations or {}
            if hooks := annotations.get("helm.sh/hook"):
                if INSTALL_HOOKS.isdisjoint(map(str.strip, hooks.split(","))):
                    continue
                if object["kind"] in ("Job", "Pod"):
                    # These cannot be changed, and must run again for each rendering.
                    object["metadata"]["name"] = f"{object['metadata']['name'][:54]}-{run}"
            if object["kind"] in WORKLOADS:
                msgspec.convert(object["spec"]["template"]["metadata"], _Annotated)
            objects.append(object)
    return objects


async def _place(client: "KubeClient", objects: list[Object], namespace: str) -> Objects:
    """Finds each object's path, and adds the namespaces that they are in."""
    kinds = await _served_kinds(client, {each["apiVersion"] for each in objects})
    for spec in (each["spec"] for each in objects if each["kind"] == DEFINITION):
        for version in spec["versions"]:
            key = f"{spec['group']}/{version['name']}", spec["names"]["kind"]
            kinds[key] = spec["names"]["plural"], spec["scope"] == "Namespaced"
    placed: Objects = {}
    for object in objects:
        metadata, key = object["metadata"], (object["apiVersion"], object["kind"])
        if key not in kinds:
            message = f"The chart has a {key[1]} of {key[0]}, which the cluster does not serve."
            raise Refusal("K8sResourceNotFound", message)
        plural, namespaced = kinds[key]
        home = metadata.pop("namespace", None) or namespace
        if namespaced:
            metadata["namespace"] = home
            bare = manifest("v1", "Namespace", home)
            placed.setdefault(path_of(bare), bare)
        placed[path_of(object, plural)] = object
    return placed


async def _served_kinds(client: "KubeClient", api_versions: set[str]) -> _Kinds:
    kinds: _Kinds = {}
    for api_version in api_versions:
        try:
            listing = await client.get(group_path(api_version))
        except KubeError as error:
            if error.status == 404:
                continue
            raise
        for each in listing["resources"]:
            if "/" not in each["name"]:
                kinds[api_version, each["kind"]] = each["name"], each["namespaced"]
    return kinds
