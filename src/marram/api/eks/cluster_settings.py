"""Reads the settings that a cluster's creation and its updates share."""

from collections.abc import Sequence

from marram.api.kms.lookup import usable_key
from marram.api.operation import Call, Shape
from marram.cloud.eks.encryption import new_encryption
from marram.cloud.eks.errors import as_invalid_parameter, invalid_parameter
from marram.cloud.eks.records import Cluster, Encryption

LOG_TYPES = ("api", "audit", "authenticator", "controllerManager", "scheduler")


def read_logging(logging: Shape, enabled: Sequence[str]) -> tuple[str, ...]:
    """Types that the request does not name stay as they are."""
    asked: dict[str, bool] = {}
    for setup in logging.get("clusterLogging", ()):
        for name in setup.get("types", ()):
            wanted = setup.get("enabled", False)
            if asked.setdefault(name, wanted) != wanted:
                raise invalid_parameter(f"The log type {name} is both enabled and disabled.")
    return tuple(name for name in LOG_TYPES if asked.get(name, name in enabled))


def logging_shape(enabled: Sequence[str]) -> Shape:
    disabled = [name for name in LOG_TYPES if name not in enabled]
    groups = ((list(enabled), True), (disabled, False))
    return {"clusterLogging": [{"types": types, "enabled": on} for types, on in groups if types]}


def read_encryption(call: Call, cluster: Cluster, configs: Sequence[Shape]) -> Encryption | None:
    if not configs:
        return None
    name = configs[0].get("provider", {}).get("keyArn")
    if not name or configs[0].get("resources", ["secrets"]) != ["secrets"]:
        raise invalid_parameter("encryptionConfig needs a keyArn, and can cover only 'secrets'.")
    with as_invalid_parameter():
        return new_encryption(cluster, usable_key(call, name, "kms:DescribeKey", "kms:CreateGrant"))


def encryption_shape(encryption: Encryption | None) -> list[Shape] | None:
    if encryption is None:
        return None
    return [{"resources": ["secrets"], "provider": {"keyArn": encryption.key_arn}}]


def check_some_endpoint(*, public: bool, private: bool) -> None:
    if not public and not private:
        raise invalid_parameter("Private and public endpoint access cannot both be false.")
