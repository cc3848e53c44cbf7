"""Reads a lifecycle policy, and says which images it expires."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Literal

import msgspec

from marram.cloud.ecr.records import Image
from marram.cloud.wildcards import matches
from marram.wire.errors import AwsError, shown

MAX_RULES = 50
MAX_WILDCARDS = 4
MAX_PATTERNS = 100
"""In all rules together, since each may be tried on every tag whenever an image changes."""

Positive = Annotated[int, msgspec.Meta(ge=1, lt=2**31)]
Text = Annotated[str, msgspec.Meta(min_length=1, max_length=300)]
Texts = Annotated[tuple[Text, ...], msgspec.Meta(max_length=100)]


class _Part(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class Selection(_Part, frozen=True):
    tag_status: Literal["tagged", "untagged", "any"]
    count_type: str
    count_number: Positive
    count_unit: Literal["days"] | None = None
    tag_prefix_list: Texts = ()
    tag_pattern_list: Texts = ()
    storage_class: str = "standard"

    def selects(self, tags: Sequence[str]) -> bool:
        """Each prefix or pattern must fit one of the tags."""
        if self.tag_status != "tagged":
            return self.tag_status == "any" or not tags
        prefixed = (any(t.startswith(p) for t in tags) for p in self.tag_prefix_list)
        matched = (any(matches(p, t) for t in tags) for p in self.tag_pattern_list)
        return all(prefixed) and all(matched)

    def beyond(self, newest_first: list[Image], moment: datetime) -> list[Image]:
        if self.count_type == "imageCountMoreThan":
            return newest_first[self.count_number :]
        return [i for i in newest_first if (moment - i.created).days >= self.count_number]


class Action(_Part, frozen=True):
    type: str
    target_storage_class: str | None = None


class Rule(_Part, frozen=True):
    rule_priority: Positive
    selection: Selection
    action: Action
    description: str | None = None


class _Policy(_Part, frozen=True):
    rules: Annotated[tuple[Rule, ...], msgspec.Meta(min_length=1, max_length=MAX_RULES)]


@lru_cache(maxsize=256)
def read_lifecycle_policy(text: str) -> tuple[Rule, ...]:
    """Its rules, in the order in which they apply."""
    try:
        policy = msgspec.json.decode(text, type=_Policy)
    except (msgspec.DecodeError, RecursionError) as error:
        raise _invalid(str(error)) from None
    if (count := sum(len(rule.selection.tag_pattern_list) for rule in policy.rules)) > MAX_PATTERNS:
        raise _invalid(f"It has {count} tag patterns, and the limit is {MAX_PATTERNS}")
    rules = sorted(policy.rules, key=lambda rule: rule.rule_priority)
    for number, rule in enumerate(rules):
        if fault := _fault(rule) or _clash(rule, rules[number + 1 :]):
            raise _invalid(f"The rule with priority {rule.rule_priority} {fault}")
    return tuple(rules)


def expiring(text: str, images: Sequence[Image], moment: datetime) -> list[tuple[Image, int]]:
    """Oldest first, with the priority of the rule that expires each.

    An image is decided by the first rule that selects it, though later rules still count it. One
    that an index names is never expired, and one that refers to another image is not even counted.
    Nor is what an unfinished push has sent, which must not make an older image one too many.
    """
    digests = {image.digest for image in images}
    decided = {child for image in images for child in image.children}
    candidates = [
        image
        for image in sorted(images, key=lambda image: image.created, reverse=True)
        if image.subject not in digests
        and (image.image_tags or image.digest in decided or (image.kept_until or moment) <= moment)
    ]
    expired = []
    for rule in read_lifecycle_policy(text):
        selected = [image for image in candidates if rule.selection.selects(image.image_tags)]
        beyond = rule.selection.beyond(selected, moment)
        expired += [(image, rule.rule_priority) for image in beyond if image.digest not in decided]
        decided |= {image.digest for image in selected}
    return sorted(expired, key=lambda pair: pair[0].created)


def _fault(rule: Rule) -> str | None:
    selection = rule.selection
    lists = bool(selection.tag_prefix_list) + bool(selection.tag_pattern_list)
    if rule.action != Action("expire") or selection.storage_class != "standard":
        return "must have the action expire and the standard storage class: Marram has no archive"
    if selection.count_type not in ("imageCountMoreThan", "sinceImagePushed"):
        return (
            f"has the countType {shown(selection.count_type)}, and only imageCountMoreThan and "
            "sinceImagePushed expire images"
        )
    if (selection.count_type == "sinceImagePushed") != bool(selection.count_unit):
        return "must have a countUnit if its countType is sinceImagePushed, and otherwise none"
    if lists != (selection.tag_status == "tagged"):
        return "must have tagPrefixList or tagPatternList if it is for tagged images, else neither"
    for pattern in selection.tag_pattern_list:
        if pattern.count("*") > MAX_WILDCARDS or "?" in pattern:
            return f"has the pattern {shown(pattern)}, with a ? or over {MAX_WILDCARDS} wildcards"
    return None


def _clash(rule: Rule, later: Sequence[Rule]) -> str | None:
    if later and later[0].rule_priority == rule.rule_priority:
        return "is not the only one with that priority"
    if later and rule.selection.tag_status == "any":
        return "has the tagStatus any, and so must have the highest rulePriority"
    if _scope(rule) in map(_scope, later):
        return "selects the same images as a later one"
    return None


def _scope(rule: Rule) -> tuple[str, set[str], set[str]]:
    selection = rule.selection
    return selection.tag_status, set(selection.tag_prefix_list), set(selection.tag_pattern_list)


def _invalid(cause: str) -> AwsError:
    return AwsError("InvalidParameterException", f"Lifecycle policy validation failure: {cause}.")
