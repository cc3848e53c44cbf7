"""Mirrors each cluster's `aws-auth` ConfigMap into a record, and lists node groups' roles in it."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from marram.cloud.database import Database
from marram.cloud.eks.access_config_map import (
    AuthMap,
    Malformed,
    Mappings,
    pathless,
    read_mappings,
    with_node_roles,
)
from marram.cloud.eks.nodegroups import Nodegroup
from marram.cloud.eks.records import Cluster
from marram.cloud.reconciling import Reconciler
from marram.cloud.transaction import Transaction
from marram.controllers.kube_clients import KubeClients, is_serving
from marram.controllers.mirroring import mirror_collection
from marram.kube.objects import KubeError, Object, manifest, timestamp
from marram.reconcile.queue import SETTLED, Outcome

NAME, NAMESPACE = "aws-auth", "kube-system"
CONFIG_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
RETRY_SECONDS = 1.0


def auth_map_mirror(database: Database, clients: KubeClients) -> Reconciler:
    """Logins read the record, and never wait for Kubernetes."""

    async def mirror(id: str, config_map: Object | None) -> None:
        version = config_map["metadata"]["resourceVersion"] if config_map else ""
        if version == _auth_map(database.read(), id).version:
            return
        mappings = await asyncio.to_thread(read_mappings, (config_map or {}).get("data", {}))
        await database.transact(lambda tx: _note(tx, id, version=version, mappings=mappings))
        if config_map and mappings.problems:
            # The login's error has the cause too, so a cluster may refuse the event.
            with suppress(KubeError):
                await clients.of(id).apply([_warning(config_map, mappings)])

    async def reconcile(id: str) -> Outcome:
        if not _has_auth_map(database.read(), id):
            return SETTLED

        async def changed(object: Object, gone: bool) -> None:
            if object["metadata"]["name"] == NAME:
                await mirror(id, None if gone else object)

        return await mirror_collection(
            clients, id, CONFIG_MAPS, NAME, lambda maps: mirror(id, _among(maps)), changed
        )

    return Reconciler("aws-auth-mirror", Cluster, reconcile)


def node_role_mapping(database: Database, clients: KubeClients) -> Reconciler:
    """As on EKS, a row is written when its role comes or goes, and is the user's in between."""

    async def reconcile(id: str) -> Outcome:
        tx = database.read()
        if not _has_auth_map(tx, id):
            return SETTLED
        wanted = {pathless(group.role_arn) for group in tx.all(Nodegroup, cluster_id=id)}
        written = set(_auth_map(tx, id).node_roles)
        if wanted == written:
            return SETTLED
        try:
            await _write_roles(clients, id, wanted - written, written - wanted)
        except Malformed as error:
            return Outcome(f"{NAME} to be mended. {error}")
        except KubeError as error:
            return Outcome(f"its API server, to write {NAME}. {error}", RETRY_SECONDS)
        await database.transact(lambda tx: _note(tx, id, node_roles=tuple(sorted(wanted))))
        return SETTLED

    return Reconciler("aws-auth-nodes", Cluster, reconcile)


def _has_auth_map(tx: Transaction, id: str) -> bool:
    return is_serving(tx, id) and tx.require(Cluster, id).authentication_mode != "API"


def _auth_map(tx: Transaction, id: str) -> AuthMap:
    return tx.get(AuthMap, id) or AuthMap(id=id, owner=Cluster.key_of(id))


def _note(tx: Transaction, id: str, **changes: Any) -> None:
    if tx.get(Cluster, id):
        tx.update(_auth_map(tx, id), **changes)


def _among(config_maps: list[Object]) -> Object | None:
    return next((each for each in config_maps if each["metadata"]["name"] == NAME), None)


async def _write_roles(
    clients: KubeClients, id: str, added: Collection[str], removed: Collection[str]
) -> None:
    config_map = _among((await clients.of(id).get(CONFIG_MAPS))["items"])
    old = (config_map or {}).get("data", {}).get("mapRoles", "")
    new = await asyncio.to_thread(with_node_roles, old, added, removed)
    if new == old:
        return
    # Either way, someone who has written mapRoles since the fetch makes this fail, and try again.
    changed = manifest("v1", "ConfigMap", NAME, NAMESPACE, data={"mapRoles": new})
    if config_map:
        changed["metadata"]["resourceVersion"] = config_map["metadata"]["resourceVersion"]
    await clients.of(id).apply([changed], force=config_map is not None)


def _warning(config_map: Object, mappings: Mappings) -> Object:
    metadata, time = config_map["metadata"], timestamp()
    about = {"apiVersion": "v1", "kind": "ConfigMap", "namespace": NAMESPACE, "name": NAME}
    return manifest(
        "v1",
        "Event",
        f"{NAME}.{metadata['resourceVersion']}",
        NAMESPACE,
        involvedObject=about | {"uid": metadata["uid"]},
        type="Warning",
        reason="Malformed",
        message=" ".join(mappings.problems),
        source={"component": "eks"},
        firstTimestamp=time,
        lastTimestamp=time,
    )
