"""Managed policies and their versions."""

from marram.api.iam.deletion import delete_unless
from marram.api.iam.shapes import encoded, with_tags
from marram.api.iam.subjects import IDENTITIES, POLICY, Request, on_path
from marram.api.operation import Call, Shape, operation
from marram.cloud.iam.aws_managed import AWS_MANAGED
from marram.cloud.iam.policy.documents import check_size, parse_policy
from marram.cloud.iam.records import Identity, Policy, PolicyVersion
from marram.wire.errors import AwsError

MAX_POLICY_SIZE = 6144


@operation(
    "iam",
    "CreatePolicy",
    access=POLICY.creation_access,
    honours=["PolicyName", "Path", "PolicyDocument", "Description", "Tags"],
)
def create_policy(call: Call, request: Request) -> Shape:
    document = request["PolicyDocument"]
    check_size(document, MAX_POLICY_SIZE, f"The policy {request['PolicyName']}")
    parse_policy(document)
    versions = {"v1": PolicyVersion(document=document)}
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
            "detach it": [f"{holder.noun()} {holder.name}" for holder in _holders(call, policy)],
            "delete its other versions": [
                v for v in policy.versions if v != policy.default_version
            ],
        },
    )


@operation("iam", "GetPolicyVersion", access=POLICY.access, honours=["PolicyArn", "VersionId"])
def get_policy_version(call: Call, request: Request) -> Shape:
    policy, version_id = POLICY.get(call, request), request["VersionId"]
    if version_id not in policy.versions:
        raise AwsError("NoSuchEntity", f"Policy {policy.arn} has no version {version_id}.")
    document = encoded(policy.versions[version_id].document)
    return {"PolicyVersion": _version_shape(policy, version_id) | {"Document": document}}


@operation(
    "iam", "ListPolicyVersions", access=POLICY.access, honours=["PolicyArn"], page_key="VersionId"
)
def list_policy_versions(call: Call, request: Request) -> Shape:
    policy = POLICY.get(call, request)
    return {"Versions": [_version_shape(policy, version_id) for version_id in policy.versions]}


@operation(
    "iam",
    "ListEntitiesForPolicy",
    access=POLICY.access,
    honours=["PolicyArn", "EntityFilter", "PathPrefix", "PolicyUsageFilter"],
    page_key=lambda item: str(item.get("UserId") or item["RoleId"]),
)
def list_entities_for_policy(call: Call, request: Request) -> Shape:
    holders = _holders_asked_for(call, POLICY.get(call, request), request)
    answer: Shape = {"PolicyGroups": []}
    for subject in IDENTITIES:
        wanted = request.get("EntityFilter", subject.title) == subject.title
        answer[f"Policy{subject.title}s"] = [
            {subject.member: identity.name, f"{subject.title}Id": identity.id}
            for identity in holders
            if wanted and isinstance(identity, subject.kind) and on_path(identity, request)
        ]
    return answer


def _holders(call: Call, policy: Policy) -> list[Identity]:
    return [
        identity
        for subject in IDENTITIES
        for identity in call.tx.all(subject.kind, account=call.account, policy_arns=policy.arn)
    ]


def _holders_asked_for(call: Call, policy: Policy, request: Request) -> list[Identity]:
    """Those that use a policy in the way that a request asks about. None has a boundary."""
    as_boundary = request.get("PolicyUsageFilter") == "PermissionsBoundary"
    return [] if as_boundary else _holders(call, policy)


def _shape(call: Call, policy: Policy) -> Shape:
    return POLICY.summary(policy) | {
        "DefaultVersionId": policy.default_version,
        "AttachmentCount": len(_holders(call, policy)),
        "PermissionsBoundaryUsageCount": 0,
        "IsAttachable": True,
        "UpdateDate": max(version.created for version in policy.versions.values()),
    }


def _answer(call: Call, policy: Policy) -> Shape:
    return {"Policy": with_tags(_shape(call, policy) | {"Description": policy.description}, policy)}


def _version_shape(policy: Policy, version_id: str) -> Shape:
    return {
        "VersionId": version_id,
        "IsDefaultVersion": version_id == policy.default_version,
        "CreateDate": policy.versions[version_id].created,
    }
