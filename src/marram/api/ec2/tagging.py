"""Tags in requests and in answers."""

from collections.abc import Mapping

from marram.api.ec2.kinds import Kind
from marram.api.ec2.parameters import Request
from marram.api.operation import Shape
from marram.api.tag_lists import tag_items
from marram.api.tag_lists import tag_map as tag_map
from marram.cloud.record import Record
from marram.cloud.tags import TagError, merge_tags
from marram.wire.errors import AwsError


def tag_list(record: Record) -> list[Shape]:
    return tag_items(record.tags)


def merged(current: Mapping[str, str], added: Mapping[str, str], subject: str) -> dict[str, str]:
    try:
        return merge_tags(current, added)
    except TagError as error:
        code = "TagLimitExceeded" if error.too_many else "InvalidParameterValue"
        raise AwsError(code, f"Cannot tag {subject}. {error}") from None


def specified_tags(request: Request, kind: Kind[Record]) -> dict[str, str]:
    """What TagSpecifications asks for a new resource of this kind, unchecked."""
    return tag_map(
        tag
        for specification in request.get("TagSpecifications", [])
        if specification.get("ResourceType") == kind.name
        for tag in specification.get("Tags", [])
    )


def new_tags(request: Request, kind: Kind[Record], *also_made: Kind[Record]) -> dict[str, str]:
    """The tags for a new resource. The request may tag only what the call makes."""
    made = [other.name for other in (kind, *also_made)]
    for specification in request.get("TagSpecifications", []):
        if specification.get("ResourceType") not in made:
            raise AwsError(
                "InvalidParameterValue",
                f"'{specification.get('ResourceType', '')}' is not a valid taggable resource type "
                f"for this operation, which makes: {', '.join(made)}.",
            )
    return merged({}, specified_tags(request, kind), f"the new {kind.name}")
