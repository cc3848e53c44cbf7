"""New material for a key, now or at intervals. The old material stays, to decrypt."""

from marram.api.kms.lookup import key_operation
from marram.api.operation import Call, Shape
from marram.cloud.kms.keys import check_enabled, material_id, new_secret
from marram.cloud.kms.records import Key, Material
from marram.cloud.record import now
from marram.wire.errors import AwsError

DEFAULT_PERIOD_DAYS = 365
MAX_ON_DEMAND = 25


def _period(request: Shape) -> int:
    return int(request.get("RotationPeriodInDays", DEFAULT_PERIOD_DAYS))


@key_operation(
    "EnableKeyRotation",
    honours=["RotationPeriodInDays"],
    conditions=lambda request: {"kms:RotationPeriodInDays": [str(_period(request))]},
)
def enable_key_rotation(call: Call, key: Key, request: Shape) -> Shape:
    since = key.rotation_counted_from or now()
    call.tx.update(check_enabled(key), rotation_days=_period(request), rotation_counted_from=since)
    return {}


@key_operation("DisableKeyRotation")
def disable_key_rotation(call: Call, key: Key, request: Shape) -> Shape:
    call.tx.update(check_enabled(key), rotation_days=None, rotation_counted_from=None)
    return {}


@key_operation("GetKeyRotationStatus")
def get_key_rotation_status(call: Call, key: Key, request: Shape) -> Shape:
    if key.rotation_days is None or key.deletion_date:
        return {"KeyId": key.arn, "KeyRotationEnabled": False}
    return {
        "KeyId": key.arn,
        "KeyRotationEnabled": True,
        "RotationPeriodInDays": key.rotation_days,
        "NextRotationDate": key.next_rotation,
    }


@key_operation("RotateKeyOnDemand")
def rotate_key_on_demand(call: Call, key: Key, request: Shape) -> Shape:
    check_enabled(key)
    if sum(material.rotation == "ON_DEMAND" for material in key.materials) >= MAX_ON_DEMAND:
        message = f"{key.arn} has been rotated on demand {MAX_ON_DEMAND} times, which is the limit."
        raise AwsError("LimitExceededException", message)
    added = Material(secret=new_secret(), rotation="ON_DEMAND")
    call.tx.update(key, materials=(*key.materials, added))
    return {"KeyId": key.arn}


@key_operation(
    "ListKeyRotations",
    defaults={"IncludeKeyMaterial": "ROTATIONS_ONLY"},
    page_key=lambda rotation: rotation["RotationDate"].isoformat(timespec="microseconds"),
)
def list_key_rotations(call: Call, key: Key, request: Shape) -> Shape:
    rotations = [
        {
            "KeyId": key.arn,
            "KeyMaterialId": material_id(material),
            "KeyMaterialState": "CURRENT" if material is key.materials[-1] else "NON_CURRENT",
            "RotationDate": material.created,
            "RotationType": material.rotation,
        }
        for material in key.materials[1:]
    ]
    return {"Rotations": rotations}
