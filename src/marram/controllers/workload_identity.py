"""Keeps each cluster's injecting webhook in place."""

from marram.cloud.database import Database
from marram.cloud.reconciling import Reconciler
from marram.controllers.kube_clients import KubeClients


def identity_reconcilers(database: Database, clients: KubeClients) -> list[Reconciler]:
    return []
