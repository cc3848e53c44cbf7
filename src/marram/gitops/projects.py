"""What an AppProject permits."""

from collections.abc import Iterator

from marram.gitops.applications import IN_CLUSTER_NAME, IN_CLUSTER_SERVER, Application
from marram.gitops.data import at, list_at, text_at, texts_at
from marram.gitops.globs import matches, matches_path
from marram.gitops.kinds import group_kind
from marram.gitops.urls import normalized
from marram.kube.objects import Object


def refusals(project: Object, application: Application) -> list[str]:
    """Why the project does not permit the application's sources or its destination."""
    return list(_refusals(project, application))


def _refusals(project: Object, application: Application) -> Iterator[str]:
    name, destination = project["metadata"]["name"], application.destination
    for url in dict.fromkeys(source.repo_url for source in application.sources):
        if not _permits_source(project, url):
            yield f"Project {name} does not permit the repository {url}. Add it to sourceRepos."
    if not _permits_destination(project, application, destination.namespace):
        yield (
            f"Project {name} does not permit the namespace {destination.namespace!r} of "
            f"{destination.server or destination.name}. Add it to the project's destinations."
        )


def refusal_of(
    project: Object, application: Application, object: Object, namespaced: bool
) -> str | None:
    """Why the project does not permit one of the application's objects."""
    name, kind = project["metadata"]["name"], object["kind"]
    scope = "namespace" if namespaced else "cluster"
    allowed, denied = f"{scope}ResourceWhitelist", f"{scope}ResourceBlacklist"
    if _lists(project, denied, object):
        return f"Project {name} forbids the kind {kind}. Take it out of {denied}."
    all_allowed = namespaced and at(project, "spec", allowed) is None
    if not all_allowed and not _lists(project, allowed, object):
        return f"Project {name} does not permit the kind {kind}. Add it to {allowed}."
    namespace = text_at(object, "metadata", "namespace") or application.destination.namespace
    if namespaced and not _permits_destination(project, application, namespace):
        return (
            f"Project {name} does not permit the namespace {namespace!r}. "
            "Add it to the project's destinations."
        )
    return None


def _lists(project: Object, member: str, object: Object) -> bool:
    group, kind = group_kind(object)
    return any(
        matches(text_at(each, "group"), group) and matches(text_at(each, "kind"), kind)
        for each in list_at(project, "spec", member)
    )


def _permits_source(project: Object, url: str) -> bool:
    permitted = False
    for pattern in texts_at(project, "spec", "sourceRepos"):
        bare = normalized(pattern.removeprefix("!"))
        is_named = bare == "*" or matches_path(bare, normalized(url))
        if is_named and pattern.startswith("!"):
            return False
        permitted |= is_named or pattern.startswith("!")
    return permitted


def _permits_destination(project: Object, application: Application, namespace: str) -> bool:
    """Some entry must permit it, and no entry with a `!` may deny it."""
    destination = application.destination
    cluster = {"server": destination.server, "name": destination.name}
    if destination.is_in_cluster:
        cluster = {"server": destination.server or IN_CLUSTER_SERVER, "name": IN_CLUSTER_NAME}
    permitted = False
    for entry in list_at(project, "spec", "destinations"):
        patterns = [(text_at(entry, key), value) for key, value in cluster.items() if value]
        in_cluster = any(_allows(*each) for each in patterns)
        in_namespace = _allows(text_at(entry, "namespace"), namespace)
        denies_namespace = text_at(entry, "namespace").startswith("!") and not in_namespace
        denies_cluster = any(pattern.startswith("!") for pattern, _ in patterns) and not in_cluster
        if (in_cluster and denies_namespace) or (in_namespace and denies_cluster):
            return False
        permitted |= in_cluster and in_namespace
    return permitted


def _allows(pattern: str, value: str) -> bool:
    return matches(pattern.removeprefix("!"), value) != pattern.startswith("!")
