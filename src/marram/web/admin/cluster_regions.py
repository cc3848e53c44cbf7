"""Tells the commands, which know a cluster by its name alone, the region that it is in."""

from marram.assembly import TAG
from marram.cloud.ec2.records import Vpc
from marram.cloud.eks.records import Cluster
from marram.cloud.installation import installation_of
from marram.web.admin.actions import AdminContext, Nothing, action


@action("LocateClusters")
async def locate_clusters(context: AdminContext, _: Nothing) -> dict[str, str]:
    """The installation's region has the first claim to a name. Elsewhere only what `marram cluster
    create` made counts, from its VPC onwards.
    """
    tx = context.database.read()
    installation = installation_of(tx)
    clusters = tx.all(Cluster, account=installation.account)
    parts: list[Cluster | Vpc] = [*tx.all(Vpc, account=installation.account), *clusters]
    made = {each.tags[TAG]: each.region for each in parts if TAG in each.tags}
    return made | {
        each.name: each.region for each in clusters if each.region == installation.region
    }
