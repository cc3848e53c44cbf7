"""The rules for tags, which every service shares, and the condition keys that tags give."""

from collections.abc import Iterable, Mapping

from marram.wire.errors import AwsError

MAX_TAGS = 50
MAX_KEY_LENGTH = 128
MAX_VALUE_LENGTH = 256
RESERVED_PREFIX = "aws:"


class TagError(Exception):
    """Each service has its own codes for this, one of them for `too_many`."""

    def __init__(self, message: str, *, too_many: bool = False) -> None:
        super().__init__(message)
        self.too_many = too_many


def is_reserved(key: str) -> bool:
    """Only services set such a tag. Users cannot change it, and it is not among their 50."""
    return key.lower().startswith(RESERVED_PREFIX)


def merge_tags(current: Mapping[str, str], added: Mapping[str, str]) -> dict[str, str]:
    """The tags of a resource once a user has added or changed some."""
    for key, value in added.items():
        _check(key, value)
    merged = {**current, **added}
    count = sum(not is_reserved(key) for key in merged)
    if count > MAX_TAGS:
        raise TagError(f"That makes {count} tags, and the limit is {MAX_TAGS}.", too_many=True)
    return merged


def merge_or_refuse(
    current: Mapping[str, str], added: Mapping[str, str], *, invalid: str, too_many: str
) -> dict[str, str]:
    """`invalid` and `too_many` are the calling service's error codes."""
    try:
        return merge_tags(current, added)
    except TagError as error:
        raise AwsError(too_many if error.too_many else invalid, str(error)) from None


def without_tags(current: Mapping[str, str], keys: Iterable[str]) -> dict[str, str]:
    removed = set(keys)
    return {key: value for key, value in current.items() if key not in removed}


def tag_conditions(
    requested: Mapping[str, str] | None, resource: Mapping[str, str] | None
) -> dict[str, list[str]]:
    """The condition keys for the tags in a request, and for those that its resource has."""
    keys = {f"aws:ResourceTag/{key}": [value] for key, value in (resource or {}).items()}
    if requested:
        keys |= {f"aws:RequestTag/{key}": [value] for key, value in requested.items()}
        keys["aws:TagKeys"] = list(requested)
    return keys


def resource_tag_conditions(service: str, tags: Mapping[str, str]) -> dict[str, list[str]]:
    """For a service that also has keys of its own, such as `ec2:ResourceTag/team`."""
    own = {f"{service}:ResourceTag/{key}": [value] for key, value in tags.items()}
    return tag_conditions(None, tags) | own


def _check(key: str, value: str) -> None:
    if not 1 <= len(key) <= MAX_KEY_LENGTH:
        raise TagError(
            f"The tag key '{key[:MAX_KEY_LENGTH]}' has {len(key)} characters, "
            f"and must have 1 to {MAX_KEY_LENGTH}."
        )
    if is_reserved(key):
        raise TagError(f"The tag key '{key}' starts with '{RESERVED_PREFIX}', which is reserved.")
    if len(value) > MAX_VALUE_LENGTH:
        raise TagError(
            f"The value of the tag '{key}' has {len(value)} characters, "
            f"and the limit is {MAX_VALUE_LENGTH}."
        )
