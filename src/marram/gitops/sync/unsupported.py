"""Argo CD's settings that have no effect here. Each becomes a condition."""

from collections.abc import Iterator

from marram.gitops.hooks import SYNC_OPTIONS, listed, phases
from marram.gitops.sync.comparison import COMPARE_OPTIONS
from marram.gitops.sync.operation import Target, seconds_in
from marram.gitops.sync.tracking import Ref
from marram.kube.objects import Object

POLL_SETTING = "timeout.reconciliation"

_SWITCHES = (
    *("ApplyOutOfSyncOnly", "CreateNamespace", "FailOnSharedResource", "Force", "PruneLast"),
    *("Replace", "RespectIgnoreDifferences", "SkipDryRunOnMissingResource", "Prune", "Delete"),
)
_OPTIONS = {
    *(f"{name}={value}" for name in _SWITCHES for value in ("true", "false")),
    *(f"PrunePropagationPolicy={each}" for each in ("foreground", "background", "orphan")),
    *("ServerSideApply=true", "Validate=true"),
}
_COMPARE_OPTIONS = {"IgnoreExtraneous", "ServerSideDiff=true", "IncludeMutationWebhook=true"}
_INSTEAD = {
    "ServerSideApply=false": " Every object is applied server-side.",
    "Prune=confirm": " It is never pruned.",
    "Delete=confirm": " It is never deleted.",
}
_FIELDS = {
    "": "destination ignoreDifferences info project revisionHistoryLimit source sources syncPolicy",
    "syncPolicy.": "automated managedNamespaceMetadata retry syncOptions",
    "syncPolicy.automated.": "allowEmpty enabled prune selfHeal",
    "syncPolicy.retry.": "backoff limit refresh",
}
_SET_FIELDS = {
    "": "generators goTemplate goTemplateOptions applyNestedSelectors syncPolicy template "
    "templatePatch preservedFields",
    "syncPolicy.": "applicationsSync preserveResourcesOnDeletion",
}
_PROJECT_FIELDS = {
    "": "clusterResourceBlacklist clusterResourceWhitelist description destinations "
    "namespaceResourceBlacklist namespaceResourceWhitelist sourceRepos"
}
_GUARDS = ("syncWindows", "signatureKeys", "destinationServiceAccounts")
_SETTINGS = ("resource.", "kustomize.", "helm.", "application.", "installationID", "globalProjects")


def ignored_in_application(application: Object, objects: list[Object]) -> Iterator[str]:
    spec = application["spec"]
    for name in _other_fields(spec, _FIELDS):
        yield _sentence(f"spec.{name}")
    policy = spec.get("syncPolicy") or {}
    for option in sorted({*(policy.get("syncOptions") or ())} - _OPTIONS):
        yield _sentence(f"the sync option {option}") + _INSTEAD.get(option, "")
    backoff = (policy.get("retry") or {}).get("backoff") or {}
    for name in ("duration", "maxDuration"):
        if backoff.get(name) and seconds_in(backoff[name]) is None:
            yield _sentence(f"the retry {name} {backoff[name]!r}, which is not like 5s or 1m30s")
    if any(
        "notifications.argoproj.io/" in n for n in application["metadata"].get("annotations", ())
    ):
        yield _sentence("notifications")
    for object in objects:
        options = {*listed(object, SYNC_OPTIONS)} - _OPTIONS
        for option in sorted(options | ({*listed(object, COMPARE_OPTIONS)} - _COMPARE_OPTIONS)):
            yield _sentence(f"the option {option} of {Ref.of(object)}") + _INSTEAD.get(option, "")
        if {"PreDelete", "PostDelete"} & {*phases(object)}:
            yield _sentence(f"the deletion hook {Ref.of(object)}")


def ignored_in_set(application_set: Object) -> list[str]:
    names = _other_fields(application_set["spec"], _SET_FIELDS)
    return [_sentence(f"spec.{name}") for name in names]


def ignored_in_project(project: Object) -> tuple[list[str], list[str]]:
    """What it is unsafe to sync without, and the rest."""
    names, owner = list(_other_fields(project["spec"], _PROJECT_FIELDS)), Ref.of(project).name
    said = {name: _sentence(f"{name} of the project {owner}") for name in names}
    guards = [f"{said[name]} So nothing in it is synced." for name in names if name in _GUARDS]
    return guards, [said[name] for name in names if name not in _GUARDS]


def ignored_in_settings(settings: dict[str, str]) -> Iterator[str]:
    """Of argocd-cm. Its keys for sign-in and the web pages have no bearing on a sync."""
    names = sorted(name for name, value in settings.items() if name.startswith(_SETTINGS) and value)
    if POLL_SETTING in settings and seconds_in(settings[POLL_SETTING]) is None:
        names.append(POLL_SETTING)
    if names:
        yield _sentence(f"these keys of argocd-cm: {', '.join(names)}")


def refusal_of_operation(operation: Object, target: Target, wanted: list[str]) -> str | None:
    """`wanted` has the sources' targetRevisions."""
    sync = operation.get("sync") or {}
    for name in ("dryRun", "manifests", "source", "sources"):
        if sync.get(name):
            return _sentence(f"operation.sync.{name}")
    asked = sync.get("revisions") or [sync.get("revision")]
    if other := {*asked} - {None, "", *wanted, *target.revisions}:
        return _sentence(f"a sync to {other.pop()}") + " Set it as the targetRevision."
    if other := {*(sync.get("syncOptions") or ())} - _OPTIONS:
        return _sentence(f"the sync option {other.pop()}")
    return None


def _other_fields(spec: Object, known: dict[str, str]) -> Iterator[str]:
    for prefix, names in known.items():
        inner = spec
        for step in prefix.split(".")[:-1]:
            inner = inner.get(step) or {}
        yield from (prefix + name for name in inner if inner[name] and name not in names.split())


def _sentence(what: str) -> str:
    return f"marram-sync does not support {what}."
