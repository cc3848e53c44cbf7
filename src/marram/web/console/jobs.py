"""Work of many calls, such as making a cluster, which goes on after its form is answered.

A job lives in this process alone. Its steps may be run again, which is how one that was cut short
is finished.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import structlog

from marram.api.operation import Shape
from marram.assembly.clients import Aws, Calls
from marram.assembly.errors import AssemblyError
from marram.web.console.calling import Api
from marram.web.console.refusals import Refusal

MAX_RUNNING = 20
"""For one principal."""
MAX_FAILED = 20
"""The failures that are remembered for one."""

Work = Callable[[Aws, "Job"], object]

log = structlog.get_logger()


@dataclass
class Job:
    principal: str
    region: str
    cluster: str
    verb: str
    """Such as `Creating`."""
    work: Work
    doing: str = "Beginning"
    failure: str | None = None

    def step(self, text: str) -> None:
        self.doing = text

    def note(self, text: str) -> None:
        """The pages show the same, from what the API says."""


class Jobs:
    """Each is shown only to whoever began it."""

    def __init__(self) -> None:
        self._jobs: dict[tuple[str, str, str], Job] = {}
        self._lock = threading.Lock()

    def of(self, principal: str, region: str) -> dict[str, Job]:
        """Those that run or have failed, by their cluster's name."""
        with self._lock:
            return {job.cluster: job for job in self._own(principal) if job.region == region}

    def start(self, job: Job, api: Api) -> None:
        """An earlier one for that cluster makes no further call."""
        with self._lock:
            own = self._own(job.principal)
            if sum(not each.failure for each in own) >= MAX_RUNNING:
                message = f"You have {MAX_RUNNING} clusters under way. Wait for one of them."
                raise Refusal("TooManyRequests", message, 429)
            for old in [each for each in own if each.failure][:-MAX_FAILED]:
                del self._jobs[_key(old)]
            self._jobs[_key(job)] = job
        threading.Thread(target=self._run, args=(job, api), daemon=True).start()

    def forget(self, job: Job) -> None:
        with self._lock:
            if self._jobs.get(_key(job)) is job:
                del self._jobs[_key(job)]

    def _own(self, principal: str) -> list[Job]:
        return [job for job in self._jobs.values() if job.principal == principal]

    def _run(self, job: Job, api: Api) -> None:
        def call(service: str, operation: str, members: dict[str, Any]) -> Shape:
            if self._jobs.get(_key(job)) is not job:
                raise AssemblyError("Another job has taken its place.")
            return api.call(service, operation, members)

        try:
            job.work(Calls(job.region, call), job)
        except Refusal as refusal:
            job.failure = f"{refusal.operation_name}: {refusal.message}"
        except AssemblyError as error:
            job.failure = str(error)
        except Exception:
            log.exception("console job failed", cluster=job.cluster)
            job.failure = "An internal error occurred. Marram's log has the cause."
        else:
            self.forget(job)


def _key(job: Job) -> tuple[str, str, str]:
    return job.principal, job.region, job.cluster
