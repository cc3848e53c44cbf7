"""Keeps each cluster's injecting webhook in place.

Every pod is shown to the webhook, and is admitted as it is if the service is down. The pods of the
service accounts that are known to have a role match a second entry, which refuses them instead.
"""

import base64
import json
from collections.abc import Sequence
from functools import partial

from marram.cloud.database import Database
from marram.cloud.eks.pod_identity import (
    ROLE_ANNOTATION,
    AnnotatedAccounts,
    PodIdentityAssociation,
)
from marram.cloud.eks.records import Cluster
from marram.cloud.installation import WEBHOOK_PORT, installation_of
from marram.cloud.reconciling import Reconciler
from marram.cloud.transaction import Transaction
from marram.controllers.kube_clients import KubeClients, is_serving
from marram.controllers.mirroring import mirror_collection
from marram.kube.objects import KubeError, Object, manifest, path_of
from marram.reconcile.queue import SETTLED, Outcome

INJECTION_PATH = "/inject/"
CONFIGURATION = "pod-identity-webhook"
SERVICE_ACCOUNTS = "/api/v1/serviceaccounts"
RETRY_SECONDS = 1.0
REPAIR_SECONDS = 60.0
"""How long the configuration may stay changed or deleted."""
OPTIONAL_TIMEOUT_SECONDS = 5
REQUIRED_TIMEOUT_SECONDS = 10
NAMES_PER_ENTRY = 250
"""Even at their longest, so many fit the 100,000 characters that CEL allows an expression."""


def identity_reconcilers(database: Database, clients: KubeClients) -> list[Reconciler]:
    return [_webhook_keeper(database, clients), _account_mirror(database, clients)]


def _webhook_keeper(database: Database, clients: KubeClients) -> Reconciler:
    async def reconcile(id: str) -> Outcome:
        tx = database.read()
        if not is_serving(tx, id):
            return SETTLED
        wanted = _configuration(tx, id)
        try:
            if not _in_place(wanted, await read_or_empty(clients, id, wanted)):
                await clients.of(id).apply([wanted])
        except KubeError as error:
            return Outcome(f"the cluster to accept its injecting webhook. {error}", RETRY_SECONDS)
        return Outcome(again_in=REPAIR_SECONDS)

    return Reconciler("injecting-webhook", Cluster, reconcile)


async def read_or_empty(clients: KubeClients, cluster_id: str, object: Object) -> Object:
    """What the cluster has under a manifest's name."""
    try:
        return await clients.of(cluster_id).get(path_of(object))
    except KubeError as error:
        if error.status == 404:
            return {}
        raise


def _in_place(wanted: Object, present: Object) -> bool:
    """Applying it anyway would put a write in the audit log every minute."""
    entries = present.get("webhooks", ())
    return len(entries) == len(wanted["webhooks"]) and all(
        ours.items() <= theirs.items()
        for ours, theirs in zip(wanted["webhooks"], entries, strict=True)
    )


def _configuration(tx: Transaction, cluster_id: str) -> Object:
    installation = installation_of(tx)
    common = {
        "clientConfig": {
            "url": f"https://{installation.api_name}:{WEBHOOK_PORT}{INJECTION_PATH}{cluster_id}",
            "caBundle": base64.b64encode(installation.ca_certificate.encode()).decode(),
        },
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["pods"],
                "operations": ["CREATE"],
                "scope": "Namespaced",
            }
        ],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "NoneOnDryRun",
    }
    names = _accounts_with_roles(tx, cluster_id)
    required = [
        {
            "name": f"credentials-{start // NAMES_PER_ENTRY}.marram.internal",
            "failurePolicy": "Fail",
            "timeoutSeconds": REQUIRED_TIMEOUT_SECONDS,
            "matchConditions": [_among(names[start : start + NAMES_PER_ENTRY])],
        }
        for start in range(0, len(names), NAMES_PER_ENTRY)
    ]
    optional = {
        "name": "iam-for-pods.amazonaws.com",
        "failurePolicy": "Ignore",
        "timeoutSeconds": OPTIONAL_TIMEOUT_SECONDS,
        # Another webhook may add a container.
        "reinvocationPolicy": "IfNeeded",
    }
    webhooks = [common | entry for entry in (optional, *required)]
    version = "admissionregistration.k8s.io/v1"
    return manifest(version, "MutatingWebhookConfiguration", CONFIGURATION, webhooks=webhooks)


def _accounts_with_roles(tx: Transaction, cluster_id: str) -> list[str]:
    annotated = tx.get(AnnotatedAccounts, cluster_id)
    associations = tx.all(PodIdentityAssociation, cluster_id=cluster_id)
    associated = (f"{each.namespace}/{each.service_account}" for each in associations)
    return sorted({*associated, *(annotated.names if annotated else ())})


def _among(names: Sequence[str]) -> Object:
    """A JSON list of strings is a CEL one too. A mirror pod has no service account."""
    account = "request.namespace + '/' + object.spec.serviceAccountName"
    expression = f"has(object.spec.serviceAccountName) && ({account}) in {json.dumps(names)}"
    return {"name": "has-a-role", "expression": expression}


def _account_mirror(database: Database, clients: KubeClients) -> Reconciler:
    """It writes only when the set of names changes."""

    async def reconcile(id: str) -> Outcome:
        if not is_serving(database.read(), id):
            return SETTLED
        names: set[str] = set()
        remember = partial(_remember, cluster_id=id, names=names)

        async def listed(accounts: list[Object]) -> None:
            names.update(_name_of(each) for each in accounts if _names_a_role(each))
            await database.transact(remember)

        async def changed(account: Object, gone: bool) -> None:
            if (not gone and _names_a_role(account)) != (_name_of(account) in names):
                names.symmetric_difference_update({_name_of(account)})
                await database.transact(remember)

        subject = "its service accounts"
        return await mirror_collection(clients, id, SERVICE_ACCOUNTS, subject, listed, changed)

    return Reconciler("account-mirror", Cluster, reconcile)


def _names_a_role(account: Object) -> bool:
    return bool(account["metadata"].get("annotations", {}).get(ROLE_ANNOTATION))


def _name_of(account: Object) -> str:
    return f"{account['metadata'].get('namespace')}/{account['metadata']['name']}"


def _remember(tx: Transaction, cluster_id: str, names: set[str]) -> None:
    cluster = tx.get(Cluster, cluster_id)
    if cluster and not cluster.deleting:
        known = tx.get(AnnotatedAccounts, cluster_id)
        if known or names:
            blank = AnnotatedAccounts(id=cluster_id, owner=cluster.key)
            tx.update(known or blank, names=tuple(sorted(names)))
