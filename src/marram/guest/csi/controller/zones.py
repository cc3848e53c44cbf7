"""The zone of a claim that is bound before any pod has a node."""

import zlib

from marram.guest.csi.driver import DRIVER_ZONE_LABEL, ZONE_LABEL, Failure
from marram.kube.objects import Object

ZONE_LABELS = (ZONE_LABEL, DRIVER_ZONE_LABEL, "failure-domain.beta.kubernetes.io/zone")


def choose_zone(name: str, allowed: list[Object], nodes: list[Object]) -> str:
    """An allowed zone, with a node if any has one. Names spread, and each always gets the same."""
    terms = [term["matchLabelExpressions"] for term in allowed]
    labelled = [node["metadata"].get("labels", {}) for node in nodes]
    zones = {
        labels[ZONE_LABEL]
        for labels in labelled
        if ZONE_LABEL in labels and (not terms or any(_fits(labels, term) for term in terms))
    } or {
        zone
        for term in terms
        for requirement in term
        if requirement["key"] in ZONE_LABELS
        for zone in requirement["values"]
    }
    if not zones:
        raise Failure("No node fits the class, and its allowedTopologies name no zone.")
    return str(sorted(zones)[zlib.crc32(name.encode()) % len(zones)])


def _fits(labels: dict[str, str], term: list[Object]) -> bool:
    return all(
        labels.get(ZONE_LABEL if each["key"] in ZONE_LABELS else each["key"]) in each["values"]
        for each in term
    )
