"""What a load balancer does with traffic, read from the records. The API and the hosts share it."""

from marram.cloud.ec2.instances import instance_state
from marram.cloud.ec2.records import Instance
from marram.cloud.elb.records import Listener, LoadBalancer, Rule, Target, TargetGroup
from marram.cloud.transaction import Transaction

ANY_ZONE = "all"


def listeners_of(tx: Transaction, balancer: LoadBalancer) -> list[Listener]:
    return tx.all(Listener, load_balancer_id=balancer.id, deleting=False)


def rules_of(tx: Transaction, listener: Listener) -> list[Rule]:
    """In the order in which they are tried, so the default one is last."""
    rules = tx.all(Rule, listener_id=listener.id)
    return sorted(rules, key=lambda rule: (rule.priority is None, rule.priority))


def groups_of(tx: Transaction, balancer: LoadBalancer) -> list[TargetGroup]:
    rules = (rule for listener in listeners_of(tx, balancer) for rule in rules_of(tx, listener))
    ids = dict.fromkeys(id for rule in rules for id in rule.target_group_ids)
    return [tx.require(TargetGroup, id) for id in ids]


def rules_forwarding_to(tx: Transaction, group: TargetGroup) -> list[Rule]:
    """Those of deleted listeners and load balancers do not count, though they may linger."""
    return [rule for rule in tx.all(Rule, target_group_ids=group.id) if is_live(tx, rule)]


def balancer_of(tx: Transaction, group: TargetGroup) -> LoadBalancer | None:
    rules = rules_forwarding_to(tx, group)
    return tx.require(LoadBalancer, rules[0].load_balancer_id) if rules else None


def is_live(tx: Transaction, record: LoadBalancer | Listener | Rule | TargetGroup) -> bool:
    """Whether neither it nor what it is a part of has been deleted."""
    if record.deleting:
        return False
    if isinstance(record, Rule):
        return is_live(tx, tx.require(Listener, record.listener_id))
    if isinstance(record, Listener):
        return is_live(tx, tx.require(LoadBalancer, record.load_balancer_id))
    return True


def targets_of(tx: Transaction, group: TargetGroup) -> list[Target]:
    return tx.all(Target, target_group_id=group.id)


def in_enabled_zone(balancer: LoadBalancer, target: Target) -> bool:
    if balancer.type == "application" and len(balancer.attachments) == 1:
        return True  # AWS allows no such load balancer. Here it serves the whole VPC.
    return target.zone in (ANY_ZONE, *(each.zone for each in balancer.attachments))


def is_own_address(balancer: LoadBalancer, target: Target) -> bool:
    return any(target.address == each.address for each in balancer.attachments)


def is_switched_off(tx: Transaction, target: Target) -> bool:
    """Whether it is an instance that is stopped or terminated, or on its way there."""
    if not target.is_instance:
        return False
    instance = tx.get(Instance, target.target_id)
    return instance is None or instance_state(tx, instance) not in ("pending", "running")


def targets_in_use(tx: Transaction, balancer: LoadBalancer, group: TargetGroup) -> list[Target]:
    """Those that the load balancer checks and serves, or drains. The rest are `unused`."""
    return [
        target
        for target in targets_of(tx, group)
        if in_enabled_zone(balancer, target)
        and not is_own_address(balancer, target)
        and not is_switched_off(tx, target)
    ]
