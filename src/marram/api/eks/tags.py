"""Tags on EKS's resources."""

from collections.abc import Iterator, Mapping

from marram.api.operation import Access, Call, Shape, operation
from marram.cloud.record import KINDS, Record
from marram.cloud.tags import merge_or_refuse, tag_conditions, without_tags
from marram.wire.errors import AwsError, shown

# By the word that their ARNs have after the account.
TAGGABLE = {
    "cluster": "cluster",
    "nodegroup": "nodegroup",
    "addon": "addon",
    "access-entry": "access-entry",
    "identityproviderconfig": "identity-provider",
    "podidentityassociation": "pod-identity-association",
}


def merged_tags(
    current: Mapping[str, str], added: Mapping[str, str], code: str = "InvalidParameterException"
) -> dict[str, str]:
    return merge_or_refuse(current, added, invalid=code, too_many=code)


def _find(call: Call, arn: str) -> Record | None:
    kind = KINDS.get(TAGGABLE.get(arn.split(":", 5)[-1].partition("/")[0], ""))
    return call.tx.find(kind, arn=arn, account=call.account, region=call.region) if kind else None


def _resource(call: Call, request: Shape) -> Record:
    arn = request["resourceArn"]
    if resource := _find(call, arn):
        return resource
    if not arn.startswith("arn:aws:eks:"):
        raise AwsError("BadRequestException", f"{shown(arn)} is not the ARN of an EKS resource.")
    raise AwsError("NotFoundException", f"The resource {shown(arn)} does not exist.")


def _on_resource(call: Call, request: Shape) -> Iterator[Access]:
    resource = _find(call, request["resourceArn"])
    context = tag_conditions(request.get("tags"), resource.tags if resource else None)
    if keys := request.get("tagKeys"):
        context["aws:TagKeys"] = keys
    yield Access(request["resourceArn"], context)


@operation("eks", "TagResource", access=_on_resource, honours=["resourceArn", "tags"])
def tag_resource(call: Call, request: Shape) -> Shape:
    resource = _resource(call, request)
    call.tx.update(
        resource, tags=merged_tags(resource.tags, request["tags"], "BadRequestException")
    )
    return {}


@operation("eks", "UntagResource", access=_on_resource, honours=["resourceArn", "tagKeys"])
def untag_resource(call: Call, request: Shape) -> Shape:
    resource = _resource(call, request)
    call.tx.update(resource, tags=without_tags(resource.tags, request["tagKeys"]))
    return {}


@operation("eks", "ListTagsForResource", access=_on_resource, honours=["resourceArn"])
def list_tags_for_resource(call: Call, request: Shape) -> Shape:
    return {"tags": _resource(call, request).tags}
