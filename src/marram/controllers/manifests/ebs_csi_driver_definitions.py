"""The three kinds of Kubernetes' snapshot API. Fields that a later controller adds are kept."""

from marram.kube.objects import Object, manifest

SNAPSHOT_GROUP = "snapshot.storage.k8s.io"

_TEXT, _SWITCH, _NUMBER = {"type": "string"}, {"type": "boolean"}, {"type": "integer"}
_NAME = _TEXT | {"minLength": 1}
_TIME = _TEXT | {"format": "date-time"}
_POLICY = _TEXT | {"enum": ["Delete", "Retain"]}


def _fields(*required: str, **properties: Object) -> Object:
    schema = {"type": "object", "properties": properties}
    return schema | ({"required": list(required)} if required else {})


def _open(*required: str, **properties: Object) -> Object:
    return _fields(*required, **properties) | {"x-kubernetes-preserve-unknown-fields": True}


def _source(first: str, second: str) -> Object:
    rules = [
        {
            "rule": f"has(self.{first}) != has(self.{second})",
            "message": f"give either {first} or {second}",
        },
        {"rule": "self == oldSelf", "message": "a source cannot be changed"},
    ]
    return _fields(**{first: _NAME, second: _NAME}) | {"x-kubernetes-validations": rules}


def _definition(
    kind: str, plural: str, short: str, scope: str, schema: Object, columns: dict[str, str]
) -> Object:
    def column(name: str, path: str) -> Object:
        type = {"Ready": "boolean", "Age": "date"}.get(name, "string")
        return {"name": name, "jsonPath": path, "type": type}

    columns = columns | {"Age": ".metadata.creationTimestamp"}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": {"status": {}} if "status" in schema["properties"] else {},
        "additionalPrinterColumns": [column(*each) for each in columns.items()],
    }
    names = {"kind": kind, "plural": plural, "shortNames": [short]}
    spec = {"group": SNAPSHOT_GROUP, "scope": scope, "names": names, "versions": [version]}
    name = f"{plural}.{SNAPSHOT_GROUP}"
    definition = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)
    # The API server demands this of a group under k8s.io.
    approval = "unapproved, but compatible with the approved definition"
    definition["metadata"]["annotations"] = {"api-approved.kubernetes.io": approval}
    return definition


_ERROR = _fields(message=_TEXT, time=_TIME)
_CLASS = _fields(
    "driver",
    "deletionPolicy",
    driver=_NAME,
    deletionPolicy=_POLICY,
    parameters={"type": "object", "additionalProperties": _TEXT},
)
_SNAPSHOT = _fields(
    "spec",
    spec=_open(
        "source",
        source=_source("persistentVolumeClaimName", "volumeSnapshotContentName"),
        volumeSnapshotClassName=_NAME,
    ),
    status=_open(
        boundVolumeSnapshotContentName=_TEXT,
        creationTime=_TIME,
        readyToUse=_SWITCH,
        restoreSize={"x-kubernetes-int-or-string": True},
        error=_ERROR,
    ),
)
_CONTENT = _fields(
    "spec",
    spec=_open(
        "driver",
        "deletionPolicy",
        "source",
        "volumeSnapshotRef",
        driver=_NAME,
        deletionPolicy=_POLICY,
        source=_source("volumeHandle", "snapshotHandle"),
        sourceVolumeMode=_TEXT | {"enum": ["Filesystem", "Block"]},
        volumeSnapshotClassName=_TEXT,
        volumeSnapshotRef=_open("name", "namespace", name=_NAME, namespace=_NAME, uid=_TEXT),
    ),
    status=_open(
        snapshotHandle=_TEXT,
        creationTime=_NUMBER,
        readyToUse=_SWITCH,
        restoreSize=_NUMBER,
        error=_ERROR,
    ),
)

DEFINITIONS = [
    _definition(
        "VolumeSnapshotClass",
        "volumesnapshotclasses",
        "vsclass",
        "Cluster",
        _CLASS,
        {"Driver": ".driver", "Policy": ".deletionPolicy"},
    ),
    _definition(
        "VolumeSnapshot",
        "volumesnapshots",
        "vs",
        "Namespaced",
        _SNAPSHOT,
        {
            "Ready": ".status.readyToUse",
            "Claim": ".spec.source.persistentVolumeClaimName",
            "Size": ".status.restoreSize",
            "Content": ".status.boundVolumeSnapshotContentName",
        },
    ),
    _definition(
        "VolumeSnapshotContent",
        "volumesnapshotcontents",
        "vsc",
        "Cluster",
        _CONTENT,
        {
            "Ready": ".status.readyToUse",
            "Policy": ".spec.deletionPolicy",
            "Snapshot": ".status.snapshotHandle",
        },
    ),
]
