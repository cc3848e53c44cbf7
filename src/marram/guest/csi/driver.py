"""What the controller and the node plugin agree on."""

from dataclasses import dataclass
from pathlib import Path

from marram.kube.objects import Object

DRIVER = "ebs.csi.aws.com"
ZONE_LABEL = "topology.kubernetes.io/zone"
DRIVER_ZONE_LABEL = f"topology.{DRIVER}/zone"
READY_FILE = Path("/tmp/ready")
"""A pod makes this once it serves, and its start-up probe looks for it. It outlasts a crash."""


class Failure(Exception):
    """Why a volume cannot be served, in a sentence for an event."""


@dataclass(frozen=True)
class Instance:
    id: str
    zone: str


def instance_of(node: Object) -> Instance:
    match node["spec"].get("providerID", "").split("/"):
        case ["aws:", "", "", zone, id]:
            return Instance(id, zone)
    raise Failure(f"The node {node['metadata']['name']} has no EC2 instance as its providerID.")


def volume_id_in(spec: Object) -> str | None:
    """The EBS volume in a PersistentVolume's spec. None if it is another driver's."""
    if in_tree := spec.get("awsElasticBlockStore"):
        return str(in_tree["volumeID"].rpartition("/")[2])
    csi = spec.get("csi", {})
    return str(csi["volumeHandle"]) if csi.get("driver") == DRIVER else None


def claim_of(volume: Object) -> Object | None:
    """Enough of a PersistentVolume's claim to address an event to it."""
    reference = volume["spec"].get("claimRef", {})
    if "uid" not in reference:
        return None
    metadata = {name: reference[name] for name in ("name", "namespace", "uid")}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata}
