"""Managed policies."""

from marram.api.iam.deletion import delete_unless
from marram.api.iam.policy_versions import new_version
from marram.api.iam.shapes import with_tags
from marram.api.iam.subjects import ACTORS, IDENTITIES, POLICY, Request, on_path
from marram.api.operation import Call, Shape, operation
from marram.cloud.iam.aws_managed import AWS_MANAGED
from marram.cloud.iam.records import Identity, Policy


@operation(
    "iam",
    "CreatePolicy",
    access=POLICY.creation_access,
    honours=["PolicyName", "Path", "PolicyDocument", "Description", "Tags"],
)
def create_policy(call: Call, request: Request) -> Shape:
    versions = {"v1": new_version(request["PolicyName"], request["PolicyDocument"])}
    policy = POLICY.create(call, request, versions=versions, description=request.get("Description"))
    return _answer(call, policy)


@operation("iam", "GetPolicy", access=POLICY.access, honours=["PolicyArn"])
def get_policy(call: Call, request: Request) -> Shape:
    return _answer(call, POLICY.get(call, request))


@operation(
    "iam",
    "ListPolicies",
    access=POLICY.listing_access,
    honours=["Scope", "OnlyAttached", "PathPrefix", "PolicyUsageFilter"],
    page_key="Arn",
)
def list_policies(call: Call, request: Request) -> Shape:
    local = POLICY.listed(call, request)
    aws = [policy for policy in AWS_MANAGED.values() if on_path(policy, request)]
    policies = {"Local": local, "AWS": aws, "All": local + aws}[request.get("Scope", "All")]
    if request.get("OnlyAttached") or "PolicyUsageFilter" in request:
        policies = [policy for policy in policies if _holders_asked_for(call, policy, request)]
    return {"Policies": [_shape(call, policy) for policy in policies]}


@operation("iam", "DeletePolicy", access=POLICY.access, honours=["PolicyArn"])
def delete_policy(call: Call, request: Request) -> Shape:
    policy = POLICY.get_to_change(call, request)
    return delete_unless(
        call,
        policy,
        {
            "detach it": _named(_holders(call, policy)),
            "stop using it as a boundary": _named(_bounded(call, policy)),
            "delete its other versions": [
                v for v in policy.versions if v != policy.default_version
            ],
        },
    )


@operation(
    "iam",
    "ListEntitiesForPolicy",
    access=POLICY.access,
    honours=["PolicyArn", "EntityFilter", "PathPrefix", "PolicyUsageFilter"],
    page_key=lambda item: str(item.get("UserId") or item.get("RoleId") or item["GroupId"]),
)
def list_entities_for_policy(call: Call, request: Request) -> Shape:
    holders = _holders_asked_for(call, POLICY.get(call, request), request)
    answer: Shape = {}
    for subject in IDENTITIES:
        wanted = request.get("EntityFilter", subject.title) == subject.title
        answer[f"Policy{subject.title}s"] = [
            {subject.member: identity.name, f"{subject.title}Id": identity.id}
            for identity in holders
            if wanted and isinstance(identity, subject.kind) and on_path(identity, request)
        ]
    return answer


def _named(identities: list[Identity]) -> list[str]:
    return [f"{identity.noun()} {identity.name}" for identity in identities]


def _holders(call: Call, policy: Policy) -> list[Identity]:
    return [
        identity
        for subject in IDENTITIES
        for identity in call.tx.all(subject.kind, account=call.account, policy_arns=policy.arn)
    ]


def _bounded(call: Call, policy: Policy) -> list[Identity]:
    return [
        actor
        for subject in ACTORS
        for actor in call.tx.all(subject.kind, account=call.account, boundary_arn=policy.arn)
    ]


def _holders_asked_for(call: Call, policy: Policy, request: Request) -> list[Identity]:
    """Those that use a policy in the way that a request asks about, or else in either way."""
    match request.get("PolicyUsageFilter"):
        case "PermissionsPolicy":
            return _holders(call, policy)
        case "PermissionsBoundary":
            return _bounded(call, policy)
    return list(
        {each.id: each for each in _holders(call, policy) + _bounded(call, policy)}.values()
    )


def _shape(call: Call, policy: Policy) -> Shape:
    return POLICY.summary(policy) | {
        "DefaultVersionId": policy.default_version,
        "AttachmentCount": len(_holders(call, policy)),
        "PermissionsBoundaryUsageCount": len(_bounded(call, policy)),
        "IsAttachable": not policy.is_linked,
        "UpdateDate": max(version.created for version in policy.versions.values()),
    }


def _answer(call: Call, policy: Policy) -> Shape:
    return {"Policy": with_tags(_shape(call, policy) | {"Description": policy.description}, policy)}
