"""CoreDNS rewrites that catch every name, as one does when its domain is left empty."""

import re
from collections.abc import Iterator

from marram.gitops.applications import is_application
from marram.gitops.data import strings
from marram.gitops.findings import Finding
from marram.gitops.kinds import CRD
from marram.gitops.rules import patterns
from marram.gitops.tree import Tree

_REWRITE = re.compile(
    r"\b(?:rewrite(?: +(?:stop|continue))?|name)[ \t]+(regex|suffix|substring)[ \t]+(\S+)"
)
_UNRELATED_NAMES = ("kubernetes.default.svc.cluster.local.", "www.example.org.", "a1.b-2.test.")
_BLOCK_START = re.compile(r"(\S+(?:[ \t]+\S+)*)[ \t]+\{")


def rewrites_of_everything(tree: Tree) -> Iterator[Finding]:
    """In a Corefile, or in the values of a chart that is rendered elsewhere."""
    rendered = {node.name for node in tree.nodes if not node.failure}
    for resource in tree.resources:
        is_seen_below = is_application(resource.object) and resource.key.name in rendered
        if resource.kind == CRD or is_seen_below or b"rewrite" not in resource.json:
            continue
        for text in strings(resource.object):
            for how, what in _rewrites(text):
                if all(_catches(how, what, name) for name in _UNRELATED_NAMES):
                    message = (
                        f"The DNS rewrite `{how} {what}` matches every name, even the cluster's. "
                        "Its domain may be an empty value. Set that, or narrow the pattern."
                    )
                    yield resource.finding("dns-rewrite", "error", message)


def _rewrites(text: str) -> Iterator[tuple[str, str]]:
    """Those in a server block for one zone never see other names."""
    depth, sees_all = 0, True
    for line in text.splitlines() if _REWRITE.search(text) else ():
        line = line.partition("#")[0].strip()
        if depth == 0:
            block = _BLOCK_START.match(line[:500])
            zones = block[1].split() if block and not line.startswith("rewrite") else ["."]
            sees_all = any(re.fullmatch(r"(\w+://)?\.?(:\S+)?|\(.*\)", zone) for zone in zones)
        depth = max(0, depth + line.count("{") - line.count("}"))
        if sees_all:
            yield from ((how, what.strip("\"'")) for how, what in _REWRITE.findall(line))


def _catches(how: str, what: str, name: str) -> bool:
    if how == "regex":
        return bool(patterns.search(what, name))
    return what == "."
