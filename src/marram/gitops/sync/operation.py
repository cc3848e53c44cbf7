"""A sync's life in `status.operationState`: when one starts, is tried again, and ends."""

import re
import secrets
from dataclasses import dataclass

from marram.gitops.applications import Application
from marram.gitops.sync.comparison import Resource
from marram.gitops.sync.records import Record, digest, seconds_since, timestamp
from marram.kube.objects import Object

INPUTS, RUN = "marram.internal/inputs", "marram.internal/run"
NAMESPACE_METADATA = "managedNamespaceMetadata"
AUTOMATED_RETRIES = 5
HISTORY = 10
LONGEST_HEAL_SECONDS = 300
QUIET_SECONDS = 5

_DURATION = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|s|m|h|$)")
_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True)
class Target:
    """What a sync brings the cluster to."""

    spec: Object
    revisions: list[str]

    @property
    def sources(self) -> Object:
        key = "sources" if self.spec.get("sources") else "source"
        return {key: self.spec[key]}

    @property
    def revision(self) -> Object:
        if self.spec.get("sources"):
            return {"revisions": self.revisions}
        return {"revision": self.revisions[0]}

    @property
    def namespace_metadata(self) -> Object | None:
        return (self.spec.get("syncPolicy") or {}).get(NAMESPACE_METADATA)

    @property
    def id(self) -> str:
        destination = self.spec["destination"], self.namespace_metadata
        return digest(self.sources, self.revisions, destination)


@dataclass(frozen=True)
class Restraint:
    """Why an application that is out of sync is not synced now."""

    error: str = ""
    seconds: float | None = None


def state_of(record: Record) -> Object:
    return record.status.get("operationState") or {}


def is_running(record: Record) -> bool:
    return state_of(record).get("phase") in ("Running", "Terminating")


def note_of(state: Object, name: str) -> str | None:
    notes = state.get("operation", {}).get("info") or ()
    return next((each["value"] for each in notes if each["name"] == name), None)


def is_namespace_behind(record: Record, target: Target) -> bool:
    result = state_of(record).get("syncResult")
    return bool(result and result.get(NAMESPACE_METADATA) != target.namespace_metadata)


def begin(record: Record, operation: Object, target: Target) -> None:
    """Only Argo CD's own fields are used, since its CRD may replace ours at any time."""
    notes = [each for each in operation.get("info") or () if each["name"] not in (INPUTS, RUN)]
    notes += [{"name": INPUTS, "value": target.id}, {"name": RUN, "value": secrets.token_hex(8)}]
    record.operation = operation | {"info": notes, "sync": operation.get("sync") or {}}
    result: Object = {"revision": "", "resources": []}
    result[NAMESPACE_METADATA] = target.namespace_metadata
    record.status["operationState"] = {
        "operation": record.operation,
        "phase": "Running",
        "startedAt": timestamp(),
        "syncResult": result | target.revision | target.sources,
    }


def automated_operation(app: Application, target: Target, **sync: object) -> Object:
    policy = app.sync_policy.automated
    return {
        "initiatedBy": {"automated": True},
        "retry": target.spec["syncPolicy"].get("retry") or {"limit": AUTOMATED_RETRIES},
        "sync": {"prune": bool(policy and policy.prune)} | target.revision | sync,
    }


