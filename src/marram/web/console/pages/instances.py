"""Instances, and what each has written to its console."""

import re
from dataclasses import replace
from typing import Any

from marram.api.ec2.instance_shapes import STATE_CODES
from marram.api.operation import Shape
from marram.web.console.ec2_lists import Ec2List, Filters, searched, tag_of, where
from marram.web.console.paging import PAGE_SIZE, Listing
from marram.web.console.reasons import Reason, Waits, gravest_first, known
from marram.web.console.refusals import attempt
from marram.web.console.routes import page
from marram.web.console.visits import Download, View, Visit

INSTANCES = Ec2List("DescribeInstances", "Reservations", "InstanceId")
_SEARCHES = {"i-": "instance-id", "subnet-": "subnet-id", "vpc-": "vpc-id"}

_CHANGES = {
    "pending": "Its host is starting its machine.",
    "stopping": "Its host is stopping its machine.",
    "shutting-down": "Its host is removing its machine.",
}
_FAILED_CHECKS = {
    "impaired": Reason("bad", "Its status check fails, since its host is lost."),
    "insufficient-data": Reason("warn", "Its host does not answer. It may well still run."),
}
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]")


@page("/instances")
def instances(visit: Visit) -> View:
    listing = instances_page(visit, searched(visit, _SEARCHES, "instance-state-name"))
    return View("instances/list.html", listing=listing, states=STATE_CODES)


@page("/instances/{id}")
def instance(visit: Visit, id: str) -> View:
    launches = visit.call("ec2", "DescribeInstances", InstanceIds=[id])["Reservations"]
    checks = failed_checks(visit, InstanceIds=[id])
    return View(
        "instances/one.html",
        instance=explained(launches[0]["Instances"][0], checks, Waits(visit)),
        output=attempt(lambda: _TERMINAL_CODES.sub("", _output(visit, id))),
    )


@page("/instances/{id}/output")
def output(visit: Visit, id: str) -> Download:
    return Download(f"{id}.log", _output(visit, id), "text/plain")


def instances_page(visit: Visit, filters: Filters) -> Listing:
    checks, waits = failed_checks(visit), Waits(visit)
    listing = INSTANCES.page(visit, filters, urgent_filters(checks))
    living_first = sorted(listing.rows, key=lambda row: row["State"]["Name"] == "terminated")
    return replace(listing, rows=gravest_first(explained(i, checks, waits) for i in living_first))


def failed_checks(visit: Visit, **among: Any) -> dict[str, str]:
    """By the instance's id, and none for a visitor who may not know."""
    failing = where({"instance-status.status": list(_FAILED_CHECKS)})
    request = {"Filters": failing, "IncludeAllInstances": True, **among}
    statuses = known(lambda: visit.call("ec2", "DescribeInstanceStatus", **request))
    found = statuses.get("InstanceStatuses", ())
    return {each["InstanceId"]: each["InstanceStatus"]["Status"] for each in found}


def urgent_filters(checks: dict[str, str]) -> list[Filters]:
    return [{"instance-id": list(checks)[:PAGE_SIZE]}, {"instance-state-name": list(_CHANGES)}]


def explained(instance: Shape, checks: dict[str, str], waits: Waits) -> Shape:
    return instance | {
        "name": tag_of(instance),
        "cluster": tag_of(instance, "eks:cluster-name"),
        "group": tag_of(instance, "eks:nodegroup-name"),
        "reason": _reason(instance, checks.get(instance["InstanceId"], ""), waits),
    }


def _reason(instance: Shape, check: str, waits: Waits) -> Reason | None:
    state, cause = instance["State"]["Name"], instance.get("StateReason", {})
    if cause.get("Code", "").startswith("Server."):
        return Reason("bad", cause["Message"].removeprefix(f"{cause['Code']}: "))
    if check in _FAILED_CHECKS:
        return _FAILED_CHECKS[check]
    return waits.reason(instance["InstanceId"], _CHANGES[state]) if state in _CHANGES else None


def _output(visit: Visit, id: str) -> str:
    return str(visit.call("ec2", "GetConsoleOutput", InstanceId=id).get("Output", ""))
