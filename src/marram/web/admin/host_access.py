"""`marram cluster connect`: lets this host reach a cluster's endpoint, whatever its settings."""

import msgspec

from marram.cloud.eks.records import Cluster
from marram.cloud.installation import installation_of
from marram.cloud.transaction import Transaction
from marram.web.admin.actions import AdminContext, action
from marram.wire.errors import AwsError, shown


class HostAccess(msgspec.Struct):
    cluster: str
    region: str
    allowed: bool


@action("SetHostAccess", HostAccess)
async def set_host_access(context: AdminContext, asked: HostAccess) -> None:
    def change(tx: Transaction) -> None:
        account = installation_of(tx).account
        cluster = tx.find(Cluster, name=asked.cluster, account=account, region=asked.region)
        if cluster is None:
            message = f"There is no cluster {shown(asked.cluster)} in {shown(asked.region)}."
            raise AwsError("ResourceNotFoundException", message, 404)
        tx.update(cluster, host_access=asked.allowed)

    await context.database.transact(change)