def automate(
    record: Record, app: Application, target: Target, resources: list[Resource]
) -> Restraint:
    """Begins the sync that the application's policy calls for, if any."""
    policy, last = app.sync_policy.automated, state_of(record)
    if policy is None or record.status["sync"]["status"] != "OutOfSync":
        return Restraint()
    differing = [each for each in resources if each.status == "OutOfSync"]
    mendable = [
        each for each in differing if each.desired or (policy.prune and each.is_prunable(app))
    ]
    if not mendable and not is_namespace_behind(record, target):
        return Restraint()
    if not policy.allow_empty and not any(each.desired for each in resources):
        return Restraint("The sync would delete every object. Set automated.allowEmpty to let it.")
    if note_of(last, INPUTS) != target.id:
        begin(record, automated_operation(app, target), target)
    elif last["phase"] != "Succeeded":
        return Restraint(f"The sync of this revision failed: {last.get('message')}")
    elif policy.self_heal:
        # Healing that is undone at once is a fight with another controller, so it slows down.
        count = last["operation"]["sync"].get("autoHealAttemptsCount", 0)
        pause = min(2 ** min(count, 16) - 1, LONGEST_HEAL_SECONDS)
        if (left := pause - seconds_since(last["finishedAt"])) > 0:
            return Restraint(seconds=left)
        count = 1 if left < -QUIET_SECONDS else count + 1
        names = [{k: v for k, v in r.ref.as_status().items() if k != "version"} for r in mendable]
        operation = automated_operation(app, target, resources=names, autoHealAttemptsCount=count)
        begin(record, operation, target)
    return Restraint()


def retarget(record: Record, app: Application, target: Target) -> None:
    """A sync that a commit or an edit has overtaken starts again, so a fix never waits for it."""
    state = state_of(record)
    if note_of(state, INPUTS) == target.id:
        return
    operation = state["operation"]
    if (operation.get("initiatedBy") or {}).get("automated") and app.sync_policy.automated:
        operation = automated_operation(app, target)
    begin(record, operation, target)


def seconds_until_retry(record: Record) -> float:
    """Between attempts a running operation has a `finishedAt`. This clears it when that is due."""
    state = state_of(record)
    if not state.get("finishedAt"):
        return 0
    if (left := _pause(state) - seconds_since(state["finishedAt"])) > 0:
        return left
    del state["finishedAt"]
    state["syncResult"]["resources"] = []
    return 0


def fail_attempt(record: Record, message: str) -> None:
    state = state_of(record)
    count, limit = (
        state.get("retryCount", 0),
        (state["operation"].get("retry") or {}).get("limit", 0),
    )
    if 0 <= limit <= count:
        erred = any(each["hookPhase"] == "Error" for each in state["syncResult"]["resources"])
        retried = f" It was retried {count} times." if count else ""
        end(record, "Error" if erred else "Failed", message + retried)
        return
    state |= {"retryCount": count + 1, "finishedAt": timestamp()}
    state["message"] = f"{message} Retry {count + 1} follows after {_pause(state):g} s."


def succeed(record: Record, target: Target) -> None:
    end(record, "Succeeded", "Every task succeeded.")
    state, history = state_of(record), record.status.get("history") or []
    if state["operation"]["sync"].get("resources"):
        return
    entry = {
        "id": history[-1]["id"] + 1 if history else 0,
        "deployStartedAt": state["startedAt"],
        "deployedAt": state["finishedAt"],
        "initiatedBy": state["operation"].get("initiatedBy") or {},
    }
    history = [*history, entry | target.revision | target.sources]
    kept = target.spec.get("revisionHistoryLimit", HISTORY)
    record.status["history"] = history[max(len(history) - kept, 0) :]


def end(record: Record, phase: str, message: str) -> None:
    state_of(record).update(phase=phase, message=message, finishedAt=timestamp())
    record.operation = None


def seconds_in(duration: object) -> float | None:
    """Of `90`, `5s` or `1m30s`. None if it is no duration."""
    text = str(duration)
    parts = _DURATION.findall(text[:100])
    if not parts or "".join(number + unit for number, unit in parts) != text:
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def _pause(state: Object) -> float:
    backoff = (state["operation"].get("retry") or {}).get("backoff") or {}
    first = seconds_in(backoff.get("duration")) or 5
    longest = seconds_in(backoff.get("maxDuration")) or 180
    factor = min(max(backoff.get("factor") or 2, 1), 1000)
    return float(min(first * factor ** min(state["retryCount"] - 1, 32), longest))
