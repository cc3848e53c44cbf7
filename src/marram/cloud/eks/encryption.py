"""Envelope encryption of a cluster's Secrets: a data key of its own, wrapped by a KMS key."""

import secrets

from marram.cloud.eks.records import Cluster, Encryption
from marram.cloud.kms.keys import Key, unwrap, wrap
from marram.cloud.transaction import Transaction


def new_encryption(cluster: Cluster, key: Key) -> Encryption:
    return Encryption(key.arn, wrap(key, secrets.token_bytes(32), _context(cluster)))


def data_key_of(tx: Transaction, cluster: Cluster) -> bytes | None:
    """Raises KMS's own error if the key is disabled or gone."""
    if cluster.encryption is None:
        return None
    return unwrap(tx, cluster.encryption.wrapped_data_key, _context(cluster))


def _context(cluster: Cluster) -> dict[str, str]:
    return {"aws:eks:context": cluster.id}
