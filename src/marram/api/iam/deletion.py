"""IAM deletes nothing that still has something attached, and says what."""

from collections.abc import Mapping

from marram.api.operation import Call, Shape
from marram.cloud.iam.records import Entity, Identity
from marram.wire.errors import AwsError


def policies_held_by(identity: Identity) -> dict[str, list[str]]:
    return {
        "detach its policies": list(identity.policy_arns),
        "delete its inline policies": list(identity.inline_policies),
    }


def delete_unless(call: Call, entity: Entity, obstacles: Mapping[str, list[str]]) -> Shape:
    """`obstacles` has what must be done first, and to what."""
    if steps := [f"{step} ({', '.join(names)})" for step, names in obstacles.items() if names]:
        raise AwsError(
            "DeleteConflict",
            f"Cannot delete the {entity.noun()} {entity.name}: first {' and '.join(steps)}.",
        )
    call.tx.delete(entity)
    return {}
