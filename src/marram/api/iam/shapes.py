"""Parts that several of IAM's answers have."""

from urllib.parse import quote

from marram.api.operation import Shape
from marram.cloud.iam.records import Entity


def tag_shapes(entity: Entity) -> list[Shape]:
    return [{"Key": key, "Value": value} for key, value in entity.tags.items()]


def with_tags(shape: Shape, entity: Entity) -> Shape:
    return shape | {"Tags": tag_shapes(entity) or None}


def encoded(document: str) -> str:
    """IAM answers with policy documents URL-encoded."""
    return quote(document, safe="")
