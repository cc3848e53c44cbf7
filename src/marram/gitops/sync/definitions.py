"""Argo CD's three kinds. They keep every field, so that none is lost before it can be reported."""

from marram.kube.objects import Object, manifest

GROUP = "argoproj.io"
API_VERSION = f"{GROUP}/v1alpha1"
NAMESPACE = "argocd"
ADDON = "marram-sync"
READY_FILE = "/tmp/ready"

APPLICATIONS = f"/apis/{API_VERSION}/applications"
APPLICATION_SETS = f"/apis/{API_VERSION}/applicationsets"
PROJECTS = f"/apis/{API_VERSION}/namespaces/{NAMESPACE}/appprojects"

_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}


def _open(*required: str, **properties: Object) -> Object:
    schema: Object = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    if properties:
        schema["properties"] = properties
    return schema | ({"required": list(required)} if required else {})


def _list_of(item: Object) -> Object:
    return {"type": "array", "items": item}


def _definition(kind: str, short: list[str], schema: Object, **version: object) -> Object:
    plural = f"{kind.lower()}s"
    served = {"name": "v1alpha1", "served": True, "storage": True}
    spec = {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural, "shortNames": short},
        "versions": [served | {"schema": {"openAPIV3Schema": schema}} | version],
    }
    name = f"{plural}.{GROUP}"
    return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)


def _column(name: str, path: str, *, wide: bool = False) -> Object:
    return {"name": name, "jsonPath": path, "type": "string", "priority": int(wide)}


_SOURCE = _open("repoURL", repoURL=_TEXT, path=_TEXT, chart=_TEXT, targetRevision=_TEXT)
_DESTINATION = _open(server=_TEXT, name=_TEXT, namespace=_TEXT)
_KINDS = _list_of(_open("group", "kind", group=_TEXT, kind=_TEXT))
_APPLICATION = _open(
    "project",
    "destination",
    project=_TEXT,
    destination=_DESTINATION,
    source=_SOURCE,
    sources=_list_of(_SOURCE),
    syncPolicy=_open(automated=_open(), retry=_open(), syncOptions=_TEXTS),
    ignoreDifferences=_list_of(_open("kind", kind=_TEXT)),
    revisionHistoryLimit={"type": "integer", "minimum": 0},
)
_OPERATION = _open(
    info=_list_of(_open("name", "value", name=_TEXT, value=_TEXT)),
    initiatedBy=_open(),
    retry=_open(limit={"type": "integer"}, backoff=_open(factor={"type": "integer"})),
    sync=_open(
        prune={"type": "boolean"},
        resources=_list_of(_open("kind", "name", kind=_TEXT, name=_TEXT)),
        syncOptions=_TEXTS,
        syncStrategy=_open(apply=_open(), hook=_open()),
    ),
)
_SET = _open(
    "generators", "template", generators=_list_of(_open()), template=_open(), syncPolicy=_open()
)
_PROJECT = _open(
    sourceRepos=_TEXTS,
    destinations=_list_of(_DESTINATION),
    clusterResourceWhitelist=_KINDS,
    clusterResourceBlacklist=_KINDS,
    namespaceResourceWhitelist=_KINDS,
    namespaceResourceBlacklist=_KINDS,
)

DEFINITIONS = [
    # As in Argo CD, its status is no subresource: one write ends an operation and reports it.
    _definition(
        "Application",
        ["app", "apps"],
        _open("spec", spec=_APPLICATION, operation=_OPERATION, status=_open()),
        additionalPrinterColumns=[
            _column("Sync Status", ".status.sync.status"),
            _column("Health Status", ".status.health.status"),
            _column("Revision", ".status.sync.revision", wide=True),
            _column("Project", ".spec.project", wide=True),
        ],
    ),
    _definition(
        "ApplicationSet",
        ["appset", "appsets"],
        _open("spec", spec=_SET, status=_open()),
        subresources={"status": {}},
    ),
    _definition("AppProject", ["appproj", "appprojs"], _open("spec", spec=_PROJECT)),
]

_EVERYTHING = {
    "sourceRepos": ["*"],
    "destinations": [{"server": "*", "namespace": "*"}],
    "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
}
DEFAULT_PROJECT = manifest(API_VERSION, "AppProject", "default", NAMESPACE, spec=_EVERYTHING)
