"""Applications against their AppProjects."""

from collections.abc import Iterator

from marram.gitops.applications import GROUP
from marram.gitops.findings import Finding
from marram.gitops.projects import refusal_of, refusals
from marram.gitops.tree import Key, Node, Resource, Tree
from marram.kube.objects import Object


def refused(tree: Tree) -> Iterator[Finding]:
    projects = {each.key.name: each.object for each in tree.of_kind(GROUP, "AppProject")}
    admitted: dict[Node, Object] = {}
    # A root that does not manage itself has no Application in the tree, and so no namespace.
    for node in (each for each in tree.nodes if each.application.namespace):
        name, destination = node.application.project, node.application.destination
        if bool(destination.server) == bool(destination.name):
            message = "Its destination must have a server or a name, and not both. Give it one."
            yield node.finding("project", "error", message)
        elif name not in projects:
            yield from _unknown(tree, node)
        elif causes := refusals(projects[name], node.application):
            yield from (node.finding("project", "error", cause) for cause in causes)
        else:
            admitted[node] = projects[name]
    first: dict[tuple[Node, str], Resource] = {}
    for resource in (each for each in tree.resources if each.node in admitted):
        node, is_namespaced = resource.node, bool(resource.key.namespace)
        if cause := refusal_of(admitted[node], node.application, resource.object, is_namespaced):
            first.setdefault((node, cause), resource)
    yield from (each.finding("project", "error", cause) for (_, cause), each in first.items())


def _unknown(tree: Tree, node: Node) -> Iterator[Finding]:
    key = Key("", "AppProject", node.application.namespace, node.application.project)
    if key.name != "default" and not tree.is_provided(key):
        message = (
            f"Its project {key.name} is not in the tree, so what it permits is unchecked. Add it, "
            f"or if it is made before the install, pass --provides {str(key).lower()}."
        )
        yield node.finding("project", "warning", message)
