"""The three kinds of Kubernetes' snapshot API. Fields that a later controller adds are kept."""

from marram.controllers.manifests.custom_resources import checked, definition, fields
from marram.kube.objects import Object

SNAPSHOT_GROUP = "snapshot.storage.k8s.io"

_TEXT, _SWITCH, _NUMBER = {"type": "string"}, {"type": "boolean"}, {"type": "integer"}
_NAME = _TEXT | {"minLength": 1}
_TIME = _TEXT | {"format": "date-time"}
_POLICY = _TEXT | {"enum": ["Delete", "Retain"]}


def _open(*required: str, **properties: Object) -> Object:
    return fields(*required, **properties) | {"x-kubernetes-preserve-unknown-fields": True}


def _source(first: str, second: str) -> Object:
    rules = {
        f"has(self.{first}) != has(self.{second})": f"give either {first} or {second}",
        "self == oldSelf": "a source cannot be changed",
    }
    return checked(fields(**{first: _NAME, second: _NAME}), rules)


def _definition(
    kind: str, plural: str, short: str, scope: str, schema: Object, columns: dict[str, str]
) -> Object:
    def column(name: str, path: str) -> Object:
        type = {"Ready": "boolean", "Age": "date"}.get(name, "string")
        return {"name": name, "jsonPath": path, "type": type}

    columns = columns | {"Age": ".metadata.creationTimestamp"}
    made = definition(
        f"{SNAPSHOT_GROUP}/v1",
        {"kind": kind, "plural": plural, "shortNames": [short]},
        scope,
        schema,
        subresources={"status": {}} if "status" in schema["properties"] else {},
        additionalPrinterColumns=[column(*each) for each in columns.items()],
    )
    # The API server demands this of a group under k8s.io.
    approval = "unapproved, but compatible with the approved definition"
    made["metadata"]["annotations"] = {"api-approved.kubernetes.io": approval}
    return made


_ERROR = fields(message=_TEXT, time=_TIME)
_CLASS = fields(
    "driver",
    "deletionPolicy",
    driver=_NAME,
    deletionPolicy=_POLICY,
    parameters={"type": "object", "additionalProperties": _TEXT},
)
_SNAPSHOT = fields(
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
_CONTENT = fields(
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
