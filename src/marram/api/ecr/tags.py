"""A repository's own tags, which are not those of its images."""

from collections.abc import Mapping

from marram.api.ecr.lookup import on_repository, requested_tags
from marram.api.operation import Call, Shape
from marram.api.tag_lists import tag_items
from marram.cloud.ecr.records import Repository
from marram.cloud.tags import merge_or_refuse, without_tags


def tagged(current: Mapping[str, str], request: Shape) -> dict[str, str]:
    added = requested_tags(request)
    return merge_or_refuse(
        current, added, invalid="InvalidTagParameterException", too_many="TooManyTagsException"
    )


@on_repository("TagResource", "tags", by_arn=True)
def tag_resource(call: Call, request: Shape, repository: Repository) -> Shape:
    call.tx.update(repository, tags=tagged(repository.tags, request))
    return {}


@on_repository("UntagResource", "tagKeys", by_arn=True)
def untag_resource(call: Call, request: Shape, repository: Repository) -> Shape:
    call.tx.update(repository, tags=without_tags(repository.tags, request["tagKeys"]))
    return {}


@on_repository("ListTagsForResource", by_arn=True)
def list_tags_for_resource(call: Call, request: Shape, repository: Repository) -> Shape:
    return {"tags": tag_items(repository.tags)}
