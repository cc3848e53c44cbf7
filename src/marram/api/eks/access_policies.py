"""Access policies, and their associations with access entries."""

import re
from collections.abc import Iterator

from marram.api.eks.access_entries import entry_named, on_entry
from marram.api.operation import Access, Call, Shape, any_resource, operation
from marram.cloud.eks.access import AccessEntry, AssociatedPolicy
from marram.cloud.eks.access_policies import ACCESS_POLICIES, POLICY_PREFIX
from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.record import now
from marram.wire.errors import AwsError, shown

MAX_NAMESPACES = 1000

_NAMESPACE = re.compile(r"[a-z0-9][a-z0-9-]{0,62}\*?|\*")


def _on_association(call: Call, request: Shape) -> Iterator[Access]:
    arn, scope = request["policyArn"], request.get("accessScope")
    if scope is None:
        return on_entry(call, request, policyArn=[arn])
    type, namespaces = scope.get("type", ""), scope.get("namespaces", [])
    return on_entry(call, request, policyArn=[arn], accessScope=[type], namespaces=namespaces)


@operation("eks", "ListAccessPolicies", access=any_resource, page_key="name")
def list_access_policies(call: Call, request: Shape) -> Shape:
    policies = [{"name": arn.removeprefix(POLICY_PREFIX), "arn": arn} for arn in ACCESS_POLICIES]
    return {"accessPolicies": policies}


@operation(
    "eks",
    "AssociateAccessPolicy",
    access=_on_association,
    honours=["clusterName", "principalArn", "policyArn", "accessScope"],
)
def associate_access_policy(call: Call, request: Shape) -> Shape:
    """A policy that the entry already has takes the new scope."""
    entry, arn = entry_named(call, request), request["policyArn"]
    if arn not in ACCESS_POLICIES:
        message = f"The access policy {shown(arn)} could not be found. See ListAccessPolicies."
        raise AwsError("ResourceNotFoundException", message)
    if entry.type != "STANDARD":
        raise invalid_parameter(
            f"Only a STANDARD entry takes policies, and {entry.principal_arn} has {entry.type}."
        )
    time = now()
    policy = AssociatedPolicy(
        arn=arn,
        namespaces=_namespaces(request["accessScope"]),
        associated=next((each.associated for each in entry.policies if each.arn == arn), time),
        modified=time,
    )
    call.tx.update(entry, policies=(*_without(entry, arn), policy))
    return _about(request) | {"associatedAccessPolicy": _shape(policy)}


@operation(
    "eks",
    "DisassociateAccessPolicy",
    access=_on_association,
    honours=["clusterName", "principalArn", "policyArn"],
)
def disassociate_access_policy(call: Call, request: Shape) -> Shape:
    entry, arn = entry_named(call, request), request["policyArn"]
    if _without(entry, arn) == entry.policies:
        message = f"The policy {shown(arn)} is not associated with {entry.principal_arn}."
        raise AwsError("ResourceNotFoundException", message)
    call.tx.update(entry, policies=_without(entry, arn))
    return {}


@operation(
    "eks",
    "ListAssociatedAccessPolicies",
    access=on_entry,
    honours=["clusterName", "principalArn"],
    page_key="policyArn",
)
def list_associated_access_policies(call: Call, request: Shape) -> Shape:
    policies = entry_named(call, request).policies
    return _about(request) | {"associatedAccessPolicies": [_shape(each) for each in policies]}


def _without(entry: AccessEntry, arn: str) -> tuple[AssociatedPolicy, ...]:
    return tuple(policy for policy in entry.policies if policy.arn != arn)


def _namespaces(scope: Shape) -> tuple[str, ...] | None:
    names = tuple(dict.fromkeys(scope.get("namespaces", ())))
    if scope.get("type") != ("namespace" if names else "cluster"):
        raise invalid_parameter(
            "An accessScope has the type 'namespace' and some namespaces, or the type 'cluster' "
            f"and none. This has the type {shown(scope.get('type', ''))} and {len(names)}."
        )
    if len(names) > MAX_NAMESPACES:
        raise invalid_parameter(f"An accessScope has at most {MAX_NAMESPACES} namespaces.")
    for name in names:
        if not _NAMESPACE.fullmatch(name):
            raise invalid_parameter(
                f"{shown(name)} is neither a namespace's name, nor the start of one and a '*'."
            )
    return names or None


def _about(request: Shape) -> Shape:
    return {"clusterName": request["clusterName"], "principalArn": request["principalArn"]}


def _shape(policy: AssociatedPolicy) -> Shape:
    return {
        "policyArn": policy.arn,
        "accessScope": {
            "type": "cluster" if policy.namespaces is None else "namespace",
            "namespaces": policy.namespaces or (),
        },
        "associatedAt": policy.associated,
        "modifiedAt": policy.modified or policy.associated,
    }
