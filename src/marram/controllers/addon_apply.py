"""Puts an add-on's objects into its cluster, each after those that it needs."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from itertools import groupby
from typing import TYPE_CHECKING

from marram.cloud.eks.addons import Resolution
from marram.cloud.eks.records import Issue
from marram.controllers.aws_settings import BUNDLE_MAP, annotations_of
from marram.kube.objects import KubeError, Object
from marram.kube.ownership import without_foreign_fields

if TYPE_CHECKING:
    from marram.kube.client import KubeClient

Objects = dict[str, Object]
"""By their paths."""

WORKLOADS = ("DaemonSet", "Deployment", "StatefulSet")
DEFINITION = "CustomResourceDefinition"
AT_ONCE = 8

# A webhook comes after the add-on's own objects, since nothing answers it until its pods run.
_STAGES = {
    **dict.fromkeys(["Namespace", DEFINITION], 0),
    **dict.fromkeys(WORKLOADS, 2),
    **dict.fromkeys(["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"], 3),
    "APIService": 3,
    **dict.fromkeys(["Job", "Pod"], 4),
}


class Refusal(Exception):
    """Trying again would not help."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.issue = Issue(code, message[:2000])


def lasting_paths(objects: Objects) -> list[str]:
    """What outlives an add-on, because users' own data may be in it, or their pods may need it."""
    return [
        path
        for path, object in objects.items()
        if object["kind"] in ("Namespace", DEFINITION)
        or annotations_of(object).get("helm.sh/resource-policy") == "keep"
        or path.endswith(f"/configmaps/{BUNDLE_MAP}")
    ]


def is_webhook(path: str) -> bool:
    return path.startswith("/apis/admissionregistration.k8s.io/") and "webhookconfig" in path


async def rehearse(
    client: "KubeClient", objects: Objects, resolution: Resolution, outgoing: Collection[str] = ()
) -> None:
    """Raises the Refusal that `apply` would meet, with nothing changed."""
    own_groups = {each["spec"]["group"] for each in objects.values() if each["kind"] == DEFINITION}

    async def try_out(path: str, object: Object) -> None:
        try:
            await _apply(client, path, object, resolution, dry_run=True)
        except KubeError as error:
            if error.status != 422 or path not in outgoing:
                raise
            # It will be made anew, which can be tried only under another name.
            metadata = object["metadata"] | {"name": f"{object['metadata']['name']}-new"}
            await client.apply_at(
                f"{path}-new", object | {"metadata": metadata}, force=False, dry_run=True
            )

    async def attempt(path: str, object: Object) -> None:
        try:
            await try_out(path, object)
        except KubeError as error:
            if any(map(is_webhook, outgoing)) and "failed calling webhook" in str(error):
                return
            # Its namespace, or the definition that it must fit, may be yet to come.
            custom = object["apiVersion"].partition("/")[0] in own_groups
            if error.status == 409 or not (custom or error.status == 404):
                raise

    await _in_stages(objects, attempt)


async def apply(
    client: "KubeClient", objects: Objects, resolution: Resolution, outgoing: Collection[str] = ()
) -> None:
    """`outgoing` has the paths of another program's objects, which these take over from.

    Its webhooks go first, since its pods may not answer them. An object of its that cannot be
    changed to fit, such as a Deployment with another selector, is made anew.
    """

    async def put(path: str, object: Object) -> None:
        try:
            await _apply(client, path, object, resolution)
        except KubeError as error:
            if error.status != 422 or path not in outgoing:
                raise
            await client.remove_at(path)
            await _apply(client, path, object, resolution)

    for path in filter(is_webhook, outgoing):
        await client.remove_at(path)
    await _in_stages(objects, put)


def refusal_in(error: KubeError) -> Refusal | None:
    if error.status == 409:
        advice = "To overrule it, set resolveConflicts to OVERWRITE."
        return Refusal("ConfigurationConflict", f"{error}\n{advice}")
    # An API server takes a field of the wrong type or name for a fault of its own.
    if error.status in (400, 403, 413, 422) or "typed patch object" in str(error):
        return Refusal("AdmissionRequestDenied", str(error))
    return None


async def _apply(
    client: "KubeClient", path: str, object: Object, resolution: Resolution, dry_run: bool = False
) -> None:
    try:
        await client.apply_at(path, object, force=resolution == "OVERWRITE", dry_run=dry_run)
    except KubeError as error:
        if error.status != 409 or resolution != "PRESERVE":
            raise
        ours = without_foreign_fields(object, await client.get(path))
        await client.apply_at(path, ours, force=False, dry_run=dry_run)


async def _in_stages(objects: Objects, act: Callable[[str, Object], Awaitable[None]]) -> None:
    turns = asyncio.Semaphore(AT_ONCE)

    async def in_turn(path: str) -> None:
        async with turns:
            await act(path, objects[path])

    def stage(path: str) -> int:
        return _STAGES.get(objects[path]["kind"], 1)

    for _, paths in groupby(sorted(objects, key=stage), stage):
        for result in await asyncio.gather(*map(in_turn, paths), return_exceptions=True):
            if result is not None:
                raise result
