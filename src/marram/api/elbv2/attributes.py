"""Reading and changing attributes."""

from marram.api.elbv2 import attribute_tables as tables
from marram.api.elbv2.attribute_kinds import Table, attribute_shapes, changed
from marram.api.elbv2.lookup import BALANCER, GROUP, LISTENER
from marram.api.operation import Call, Shape, any_resource, operation
from marram.cloud.elb.records import LoadBalancer, TargetGroup
from marram.cloud.elb.target_groups import set_group_attributes


@operation(
    "elbv2", "DescribeLoadBalancerAttributes", access=any_resource, honours=["LoadBalancerArn"]
)
def describe_load_balancer_attributes(call: Call, request: Shape) -> Shape:
    balancer = BALANCER.of(call, request)
    return attribute_shapes(_balancer_table(balancer), balancer.attributes)


@operation(
    "elbv2",
    "ModifyLoadBalancerAttributes",
    access=BALANCER.access(),
    honours=["LoadBalancerArn", "Attributes"],
)
def modify_load_balancer_attributes(call: Call, request: Shape) -> Shape:
    balancer = BALANCER.of(call, request)
    table = _balancer_table(balancer)
    attributes = changed(table, balancer.attributes, request, f"{balancer.type} load balancers")
    call.tx.update(balancer, attributes=attributes)
    return attribute_shapes(table, attributes)


@operation("elbv2", "DescribeListenerAttributes", access=any_resource, honours=["ListenerArn"])
def describe_listener_attributes(call: Call, request: Shape) -> Shape:
    listener = LISTENER.of(call, request)
    return attribute_shapes(tables.LISTENERS[listener.protocol], listener.attributes)


@operation(
    "elbv2",
    "ModifyListenerAttributes",
    access=LISTENER.access(),
    honours=["ListenerArn", "Attributes"],
)
def modify_listener_attributes(call: Call, request: Shape) -> Shape:
    listener = LISTENER.of(call, request)
    table = tables.LISTENERS[listener.protocol]
    attributes = changed(table, listener.attributes, request, f"{listener.protocol} listeners")
    call.tx.update(listener, attributes=attributes)
    return attribute_shapes(table, attributes)


@operation(
    "elbv2", "DescribeTargetGroupAttributes", access=any_resource, honours=["TargetGroupArn"]
)
def describe_target_group_attributes(call: Call, request: Shape) -> Shape:
    group = GROUP.of(call, request)
    return attribute_shapes(_group_table(group), group.attributes)


@operation(
    "elbv2",
    "ModifyTargetGroupAttributes",
    access=GROUP.access(),
    honours=["TargetGroupArn", "Attributes"],
)
def modify_target_group_attributes(call: Call, request: Shape) -> Shape:
    group = GROUP.of(call, request)
    table = _group_table(group)
    attributes = changed(table, group.attributes, request, f"{group.protocol} target groups")
    set_group_attributes(call.tx, group, attributes)
    return attribute_shapes(table, attributes)


def _balancer_table(balancer: LoadBalancer) -> Table:
    network = balancer.type == "network"
    return tables.NETWORK_BALANCER if network else tables.APPLICATION_BALANCER


def _group_table(group: TargetGroup) -> Table:
    if group.protocol_version is None:
        return tables.NETWORK_GROUP
    return tables.APPLICATION_GROUP if group.protocol_version == "HTTP1" else tables.HTTP2_GROUP
