"""What a file needs done in the cluster itself: service accounts, aws-auth, and a look at nodes."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import yaml

from marram.assembly.eksctl.config import IdentityMapping, ObjectMeta
from marram.assembly.errors import AssemblyError
from marram.kube.client import KubeClient
from marram.kube.documents import DocumentError, read_documents
from marram.kube.objects import KubeError, Object, path_of

T = TypeVar("T")

_ROLE_ANNOTATION = "eks.amazonaws.com/role-arn"
_MAX_ROWS = 100_000


class Kubernetes:
    def __init__(self, connect: Callable[[], KubeClient]) -> None:
        self._connect = connect

    def make_service_account(self, meta: ObjectMeta, role_arn: str | None) -> None:
        annotations = {**meta.annotations, **({_ROLE_ANNOTATION: role_arn} if role_arn else {})}
        marks = {"labels": meta.labels, "annotations": annotations}
        account = _object("ServiceAccount", name=meta.name, namespace=meta.namespace, **marks)

        # Not an apply, whose fields an add-on's own apply of the same account would take away.
        async def make(client: KubeClient) -> None:
            await _create(client, _object("Namespace", name=meta.namespace))
            if not await _create(client, account):
                await client.patch(path_of(account), {"metadata": marks})

        self._run(make)

    def map_identities(self, mappings: Sequence[IdentityMapping]) -> None:
        """Adds the rows that aws-auth lacks."""
        config_map = _object("ConfigMap", name="aws-auth", namespace="kube-system")

        async def add(client: KubeClient) -> None:
            await _create(client, config_map)
            found = await client.get(path_of(config_map))
            version = {"resourceVersion": found["metadata"]["resourceVersion"]}
            data = _with_rows(found.get("data", {}), mappings)
            await client.patch(path_of(config_map), {"metadata": version, "data": data})

        if mappings:
            self._run(add)

    def ready_instances(self) -> set[str]:
        return {
            node["spec"].get("providerID", "").rpartition("/")[2]
            for node in self._run(lambda client: client.get("/api/v1/nodes"))["items"]
            for each in node["status"].get("conditions", ())
            if (each["type"], each["status"]) == ("Ready", "True")
        }

    def _run(self, work: Callable[[KubeClient], Awaitable[T]]) -> T:
        async def session() -> T:
            client = self._connect()
            try:
                # The first connection may come before the host has opened a closed endpoint.
                with suppress(KubeError):
                    return await work(client)
                return await work(client)
            finally:
                await client.close()

        try:
            return asyncio.run(session())
        except (KubeError, DocumentError) as error:
            raise AssemblyError(f"Kubernetes: {error}\nRun this again to go on.") from error


def node_mapping(role_arn: str) -> IdentityMapping:
    groups = ("system:bootstrappers", "system:nodes")
    return IdentityMapping(role_arn, "system:node:{{EC2PrivateDNSName}}", groups)


def _object(kind: str, **metadata: Any) -> Object:
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata}


async def _create(client: KubeClient, object: Object) -> bool:
    """Whether it is new."""
    try:
        await client.create(path_of(object).rpartition("/")[0], object)
    except KubeError as error:
        if error.status != 409:
            raise
        return False
    return True


def _with_rows(data: dict[str, str], mappings: Sequence[IdentityMapping]) -> dict[str, str]:
    tables: dict[str, list[Any]] = {}
    for mapping in mappings:
        key, row = _row(mapping)
        if key not in tables:
            documents = read_documents(data.get(key, ""), _MAX_ROWS)
            if not all(isinstance(rows, list) for rows in documents):
                raise DocumentError(f"{key} of aws-auth is not a list")
            tables[key] = [each for rows in documents for each in rows]
        shadows = (
            mapping.arn
            and mapping.no_duplicate_arns
            and any(_arn_of(each) == _arn_of(row) for each in tables[key])
        )
        if row not in tables[key] and not shadows:
            tables[key].append(row)
    return {key: yaml.safe_dump(rows) for key, rows in tables.items()}


def _row(mapping: IdentityMapping) -> tuple[str, Any]:
    """With the key of aws-auth that it belongs under."""
    if mapping.arn is None:
        return "mapAccounts", mapping.account
    who = {"username": mapping.username or "", "groups": list(mapping.groups)}
    head, is_role, path = mapping.arn.partition(":role/")
    if is_role:
        return "mapRoles", {"rolearn": f"{head}:role/{path.rpartition('/')[2]}", **who}
    return "mapUsers", {"userarn": mapping.arn, **who}


def _arn_of(row: Any) -> object:
    return isinstance(row, dict) and (row.get("rolearn") or row.get("userarn"))
