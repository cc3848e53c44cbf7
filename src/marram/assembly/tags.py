"""The tags by which a cluster's parts are found again."""

from collections.abc import Mapping
from typing import Any

from marram.assembly import TAG

FROM_FILE = "alpha.eksctl.io/cluster-name"
"""The tag of a cluster that an eksctl file describes."""


def as_pairs(tags: Mapping[str, str]) -> list[Any]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def tagged(kind: str, cluster: str, more: Mapping[str, str]) -> list[Any]:
    """EC2's TagSpecifications for a part."""
    return [{"ResourceType": kind, "Tags": as_pairs({"Name": cluster, **more, TAG: cluster})}]


def where(name: str, *values: str) -> Any:
    return {"Name": name, "Values": list(values)}


def made_for(cluster: str) -> list[Any]:
    return [where(f"tag:{TAG}", cluster)]
