"""The settings of aws-ebs-csi-driver."""

from marram.cloud.eks.addon_schemas import POD, map_of, only

_ON = {"type": "boolean", "default": True}

SCHEMA = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    **only(
        controller=only(
            **POD,
            replicaCount={"enum": [0, 1], "default": 1, "description": "There is no election."},
            extraVolumeTags=map_of("string"),
        ),
        node=only(
            **POD,
            tolerateAllTaints=_ON,
            volumeAttachLimit={"type": "integer", "minimum": 1, "maximum": 27, "default": 25},
        ),
        defaultStorageClass=only(enabled=_ON | {"default": False}),
        snapshotDefinitions=only(enabled=_ON),
    ),
}
