"""The root Application as it is installed: with every bootstrap value written into it."""

import copy
import posixpath

from marram.gitops.applications import IN_CLUSTER_SERVER
from marram.gitops.sync.definitions import API_VERSION, GROUP, NAMESPACE
from marram.kube.objects import Object, manifest

NAME = "root"
RESPECT = "RespectIgnoreDifferences=true"

_VALUES = ("valueFiles", "values", "valuesObject", "parameters", "fileParameters")


def root_application(own: Object | None, bootstrap: Object, url: str, namespace: str) -> Object:
    """`own` is the tree's own, if it renders one. `bootstrap` is the source of the first render."""
    if own is None:
        spec = {
            "project": "default",
            "source": {"repoURL": url, "targetRevision": "HEAD"} | bootstrap,
            "destination": {"server": IN_CLUSTER_SERVER, "namespace": NAMESPACE},
            "syncPolicy": {"automated": {"prune": True, "selfHeal": True}},
        }
        return manifest(API_VERSION, "Application", NAME, namespace, spec=spec)
    root = copy.deepcopy(own)
    root["metadata"]["namespace"] = root["metadata"].get("namespace") or namespace
    spec = root["spec"]
    sources = {f"/spec/sources/{n}": each for n, each in enumerate(spec.get("sources") or ())}
    for pointer, source in (sources or {"/spec/source": spec["source"]}).items():
        if source.get("path") and _same_path(source["path"], bootstrap["path"]):
            helm = _with_values(source.get("helm") or {}, bootstrap.get("helm") or {})
            if "helm" in bootstrap and helm != source.get("helm"):
                source["helm"] = helm
                _keep_from_itself(root, f"{pointer}/helm")
    return root


def _same_path(one: str, other: str) -> bool:
    return posixpath.normpath(one) == posixpath.normpath(other)


def _with_values(own: Object, bootstrap: Object) -> Object:
    """Values in another source's files stay, since the first render could not have had them."""
    helm = {key: value for key, value in own.items() if key not in _VALUES} | bootstrap
    if referred := [each for each in own.get("valueFiles") or () if each.startswith("$")]:
        helm["valueFiles"] = [*helm.get("valueFiles", ()), *referred]
    return helm


def _keep_from_itself(root: Object, pointer: str) -> None:
    """A root that renders itself would undo those values in its first sync, and this rule too."""
    spec = root["spec"]
    rule = {
        "group": GROUP,
        "kind": "Application",
        "name": root["metadata"]["name"],
        "jsonPointers": [pointer, "/spec/ignoreDifferences", "/spec/syncPolicy/syncOptions"],
    }
    spec["ignoreDifferences"] = [*(spec.get("ignoreDifferences") or ()), rule]
    policy = spec["syncPolicy"] = spec.get("syncPolicy") or {}
    policy["syncOptions"] = list(dict.fromkeys([*(policy.get("syncOptions") or ()), RESPECT]))
