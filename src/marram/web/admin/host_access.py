"""`marram cluster connect`: lets this host reach a cluster's endpoint, whatever its settings."""

from marram.web.admin.actions import AdminContext, action
from marram.web.admin.cluster_life import Named


class HostAccess(Named):
    allowed: bool


@action("SetHostAccess", HostAccess)
async def set_host_access(context: AdminContext, asked: HostAccess) -> None:
    await context.database.transact(
        lambda tx: tx.update(asked.found(tx), host_access=asked.allowed)
    )
