"""Whether each object is as its application wants it.

An object is in sync if applying it would change nothing. The API server says so, in a dry run, and
so defaults, units and webhooks need no second implementation here.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from marram.gitops.applications import Application
from marram.gitops.data import annotation
from marram.gitops.hooks import has_option, is_hook, wave
from marram.gitops.sync.cluster import Cluster, several, words_of
from marram.gitops.sync.differences import with_ignored_fields
from marram.gitops.sync.health import MISSING, Health, health_of, worst
from marram.gitops.sync.placing import without_bookkeeping
from marram.gitops.sync.tracking import Ref, owner_of
from marram.gitops.sync.watches import Watches
from marram.kube.objects import KubeError, Object

COMPARE_OPTIONS = "argocd.argoproj.io/compare-options"
TRIES = 3


@dataclass(frozen=True)
class Resource:
    ref: Ref
    desired: Object | None
    live: Object | None
    status: str
    """Synced, OutOfSync or Unknown. A hook has none."""
    problem: str = ""

    @property
    def is_extra(self) -> bool:
        return self.desired is None and bool(self.status)

    def is_prunable(self, app: Application) -> bool:
        return self.is_extra and not is_spared(
            "Prune", app.sync_policy.sync_options, self.live or {}
        )

    @property
    def counts(self) -> bool:
        """Towards the application's sync status."""
        excused = self.live and "IgnoreExtraneous" in annotation(self.live, COMPARE_OPTIONS)
        return not (self.is_extra and excused)

    @cached_property
    def health(self) -> Health | None:
        if not self.status:
            return None
        return health_of(self.live) if self.live else MISSING

    def as_status(self) -> Object:
        fields = {
            "status": self.status,
            "health": self.health and {k: v for k, v in self.health._asdict().items() if v},
            "hook": not self.status,
            "requiresPruning": self.is_extra,
            "syncWave": wave(self.desired or self.live or {}),
        }
        return {key: value for key, value in (self.ref.as_status() | fields).items() if value}


def is_spared(action: str, options: Collection[str], live: Object) -> bool:
    """Whether the application's options, or the object's own, forbid `Prune` or `Delete`."""
    forms = (f"{action}=false", f"{action}=confirm")
    return any(each in options or has_option(live, each) for each in forms)


def shared_with_others(app: Application, resources: list[Resource]) -> Iterator[str]:
    for each in resources:
        if each.live and (owner := owner_of(each.live)) not in (None, app.name):
            yield f"{each.ref} is also part of the application {owner}."


def sync_status(resources: list[Resource]) -> str:
    found = {each.status for each in resources if each.counts}
    return next((each for each in ("OutOfSync", "Unknown") if each in found), "Synced")


def health_status(resources: list[Resource]) -> str:
    return worst(each.health for each in resources)


class Comparer:
    """One application's. It asks the API server again only when either side has changed."""

    def __init__(self, cluster: Cluster, watches: Watches) -> None:
        self._cluster = cluster
        self._watches = watches
        self._verdicts: dict[Ref, tuple[object, str]] = {}

    async def compare(
        self, app: Application, objects: list[Object], known: Iterable[Ref], *, sure: bool
    ) -> list[Resource]:
        """`known` may be its own. With `sure`, no difference is believed on a watch's word."""
        desired = {Ref.of(each): each for each in objects if not is_hook(each)}
        hooks = {Ref.of(each) for each in objects if is_hook(each)}
        refs = {*desired, *hooks, *known, *self._watches.owned_by(app.name)}
        self._watches.follow(app.name, refs)
        self._verdicts = {ref: each for ref, each in self._verdicts.items() if ref in desired}

        async def look_at(ref: Ref) -> Resource | None:
            try:
                found = await self._judge(app, ref, desired.get(ref), await recent(ref))
                if sure and found and found.status == "OutOfSync":
                    found = await self._judge(app, ref, desired.get(ref), await current(ref))
            except KubeError as error:
                if error.status is None:
                    raise
                return Resource(ref, desired.get(ref, {}), None, "Unknown", words_of(error))
            return found

        recent, current = self._watches.recent, self._cluster.find
        return [each for each in await several(map(look_at, sorted(refs))) if each]

    async def _judge(
        self, app: Application, ref: Ref, desired: Object | None, live: Object | None
    ) -> Resource | None:
        if desired is None:
            if live is None or owner_of(live) != app.name:
                return None
            return Resource(ref, None, live, "" if is_hook(live) else "OutOfSync")
        for _ in range(TRIES):
            if live is None:
                return Resource(ref, desired, None, "OutOfSync")
            sides = desired, without_bookkeeping(live), app.ignore_differences
            seen, status = self._verdicts.get(ref, (None, None))
            try:
                status = status if seen == sides else await self._rehearse(app, desired, live)
            except KubeError as error:
                return Resource(ref, desired, live, "Unknown", words_of(error))
            if status:
                self._verdicts[ref] = sides, status
                return Resource(ref, desired, live, status)
            live = await self._cluster.find(ref)
        return Resource(ref, desired, live, "Unknown", "It changes faster than it can be compared.")

    async def _rehearse(self, app: Application, desired: Object, live: Object) -> str | None:
        """None if `live` was out of date, and so proves nothing."""
        wanted = without_bookkeeping(await with_ignored_fields(app, desired, live))
        try:
            result = await self._cluster.put(wanted, dry_run=True)
        except KubeError as error:
            # What the cluster would refuse, it does not have. The sync will say why.
            if error.status in (400, 404, 413, 422) or "typed patch object" in str(error):
                return "OutOfSync"
            raise
        if without_bookkeeping(result) == without_bookkeeping(live):
            return "Synced"
        versions = {each["metadata"].get("resourceVersion") for each in (result, live)}
        return "OutOfSync" if len(versions) == 1 else None
