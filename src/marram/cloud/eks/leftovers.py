"""What controllers made in AWS for a cluster: load balancers go with it, and volumes stay."""

from collections.abc import Iterator

from marram.cloud.ec2.records import SecurityGroup, SecurityGroupRule
from marram.cloud.ec2.volume_records import Volume
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.service_balancers import balancer_of_service, close_rules
from marram.cloud.eks.service_subnets import CLUSTER_TAG
from marram.cloud.eks.services import BalancedService
from marram.cloud.elb.balancers import delete_balancer
from marram.cloud.elb.records import LoadBalancer, TargetGroup
from marram.cloud.elb.routing import rules_forwarding_to
from marram.cloud.elb.target_groups import delete_target_group
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction

CONTROLLER_TAG = "elbv2.k8s.aws/cluster"
ORIGIN_TAGS = {"ingress.k8s.aws/stack", "service.k8s.aws/stack", "elbv2.k8s.aws/resource"}
"""People give their own resources the cluster's tag too, to satisfy the controller's policy."""
BINDING_MARK = "elbv2.k8s.aws/targetGroupBinding=shared"
"""How the controller describes its rules in the nodes' groups. The built-in one adds its tag."""


def made_by_controller(cluster: Cluster, record: Record) -> bool:
    tagged = record.tags.get(CONTROLLER_TAG) == cluster.name
    return tagged and not ORIGIN_TAGS.isdisjoint(record.tags)


def adopt_balancers(tx: Transaction, cluster: Cluster) -> None:
    """Gives a cluster that is being deleted what its load balancer controllers made.

    So the collector removes that first, and the VPC can be deleted as soon as the cluster is gone.
    An add-on's load balancer with deletion protection stays, with what it uses.
    """

    def is_ours(record: LoadBalancer | TargetGroup | SecurityGroup) -> bool:
        return made_by_controller(cluster, record) and record.owner is None

    for service in tx.all(BalancedService, cluster_id=cluster.id):
        _adopt_service(tx, cluster, service)
    for balancer in filter(is_ours, tx.all(LoadBalancer, vpc_id=cluster.vpc_id)):
        if not balancer.attributes.deletion_protection:
            delete_balancer(tx, tx.update(balancer, owner=cluster.key))
    for target_group in filter(is_ours, tx.all(TargetGroup, vpc_id=cluster.vpc_id, deleting=False)):
        if not rules_forwarding_to(tx, target_group):
            delete_target_group(tx, target_group)
    staying = tx.all(LoadBalancer, vpc_id=cluster.vpc_id, deleting=False)
    in_use = {id for balancer in staying for id in balancer.group_ids}
    for group in filter(is_ours, tx.all(SecurityGroup, vpc_id=cluster.vpc_id)):
        if group.id not in in_use:
            tx.update(group, owner=cluster.key)
            for rule in tx.all(SecurityGroupRule, peer_group_id=group.id):
                if (rule.description or "").startswith(BINDING_MARK):
                    tx.delete(rule)
    own_mark = f"{BINDING_MARK},{CONTROLLER_TAG}={cluster.name}"
    for rule in tx.all(SecurityGroupRule, account=cluster.account, description=own_mark):
        if tx.require(SecurityGroup, rule.group_id).vpc_id == cluster.vpc_id:
            tx.delete(rule)


def _adopt_service(tx: Transaction, cluster: Cluster, service: BalancedService) -> None:
    """Whatever holds up a group of the cluster's own is named in its health."""
    close_rules(tx, service)
    if balancer := balancer_of_service(tx, service):
        delete_balancer(tx, balancer)
    for group in tx.all(SecurityGroup, owner=service.key):
        tx.update(group, owner=cluster.key)


def leftover_volumes(tx: Transaction) -> Iterator[tuple[Volume, str]]:
    """Each volume that was made for a cluster which no longer exists, with that cluster's name."""
    for volume in tx.all(Volume, deleting=False):
        for key, value in volume.tags.items():
            if key.startswith(CLUSTER_TAG) and value == "owned":
                name = key.removeprefix(CLUSTER_TAG)
                heir = tx.find(Cluster, account=volume.account, region=volume.region, name=name)
                if heir is None or heir.created > volume.created:
                    yield volume, name
