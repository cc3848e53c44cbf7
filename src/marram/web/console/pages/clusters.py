"""The list of clusters, and what EKS's API says of one."""

from functools import partial
from typing import Any

from marram.api.operation import Shape
from marram.web.console.cluster_summary import Summary, cluster_page, parts_of, present, summary_of
from marram.web.console.paging import PAGE_SIZE, Listing, fetched, sliced
from marram.web.console.reasons import Reason, gravest_first
from marram.web.console.refusals import Refusal, attempt
from marram.web.console.routes import page
from marram.web.console.timeline import timeline_of
from marram.web.console.visits import View, Visit

MAX_UPDATES = 10
"""Of the cluster itself, and of each of its node groups and add-ons."""


@page("/clusters")
def clusters(visit: Visit) -> View:
    def row(name: str) -> Shape:
        summary = attempt(lambda: summary_of(visit, name))
        if not isinstance(summary, Refusal):
            return {"name": name, "summary": summary, "reason": next(iter(summary.reasons), None)}
        if not summary.denied:
            raise summary
        return {"name": name, "reason": Reason("warn", summary.message)}

    listing = _listed(visit, "ListClusters", "clusters")
    return View(
        "clusters/list.html",
        listing=listing,
        rows=gravest_first(present(row, listing.rows)),
        jobs=visit.jobs.of(visit.caller.arn, visit.region).values(),
    )


@cluster_page("")
def overview(visit: Visit, summary: Summary) -> dict[str, Any]:
    return {
        "timeline": timeline_of(summary.progress.get("creation", ())),
        "addons": _addons(visit, summary),
    }


@cluster_page("groups")
def groups(visit: Visit, summary: Summary) -> dict[str, Any]:
    return {"groups": gravest_first(summary.known_groups)}


@cluster_page("addons")
def addons(visit: Visit, summary: Summary) -> dict[str, Any]:
    return {"addons": _addons(visit, summary)}


@cluster_page("access")
def access(visit: Visit, summary: Summary) -> dict[str, Any]:
    ask = partial(visit.call, "eks", clusterName=summary.name)

    def entry(arn: str) -> Shape:
        described: Shape = ask("DescribeAccessEntry", principalArn=arn)["accessEntry"]
        return described | ask("ListAssociatedAccessPolicies", principalArn=arn)

    def entries() -> tuple[Listing, list[Shape]]:
        listing = _listed(visit, "ListAccessEntries", "accessEntries", clusterName=summary.name)
        return listing, list(present(entry, listing.rows))

    def association(id: str) -> Shape:
        described = ask("DescribePodIdentityAssociation", associationId=id)
        return dict(described["association"])

    def associations() -> tuple[Listing, list[Shape]]:
        listing = sliced(visit, ask("ListPodIdentityAssociations")["associations"], "pods")
        return listing, list(present(association, (each["associationId"] for each in listing.rows)))

    has_entries = summary.cluster["accessConfig"]["authenticationMode"] != "CONFIG_MAP"
    return {
        "entries": attempt(entries) if has_entries else None,
        "associations": attempt(associations),
    }


@cluster_page("updates")
def updates(visit: Visit, summary: Summary) -> dict[str, Any]:
    def of(subject: str, **named: str) -> list[Shape]:
        ask = partial(visit.call, "eks", name=summary.name, **named)
        ids = ask("ListUpdates")["updateIds"][-MAX_UPDATES:]
        found = present(lambda id: ask("DescribeUpdate", updateId=id)["update"], ids)
        return [update | {"subject": subject} for update in found]

    def every() -> list[Shape]:
        found = of("Control plane")
        for name in (group["nodegroupName"] for group in summary.known_groups):
            found += of(f"Node group {name}", nodegroupName=name)
        for name in visit.call("eks", "ListAddons", clusterName=summary.name)["addons"]:
            found += of(f"Add-on {name}", addonName=name)
        return sorted(found, key=lambda update: update["createdAt"], reverse=True)

    return {"updates": attempt(every)}


def _addons(visit: Visit, summary: Summary) -> list[Shape] | Refusal:
    return attempt(lambda: gravest_first(parts_of(visit, summary.name, "Addon")))


def _listed(visit: Visit, operation: str, key: str, **members: str) -> Listing:
    def fetch(token: str) -> tuple[list[Any], str | None]:
        turn = {"nextToken": token} if token else {}
        answer = visit.call("eks", operation, maxResults=PAGE_SIZE, **members, **turn)
        return answer[key], answer.get("nextToken")

    return fetched(visit, fetch)
