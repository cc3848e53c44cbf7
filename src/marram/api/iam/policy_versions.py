"""The versions of a managed policy. The default one is in force wherever the policy is used."""

from marram.api.iam.shapes import encoded
from marram.api.iam.subjects import POLICY, Request
from marram.api.operation import Call, Shape, operation
from marram.cloud.iam.policy.documents import check_size, parse_policy
from marram.cloud.iam.records import Policy, PolicyVersion
from marram.wire.errors import AwsError

MAX_POLICY_SIZE = 6144
MAX_VERSIONS = 5
NAMES = ["PolicyArn", "VersionId"]


def new_version(policy_name: str, document: str) -> PolicyVersion:
    check_size(document, MAX_POLICY_SIZE, f"The policy {policy_name}")
    parse_policy(document)
    return PolicyVersion(document=document)


@operation(
    "iam",
    "CreatePolicyVersion",
    access=POLICY.access,
    honours=["PolicyArn", "PolicyDocument", "SetAsDefault"],
)
def create_policy_version(call: Call, request: Request) -> Shape:
    policy = POLICY.get_to_change(call, request)
    if len(policy.versions) >= MAX_VERSIONS:
        raise AwsError(
            "LimitExceeded",
            f"Policy {policy.arn} has {MAX_VERSIONS} versions, which is the limit. "
            "Delete one first.",
        )
    id = f"v{policy.versions_made + 1}"
    policy = call.tx.update(
        policy,
        versions=policy.versions | {id: new_version(policy.name, request["PolicyDocument"])},
        versions_made=policy.versions_made + 1,
        default_version=id if request.get("SetAsDefault") else policy.default_version,
    )
    return {"PolicyVersion": _shape(policy, id)}


@operation("iam", "GetPolicyVersion", access=POLICY.access, honours=NAMES)
def get_policy_version(call: Call, request: Request) -> Shape:
    policy = POLICY.get(call, request)
    id = _version_id(policy, request)
    document = encoded(policy.versions[id].document)
    return {"PolicyVersion": _shape(policy, id) | {"Document": document}}


@operation(
    "iam", "ListPolicyVersions", access=POLICY.access, honours=["PolicyArn"], page_key="VersionId"
)
def list_policy_versions(call: Call, request: Request) -> Shape:
    policy = POLICY.get(call, request)
    return {"Versions": [_shape(policy, id) for id in policy.versions]}


@operation("iam", "SetDefaultPolicyVersion", access=POLICY.access, honours=NAMES)
def set_default_policy_version(call: Call, request: Request) -> Shape:
    policy = POLICY.get_to_change(call, request)
    call.tx.update(policy, default_version=_version_id(policy, request))
    return {}


@operation("iam", "DeletePolicyVersion", access=POLICY.access, honours=NAMES)
def delete_policy_version(call: Call, request: Request) -> Shape:
    policy = POLICY.get_to_change(call, request)
    id = _version_id(policy, request)
    if id == policy.default_version:
        raise AwsError(
            "DeleteConflict",
            f"Cannot delete {id}, the default version of {policy.arn}: first set another.",
        )
    call.tx.update(policy, versions={key: v for key, v in policy.versions.items() if key != id})
    return {}


def _version_id(policy: Policy, request: Request) -> str:
    id: str = request["VersionId"]
    if id not in policy.versions:
        raise AwsError("NoSuchEntity", f"Policy {policy.arn} has no version {id}.")
    return id


def _shape(policy: Policy, id: str) -> Shape:
    return {
        "VersionId": id,
        "IsDefaultVersion": id == policy.default_version,
        "CreateDate": policy.versions[id].created,
    }
