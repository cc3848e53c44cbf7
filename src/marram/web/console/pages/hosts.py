"""Hosts, and how much of each is taken."""

from marram.api.operation import Shape
from marram.web.console.paging import sliced
from marram.web.console.reasons import Reason, Waits, gravest_first
from marram.web.console.routes import page
from marram.web.console.visits import View, Visit

_ABSENCES = {
    "silent": Reason("warn", "Its service does not answer. What it holds may well still run."),
    "lost": Reason("bad", "It has been silent for too long, and its work goes to other hosts."),
}


@page("/hosts")
def hosts(visit: Visit) -> View:
    found, waits = visit.admin("ListHosts"), Waits(visit)
    rows = gravest_first(_explained(host, waits) for host in found)
    in_service = [host for host in found if host["state"] == "ready" and not host["draining"]]
    return View("hosts.html", listing=sliced(visit, rows), count=len(rows), in_service=in_service)


def _explained(host: Shape, waits: Waits) -> Shape:
    return host | {"name": host["name"] or host["id"], "reason": _reason(host, waits)}


def _reason(host: Shape, waits: Waits) -> Reason | None:
    if absence := _ABSENCES.get(host["state"]):
        return absence
    if wait := waits.of(host["id"]):
        return Reason("warn", wait)
    if host["draining"]:
        rest = "What can be moved goes to other hosts." if host["holds"] else "It holds nothing."
        return Reason("warn", f"It is draining, so nothing more is placed on it. {rest}")
    return None
