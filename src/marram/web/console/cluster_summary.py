"""What every page of a cluster says first: its state, and why it waits or has failed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from marram.api.operation import Shape
from marram.web.console.jobs import Job
from marram.web.console.reasons import Reason, Tone
from marram.web.console.refusals import Refusal, attempt
from marram.web.console.routes import page
from marram.web.console.visits import View, Visit

PROGRESS = "DescribeClusterProgress"
KINDS = {"nodegroup": "Node group", "addon": "Add-on", "member": "Control plane"}
"""Those that are not called by their own name."""
_DOINGS = {"CREATING": "starting", "UPDATING": "being updated", "DELETING": "being removed"}

Read = TypeVar("Read", bound=Callable[[Visit, "Summary"], dict[str, Any]])


@dataclass(frozen=True)
class Summary:
    cluster: Shape
    groups: list[Shape] | Refusal
    progress: Shape
    """Empty for a visitor who may not ask for it."""

    @property
    def name(self) -> str:
        return str(self.cluster["name"])

    @property
    def state(self) -> str:
        """EKS has no status for a cluster that is stopped."""
        status, phase = self.cluster["status"], self.progress.get("stop", {}).get("phase")
        return str(status if status != "ACTIVE" or phase in (None, "running") else phase.upper())

    @property
    def known_groups(self) -> list[Shape]:
        return [] if isinstance(self.groups, Refusal) else self.groups

    @property
    def reasons(self) -> list[Reason]:
        """Failures, and then waits."""
        if self.state == "STOPPED":
            return []
        if self.state in ("STOPPING", "STARTING"):
            return [Reason("busy", text) for text in _issues(self.cluster)[:1]]
        found = [Reason("bad", text) for text in _issues(self.cluster)]
        if problem := self.progress.get("stop", {}).get("problem"):
            found.append(Reason("warn", f"It has not come back whole. {problem}"))
        for group in self.known_groups:
            if reason := group["reason"]:
                label = f"Node group {group['nodegroupName']}"
                found.append(Reason(reason.tone, f"{label}: {reason.text}"))
        said = [text for each in (self.cluster, *self.known_groups) for text in _issues(each)]
        for wait in self.progress.get("waits", ()):
            # A wait often quotes the failure that it is for.
            if not any(text in wait["text"] for text in said):
                found.append(_wait(wait))
                said += [wait["text"]] if wait["failing"] else []
        found = found or [Reason("busy", text) for text in self._meanings()]
        return sorted(dict.fromkeys(found), key=lambda reason: reason.tone == "busy")

    def _meanings(self) -> Iterator[str]:
        """For a wait of which nothing more is known."""
        if doing := _DOINGS.get(self.state):
            yield f"The control plane is {doing}."
        for group in self.known_groups:
            if doing := _DOINGS.get(group["status"]):
                yield f"Node group {group['nodegroupName']} is {doing}."


def summary_of(visit: Visit, name: str) -> Summary:
    cluster = visit.call("eks", "DescribeCluster", name=name)["cluster"]
    groups = attempt(lambda: parts_of(visit, name, "Nodegroup"))
    progress = (
        visit.admin(PROGRESS, cluster=name, region=visit.region) if visit.may(PROGRESS) else {}
    )
    return Summary(cluster, groups, progress)


def parts_of(visit: Visit, cluster: str, kind: str) -> list[Shape]:
    """Each Nodegroup or Addon, with its `reason`."""
    word = kind.lower()

    def describe(name: str) -> Shape:
        named = {"clusterName": cluster, f"{word}Name": name}
        part: Shape = visit.call("eks", f"Describe{kind}", **named)[word]
        tone: Tone = "warn" if part["status"] in ("ACTIVE", *_DOINGS) else "bad"
        issues = " ".join(_issues(part))
        return part | {"reason": Reason(tone, issues) if issues else None}

    return list(
        present(describe, visit.call("eks", f"List{kind}s", clusterName=cluster)[f"{word}s"])
    )


def present(describe: Callable[[str], Shape], names: Iterable[str]) -> Iterator[Shape]:
    """Leaves out what has been deleted since it was listed."""
    for name in names:
        try:
            yield describe(name)
        except Refusal as refusal:
            if refusal.status != 404:
                raise


def job_of(visit: Visit, cluster: str) -> Job | None:
    return visit.jobs.of(visit.caller.arn, visit.region).get(cluster)


def cluster_page(path: str) -> Callable[[Read], Read]:
    """The page `clusters/NAME/PATH`, of the template with that name and the function's values."""

    def register(read: Read) -> Read:
        @page(f"/clusters/{{name}}/{path}".removesuffix("/"))
        def show(visit: Visit, name: str) -> View:
            shared = {"name": name, "job": job_of(visit, name), "tab": path}
            summary = attempt(lambda: summary_of(visit, name))
            if not isinstance(summary, Refusal):
                values = {"summary": summary, "cluster": summary.cluster, **read(visit, summary)}
                return View(f"clusters/{path or 'overview'}.html", **shared, **values)
            if shared["job"]:
                return View("clusters/absent.html", **shared)
            raise summary

        return read

    return register


def _issues(described: Shape) -> list[str]:
    return [issue["message"] for issue in described.get("health", {}).get("issues", ())]


def _wait(wait: Shape) -> Reason:
    about = wait["resource"]
    kind = KINDS.get(about["kind"]) or about["kind"].replace("-", " ").capitalize()
    subject = f"{kind} {about['name'] or about['id']}{'' if wait['reconciler'] else ':'}"
    text = f"{subject} {wait['text'].removesuffix('.')}."
    return Reason("bad" if wait["failing"] else "busy", text)
