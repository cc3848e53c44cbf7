"""Shows a tree of applications: redrawn on a terminal, and otherwise as a line for each change."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from marram.gitops.install.tree import Node
from marram.kube.objects import Object

MOST_REASON_CHARACTERS = 600

_STYLES = {"up": "green", "coming": "yellow", "failed": "red"}


def lines_of(tree: Node) -> list[tuple[Node, str]]:
    named = [(node, "  " * depth + node.name) for depth, node in tree.walk()]
    width = max(len(name) for _, name in named)
    return [(node, f"{name:{width}}  {_summary(node)}") for node, name in named]


def as_json(node: Node) -> Object:
    facts = {key: getattr(node, key) for key in ("name", "sync", "health", "state", "reason")}
    return facts | {"kind": node.object["kind"], "children": list(map(as_json, node.children))}


@contextmanager
def showing() -> Iterator[Callable[[Node], None]]:
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    said: dict[str, str] = {}

    def tell_changes(tree: Node) -> None:
        for _, node in tree.walk():
            if said.get(node.name) != (summary := _summary(node)):
                said[node.name] = summary
                console.print(f"    {node.name}: {summary}")

    if not console.is_terminal:
        yield tell_changes
        return
    with Live(console=console, transient=True, auto_refresh=False) as live:
        yield lambda tree: live.update(_drawn(tree, console.height - 2), refresh=True)


def _drawn(tree: Node, height: int) -> Text:
    """Where not all fit, those that are up make room."""
    lines = lines_of(tree)
    shown = lines if len(lines) < height else [each for each in lines if each[0].state != "up"]
    count = f"{sum(node.state == 'up' for node, _ in lines)} of {len(lines)} are up."
    texts = [Text(count), *(Text(line, _STYLES[node.state]) for node, line in shown)]
    return Text("\n").join(texts)


def _summary(node: Node) -> str:
    # A repository's text reaches the reason, and must not steer the terminal.
    reason = " ".join("".join(c if c.isprintable() else " " for c in node.reason).split())
    return f"{node.sync or '-':9}  {node.health:11}  {reason[:MOST_REASON_CHARACTERS]}".rstrip()
