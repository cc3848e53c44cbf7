"""The registries' host names."""

from marram.cloud.transaction import Transaction


def registry_names(tx: Transaction) -> list[str]:
    return []
