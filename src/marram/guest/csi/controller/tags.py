"""The tags that a class asks for, with the pipelines of Go templates that upstream documents."""

import re
import shlex
from collections.abc import Callable, Mapping

from marram.guest.csi.driver import DRIVER, Failure
from marram.wire.errors import shown

PREFIX = "tagSpecification"
VOLUME_NAME, SNAPSHOT_NAME = "CSIVolumeName", "CSIVolumeSnapshotName"
MARK = f"{DRIVER}/cluster"
"""AmazonEBSCSIDriverPolicy lets the driver make and delete only what has this or a name above."""

_PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}")
_FUNCTIONS: dict[str, Callable[..., str]] = {
    "toUpper": str.upper,
    "toLower": str.lower,
    "contains": lambda part, text: "true" if part in text else "false",
    "field": lambda separator, index, text: text.split(separator)[int(index)],
    "substring": lambda start, end, text: text[int(start) : int(end)],
    "index": lambda part, text: str(text.find(part)),
    "lastIndex": lambda part, text: str(text.rfind(part)),
}


def cluster_tags(cluster: str, name: str) -> dict[str, str]:
    return {f"kubernetes.io/cluster/{cluster}": "owned", "Name": f"{cluster}-dynamic-{name}"}


def asked_tags(parameters: Mapping[str, str], facts: Mapping[str, str]) -> dict[str, str]:
    """`facts` are what a template may name, such as PVCName."""
    tags = {}
    for parameter, text in parameters.items():
        if not parameter.startswith(PREFIX):
            continue
        key, equals, template = text.partition("=")
        if not (key and equals):
            raise Failure(f"The parameter {parameter} must be KEY=VALUE, and is {shown(text)}.")
        if key in (VOLUME_NAME, SNAPSHOT_NAME, MARK) or key.startswith(("kubernetes.io", "aws:")):
            raise Failure(f"The parameter {parameter} sets the reserved tag {shown(key)}.")
        try:
            tags[key] = _filled(template, facts)
        except (LookupError, TypeError, ValueError):
            raise Failure(
                f"The parameter {parameter} has the template {shown(template)}. A template may "
                f"pass one of .{', .'.join(facts)} through {', '.join(_FUNCTIONS)}."
            ) from None
    return tags


def _filled(template: str, facts: Mapping[str, str]) -> str:
    def evaluate(placeholder: re.Match[str]) -> str:
        piped: list[str] = []
        for command in placeholder[1].split("|"):
            words = [word_of(each) for each in shlex.split(command, posix=False)]
            if command.lstrip().startswith("."):
                (value,) = [*words, *piped]
            else:
                value = _FUNCTIONS[words[0]](*words[1:], *piped)
            piped = [value]
        return piped[0]

    def word_of(written: str) -> str:
        return facts[written[1:]] if written.startswith(".") else written.strip('"')

    if "{{" in _PLACEHOLDER.sub("", template):
        raise ValueError(template)
    return _PLACEHOLDER.sub(evaluate, template)
