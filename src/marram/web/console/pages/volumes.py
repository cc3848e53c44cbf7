"""Volumes, with their attachments and snapshots."""

from dataclasses import replace
from typing import Any, get_args

from marram.api.operation import Shape
from marram.cloud.ec2.volumes import State
from marram.web.console.ec2_lists import Ec2List, Filters, searched, tag_of, where
from marram.web.console.paging import PAGE_SIZE, Listing, sliced
from marram.web.console.reasons import Reason, Waits, gravest_first, known
from marram.web.console.refusals import attempt
from marram.web.console.routes import page
from marram.web.console.visits import View, Visit

_VOLUMES = Ec2List("DescribeVolumes", "Volumes", "VolumeId")
_SEARCHES = {"vol-": "volume-id", "i-": "attachment.instance-id", "snap-": "snapshot-id"}

_CHANGES = {"creating": "Its host is making it.", "deleting": "Its host is removing its data."}
_ATTACHMENT_CHANGES = {
    "attaching": "It is being attached.",
    "detaching": "It is being detached.",
    "busy": "It cannot be detached while its instance uses it.",
}


@page("/volumes")
def volumes(visit: Visit) -> View:
    faults, waits = _faults(visit), Waits(visit)
    urgent: list[Filters] = [
        {"volume-id": list(faults)[:PAGE_SIZE]},
        {"status": list(_CHANGES)},
        {"attachment.status": list(_ATTACHMENT_CHANGES)},
    ]
    listing = _VOLUMES.page(visit, searched(visit, _SEARCHES, "status"), urgent)
    rows = gravest_first(_explained(each, faults, waits) for each in listing.rows)
    return View("volumes/list.html", listing=replace(listing, rows=rows), states=get_args(State))


@page("/volumes/{id}")
def volume(visit: Visit, id: str) -> View:
    (found,) = visit.call("ec2", "DescribeVolumes", VolumeIds=[id])["Volumes"]
    waits = Waits(visit)
    return View(
        "volumes/one.html",
        volume=_explained(found, _faults(visit, VolumeIds=[id]), waits),
        snapshots=attempt(lambda: _snapshots(visit, id, waits)),
    )


def _faults(visit: Visit, **among: Any) -> dict[str, Reason]:
    """From the volumes' status checks, and from the changes that are not yet in effect."""
    unsound = where({"volume-status.status": ["impaired", "insufficient-data"]})
    checks = known(lambda: visit.call("ec2", "DescribeVolumeStatus", Filters=unsound, **among))
    unfinished = where({"modification-state": ["failed", "modifying"]})
    if among:
        unfinished += where({"volume-id": among["VolumeIds"]})
    changes = known(lambda: visit.call("ec2", "DescribeVolumesModifications", Filters=unfinished))
    faults = {each["VolumeId"]: _change(each) for each in changes.get("VolumesModifications", ())}
    for check in checks.get("VolumeStatuses", ()):
        if text := " ".join(event["Description"] for event in check["Events"]):
            impaired = check["VolumeStatus"]["Status"] == "impaired"
            faults[check["VolumeId"]] = Reason("bad" if impaired else "warn", text)
    return faults


def _change(change: Shape) -> Reason:
    wanted = f"{change['TargetSize']} GiB of {change['TargetVolumeType']}"
    if change["ModificationState"] == "failed":
        return Reason("bad", f"The change to {wanted} failed. {change.get('StatusMessage', '')}")
    return Reason("busy", f"It is being changed to {wanted}.")


def _explained(volume: Shape, faults: dict[str, Reason], waits: Waits) -> Shape:
    id = volume["VolumeId"]
    attachment: Shape = next(iter(volume["Attachments"]), {})
    change = _CHANGES.get(volume["State"]) or _ATTACHMENT_CHANGES.get(attachment.get("State", ""))
    claim = [
        tag_of(volume, f"kubernetes.io/created-for/pvc/{key}") for key in ("namespace", "name")
    ]
    return volume | {
        "name": tag_of(volume),
        "claim": "/".join(filter(None, claim)),
        "attachment": attachment,
        "reason": faults.get(id) or (waits.reason(id, change) if change else None),
    }


def _snapshots(visit: Visit, id: str, waits: Waits) -> Listing:
    found = visit.call("ec2", "DescribeSnapshots", Filters=where({"volume-id": [id]}))["Snapshots"]
    newest_first = sorted(found, key=lambda each: each["StartTime"], reverse=True)
    rows = (each | {"reason": _snapshot_reason(each, waits)} for each in newest_first)
    return sliced(visit, gravest_first(rows))


def _snapshot_reason(snapshot: Shape, waits: Waits) -> Reason | None:
    if problem := snapshot.get("StateMessage"):
        return Reason("bad", problem)
    if snapshot["State"] == "pending":
        return waits.reason(snapshot["SnapshotId"], "The volume is being copied.")
    return None
