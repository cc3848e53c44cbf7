"""Parts that several of IAM's answers have."""

from urllib.parse import quote

from marram.api.operation import Shape
from marram.api.tag_lists import tag_items
from marram.cloud.iam.records import Entity


def tag_shapes(entity: Entity) -> list[Shape]:
    return tag_items(entity.tags)


def with_tags(shape: Shape, entity: Entity) -> Shape:
    return shape | {"Tags": tag_shapes(entity) or None}


def encoded(document: str) -> str:
    """IAM answers with policy documents URL-encoded."""
    return quote(document, safe="")
