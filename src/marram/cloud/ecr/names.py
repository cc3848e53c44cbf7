"""The registries' host names: `ACCOUNT.dkr.ecr.REGION.DOMAIN`, or AWS's own inside a VPC."""

import re
from typing import NamedTuple

from marram.cloud.ecr.records import Registry
from marram.cloud.iam.accounts import all_accounts
from marram.cloud.installation import installation_of
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError
from marram.wire.sigv4 import REGION

MAX_REGIONS = 100
"""Any name will do for a region, and each is a line of the host's /etc/hosts for good."""
HOST = re.compile(
    rf"(?P<account>\d{{12}})\.dkr\.ecr\.(?P<region>{REGION.pattern})\.(?P<domain>.+)", re.ASCII
)


class RegistryId(NamedTuple):
    account: str
    region: str


def registry_name(tx: Transaction, account: str, region: str) -> str:
    return f"{account}.dkr.ecr.{region}.{installation_of(tx).domain}"


def registry_names(tx: Transaction) -> list[str]:
    """A hosts file has no wildcards, so these are the default region's and those in use."""
    registries = {(account.id, installation_of(tx).region) for account in all_accounts(tx)}
    registries |= {(registry.account, registry.region) for registry in tx.all(Registry)}
    return [registry_name(tx, *registry) for registry in sorted(registries)]


def publish_registry(tx: Transaction, account: str, region: str) -> None:
    if tx.get(Registry, id := f"{account}/{region}"):
        return
    is_default = region == installation_of(tx).region
    if not is_default and len(tx.all(Registry, account=account)) >= MAX_REGIONS:
        message = f"An account may use ECR in {MAX_REGIONS} regions, and {region} is one more."
        raise AwsError("LimitExceededException", message)
    tx.put(Registry(id=id, account=account, region=region))


def registry_at(host: str, *domains: str) -> RegistryId | None:
    if (found := HOST.fullmatch(host)) and found["domain"] in domains:
        return RegistryId(found["account"], found["region"])
    return None
