"""The Kubernetes versions that an installation needs in its cache."""

from marram.cloud.ec2.images import image_named
from marram.cloud.ec2.records import Instance
from marram.cloud.eks.nodegroups import Nodegroup
from marram.cloud.eks.records import Cluster
from marram.cloud.transaction import Transaction


def minors_in_use(tx: Transaction) -> list[str]:
    clusters = tx.all(Cluster)
    image_ids = {each.image_id for each in tx.all(Instance, terminated=None)}
    return sorted(
        {each.version for each in clusters}
        | {each.running_version for each in clusters}
        | {each.version for each in tx.all(Nodegroup)}
        | {image_named(tx, id).minor for id in image_ids}
    )
