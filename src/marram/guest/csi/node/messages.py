"""The fields that the plugin uses of CSI 1.x and of the kubelet's registration, by their numbers.

Only numbers and types reach the wire. So an enum is an integer here, a map is a list of pairs, and
a message with no field in use is `Empty`.
"""

from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message_factory import GetMessages

STAGE_UNSTAGE_VOLUME, GET_VOLUME_STATS, EXPAND_VOLUME = 1, 2, 3
BYTES, INODES = 1, 2

_FIELDS: dict[str, dict[int, str]] = {
    "Empty": {},
    "Pair": {1: "string key", 2: "string value"},
    "PluginInfo": {
        1: "string type",
        2: "string name",
        3: "string endpoint",
        4: "string[] versions",
    },
    "RegistrationStatus": {1: "bool registered", 2: "string error"},
    "Identity": {1: "string name", 2: "string vendor_version"},
    "Topology": {1: "Pair[] segments"},
    "NodeInfo": {1: "string node_id", 2: "int64 max_volumes", 3: "Topology topology"},
    "Rpc": {1: "int64 type"},
    "NodeCapability": {1: "Rpc rpc"},
    "NodeCapabilities": {1: "NodeCapability[] capabilities"},
    "Mount": {1: "string fs_type", 2: "string[] flags"},
    "Capability": {1: "Empty block", 2: "Mount mount"},
    "Stage": {
        1: "string volume_id",
        3: "string staging_path",
        4: "Capability capability",
        6: "Pair[] context",
    },
    "Publish": {
        1: "string volume_id",
        3: "string staging_path",
        4: "string target_path",
        5: "Capability capability",
        6: "bool readonly",
        8: "Pair[] context",
    },
    # Unstage, unpublish and stats take just these two.
    "VolumeAt": {1: "string volume_id", 2: "string path"},
    "Range": {1: "int64 required_bytes"},
    "Expand": {
        1: "string volume_id",
        2: "string path",
        3: "Range range",
        5: "Capability capability",
    },
    "Expanded": {1: "int64 capacity_bytes"},
    "Usage": {1: "int64 available", 2: "int64 total", 3: "int64 used", 4: "int64 unit"},
    "Stats": {1: "Usage[] usage"},
}
_SCALARS = {"string": Field.TYPE_STRING, "bool": Field.TYPE_BOOL, "int64": Field.TYPE_INT64}


def _classes() -> dict[str, Any]:
    file = FileDescriptorProto(name="marram_csi.proto", package="marram", syntax="proto3")
    for message, fields in _FIELDS.items():
        described = file.message_type.add(name=message)
        for number, declaration in fields.items():
            written, name = declaration.split()
            kind = written.removesuffix("[]")
            label = Field.LABEL_OPTIONAL if kind == written else Field.LABEL_REPEATED
            field = described.field.add(name=name, number=number, label=label)
            field.type = _SCALARS.get(kind, Field.TYPE_MESSAGE)
            if kind not in _SCALARS:
                field.type_name = f".marram.{kind}"
    return {name.removeprefix("marram."): made for name, made in GetMessages([file]).items()}


MESSAGES = _classes()
