"""Applications against their AppProjects."""

from collections.abc import Iterator

from marram.gitops.applications import GROUP
from marram.gitops.findings import Finding
from marram.gitops.projects import refusal_of, refusals
from marram.gitops.tree import Key, Node, Resource, Tree


def refused(tree: Tree) -> Iterator[Finding]:
    projects = {each.key.name: each.object for each in tree.of_kind(GROUP, "AppProject")}
    # A root that does not manage itself has no Application in the tree.
    nodes = {node for node in tree.nodes if node.application.namespace}
    for node in (each for each in tree.nodes if each in nodes):
        name, destination = node.application.project, node.application.destination
        if bool(destination.server) == bool(destination.name):
            message = "Its destination must have a server or a name, and not both. Give it one."
            yield node.finding("project", "error", message)
        elif name in projects:
            for cause in refusals(projects[name], node.application):
                yield node.finding("project", "error", cause)
        elif name != "default":
            yield from _unknown(tree, node)
    causes: dict[tuple[Node, str], Resource] = {}
    for resource in tree.resources:
        application = resource.node.application
        project = projects.get(application.project)
        if resource.node in nodes and project and not refusals(project, application):
            is_namespaced = bool(resource.key.namespace)
            if refusal := refusal_of(project, application, resource.object, is_namespaced):
                causes.setdefault((resource.node, refusal), resource)
    for (_, cause), resource in causes.items():
        yield resource.finding("project", "error", cause)


def _unknown(tree: Tree, node: Node) -> Iterator[Finding]:
    key = Key("", "AppProject", node.application.namespace, node.application.project)
    if not tree.is_provided(key):
        message = (
            f"Its project {key.name} is not in the tree, so what it permits is unchecked. Add it, "
            f"or if it is made before the install, pass --provides {str(key).lower()}."
        )
        yield node.finding("project", "warning", message)
