"""The public parameters of EKS's images. Every x86 Amazon Linux variant leads to Marram's."""

import json
from collections.abc import Iterator

from marram.api.operation import Access, Call, Shape, operation
from marram.cloud.ec2.images import PUBLISHED as PUBLISHED
from marram.cloud.ec2.images import NodeImage, all_images, first_image
from marram.images.releases import RELEASES
from marram.wire.errors import AwsError, shown

PUBLIC = "/aws/service/"
IMAGES = PUBLIC + "eks/optimized-ami/"
VARIANTS = (
    "amazon-linux-2023/x86_64/standard",
    "amazon-linux-2023/x86_64/nvidia",
    "amazon-linux-2023/x86_64/neuron",
    "amazon-linux-2",
    "amazon-linux-2-gpu",
)
OTHER_IMAGES = {"/bottlerocket/": "Bottlerocket", "windows": "Windows", "arm64": "Arm"}


def _parameters_of(image: NodeImage) -> Iterator[tuple[str, str]]:
    parts = {
        "image_id": image.id,
        "image_name": image.name,
        "release_version": image.release_version,
        "schema_version": "2",
    }
    for variant in VARIANTS:
        for label in ("recommended", image.name):
            name = f"{IMAGES}{image.minor}/{variant}/{label}"
            yield name, json.dumps(parts, separators=(",", ":"))
            yield from ((f"{name}/{part}", value) for part, value in parts.items())


VALUES = dict(pair for each in RELEASES.values() for pair in _parameters_of(first_image(each)))
"""Those of an installation that has only its first images."""


def _access(call: Call, request: Shape) -> Iterator[Access]:
    return (Access(_arn(call, name)) for name in request.get("Names") or [request["Name"]])


@operation("ssm", "GetParameter", access=_access, honours=["Name", "WithDecryption"])
def get_parameter(call: Call, request: Shape) -> Shape:
    if parameter := _find(call, request["Name"]):
        return {"Parameter": parameter}
    raise AwsError(
        "ParameterNotFound",
        f"There is no parameter {shown(request['Name'])}. Marram has only those under "
        f"{IMAGES}, for Kubernetes {', '.join(RELEASES)}.",
    )


@operation("ssm", "GetParameters", access=_access, honours=["Names", "WithDecryption"])
def get_parameters(call: Call, request: Shape) -> Shape:
    found = {name: _find(call, name) for name in sorted(request["Names"])}
    return {
        "Parameters": [parameter for parameter in found.values() if parameter],
        "InvalidParameters": [name for name, parameter in found.items() if not parameter],
    }


def _arn(call: Call, name: str) -> str:
    account = "" if name.startswith(PUBLIC) else call.account
    return f"arn:aws:ssm:{call.region}:{account}:parameter/{name.removeprefix('/')}"


def _find(call: Call, name: str) -> Shape | None:
    name = name.removeprefix(f"arn:aws:ssm:{call.region}::parameter")
    for mark, system in OTHER_IMAGES.items():
        if name.startswith(PUBLIC) and mark in name:
            raise AwsError(
                "ValidationException",
                f"Marram has no {system} image, which {shown(name)} would name. "
                f"Use {IMAGES}VERSION/{VARIANTS[0]}/recommended.",
            )
    versions = [
        (value, image)
        for image in all_images(call.tx)
        for known, value in _parameters_of(image)
        if known == name
    ]
    if not versions:
        return None
    value, image = versions[-1]
    return {
        "Name": name,
        "Type": "String",
        "Value": value,
        "Version": len(versions),
        "LastModifiedDate": image.created,
        "ARN": _arn(call, name),
        "DataType": "text",
    }
