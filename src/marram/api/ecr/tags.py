"""A repository's own tags, which are not those of its images."""

from collections.abc import Mapping

from marram.api.ecr.lookup import on_repository, requested_tags
from marram.api.operation import Call, Shape
from marram.cloud.ecr.records import Repository
from marram.cloud.tags import TagError, merge_tags
from marram.wire.errors import AwsError


def tagged(current: Mapping[str, str], request: Shape) -> dict[str, str]:
    try:
        return merge_tags(current, requested_tags(request))
    except TagError as error:
        code = "TooManyTagsException" if error.too_many else "InvalidTagParameterException"
        raise AwsError(code, str(error)) from None


@on_repository("TagResource", "tags", by_arn=True)
def tag_resource(call: Call, request: Shape, repository: Repository) -> Shape:
    call.tx.update(repository, tags=tagged(repository.tags, request))
    return {}


@on_repository("UntagResource", "tagKeys", by_arn=True)
def untag_resource(call: Call, request: Shape, repository: Repository) -> Shape:
    kept = {key: value for key, value in repository.tags.items() if key not in request["tagKeys"]}
    call.tx.update(repository, tags=kept)
    return {}


@on_repository("ListTagsForResource", by_arn=True)
def list_tags_for_resource(call: Call, request: Shape, repository: Repository) -> Shape:
    return {"tags": [{"Key": key, "Value": value} for key, value in repository.tags.items()]}
