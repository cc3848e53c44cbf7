"""`marram cluster stop`, `start`, `snapshot` and `restore`.

The service does the work, so a command that is interrupted only stops watching it.
"""

import time
from collections.abc import Callable
from typing import Annotated, Any

from cyclopts import App, Parameter

from marram.cli.admin import call_admin, region_of
from marram.cli.terminal import (
    QUIET_SECONDS,
    Item,
    Progress,
    confirm,
    mebibytes,
    print_listing,
    to_the_second,
)
from marram.daemon.errors import UserError
from marram.daemon.settings import load_settings

POLL_SECONDS = 0.1
RESTORE_STEPS = {
    "preparing": "Checking and unpacking the snapshot",
    "stopping": "Stopping the cluster",
    "replacing": "Putting the snapshot in place",
    "mending": "Starting the control plane",
    "starting": "Starting the nodes",
}

snapshot = App(name="snapshot", help="Take, list and delete snapshots of a cluster.")


def ask(action: str, name: str, **arguments: Any) -> Any:
    home = load_settings().home
    return call_admin(home, action, cluster=name, region=region_of(home, name), **arguments)


def stop(name: str, /) -> None:
    """Stop a cluster's control plane, nodes and load balancers. It keeps addresses and data.

    Parameters
    ----------
    name
        The name of the cluster.
    """
    ask("StopCluster", name)
    with Progress() as progress:
        progress.step("Stopping the control plane, the nodes and the load balancers")
        phase = _wait_while("stopping", lambda: ask("DescribeClusterStop", name), progress)["phase"]
    if phase != "stopped":
        raise UserError(f"Cluster {name} was started again meanwhile.")
    print(f"Cluster {name} is stopped. `marram cluster start {name}` brings it back.")


def start(name: str, /) -> None:
    """Start a stopped cluster, and wait until its nodes are Ready.

    Parameters
    ----------
    name
        The name of the cluster.
    """
    with Progress() as progress:
        _wait_while("stopping", lambda: ask("DescribeClusterStop", name), progress)
        ask("StartCluster", name)
        progress.step("Starting the control plane, the nodes and the load balancers")
        seen = _wait_while("starting", lambda: ask("DescribeClusterStop", name), progress)
        if seen["phase"] != "running":
            raise UserError(f"Cluster {name} was stopped again meanwhile.")
        if seen["problem"]:
            raise UserError(f"Cluster {name} has not come back whole. {seen['problem']}")
    print(f"Cluster {name} is running.")


@snapshot.default
@snapshot.command
def take(
    name: str, /, *, volumes: Annotated[bool, Parameter(negative="--no-volumes")] = True
) -> None:
    """Take a snapshot of a cluster's objects and volumes, verify it, and print its id.

    Parameters
    ----------
    name
        The name of the cluster.
    volumes
        Copy the volumes that its PersistentVolumes name.
    """
    id = ask("CreateClusterSnapshot", name, volumes=volumes)
    with Progress() as progress:
        progress.step(f"Taking and verifying {id}")
        while (found := _snapshot(name, id))["state"] == "pending":
            time.sleep(POLL_SECONDS)
        if found["problem"]:
            raise UserError(f"The snapshot {id} failed. {found['problem']}")
    print(id)


@snapshot.command(name="list")
def list_snapshots(name: str, /, *, json: bool = False) -> None:
    """List a cluster's snapshots, oldest first.

    Parameters
    ----------
    name
        The name of the cluster.
    json
        Print them as JSON.
    """
    found = ask("ListClusterSnapshots", name)
    columns = "id created state reason version volumes mib problem"
    print_listing(found, columns, json=json, cells=_cells)


@snapshot.command
def delete(name: str, id: str, /, *, yes: bool = False) -> None:
    """Delete a snapshot, with its copies of volumes.

    Parameters
    ----------
    name
        The name of the cluster.
    id
        The id of the snapshot.
    yes
        Do not ask first.
    """
    found = _snapshot(name, id)
    if not yes:
        taken = to_the_second(found["created"])
        confirm(f"Delete the snapshot {id} of cluster {name}, from {taken}?")
    ask("DeleteClusterSnapshot", name, snapshot=id)
    print(f"The snapshot {id} is deleted.")


def restore(
    name: str,
    id: str | None = None,
    /,
    *,
    snapshot: Annotated[bool, Parameter(negative="--no-snapshot")] = True,
    yes: bool = False,
) -> None:
    """Take a cluster's objects and volumes back to a snapshot. This restarts all of its pods.

    Parameters
    ----------
    name
        The name of the cluster.
    id
        The id of the snapshot. The default is the latest that was not taken by a restore.
    snapshot
        First take a snapshot of the cluster as it is, so that the restore can be undone.
    yes
        Do not ask first.
    """
    found = _latest(name) if id is None else _snapshot(name, id)
    if not yes:
        what = "objects" if found["volumes"] is None else "objects and volumes"
        taken = to_the_second(found["created"])
        question = f"Take the {what} of cluster {name} back to {found['id']}, of {taken}"
        confirm(f"{question}{'' if snapshot else ', and lose what it holds now'}?")
    ask("RestoreCluster", name, snapshot=found["id"], snapshot_first=snapshot)
    with Progress() as progress:
        seen = ask("DescribeClusterRestore", name)
        while (phase := seen["phase"]) in RESTORE_STEPS:
            progress.step(RESTORE_STEPS[phase])
            seen = _wait_while(phase, lambda: ask("DescribeClusterRestore", name), progress)
        for note in seen["notes"]:
            progress.note(note)
        if seen["problem"]:
            raise UserError(seen["problem"])
    print(f"Cluster {name} is restored to {found['id']}.")
    if undo := seen["undo_snapshot_id"]:
        print(f"To undo that: marram cluster restore {name} {undo}")


def _wait_while(phase: str, look: Callable[[], Any], progress: Progress) -> Any:
    cause, since = "", 0.0
    while (seen := look())["phase"] == phase:
        if seen["waiting_for"] != cause:
            cause, since = seen["waiting_for"], time.monotonic()
        elif cause and since and time.monotonic() > since + QUIET_SECONDS:
            progress.note(f"It waits for {cause.removesuffix('.')}.")
            since = 0.0
        time.sleep(POLL_SECONDS)
    return seen


def _snapshot(name: str, id: str) -> Any:
    for each in ask("ListClusterSnapshots", name):
        if each["id"] == id:
            return each
    raise UserError(
        f"Cluster {name} has no snapshot {id!r}. `marram cluster snapshot list {name}` lists them."
    )


def _latest(name: str) -> Any:
    for each in reversed(ask("ListClusterSnapshots", name)):
        if each["state"] == "completed" and each["reason"] != "restore":
            return each
    raise UserError(f"Cluster {name} has no snapshot to restore.")


def _cells(snapshot: Item) -> Item:
    return {
        "created": to_the_second(snapshot["created"]),
        "volumes": None if snapshot["volumes"] is None else len(snapshot["volumes"]),
        "mib": mebibytes(snapshot["stored_bytes"]),
    }
