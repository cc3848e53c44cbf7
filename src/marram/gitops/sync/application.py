"""One pass over an Application: render, compare, report, and take its sync a step further."""

from collections.abc import Iterator

from marram.gitops.applications import Application, read_application
from marram.gitops.errors import RenderError
from marram.gitops.projects import refusal_of, refusals
from marram.gitops.sync import operation, unsupported
from marram.gitops.sync.comparison import (
    Comparer,
    Resource,
    health_status,
    shared_with_others,
    sync_status,
)
from marram.gitops.sync.context import ELSEWHERE, Context
from marram.gitops.sync.definitions import NAMESPACE
from marram.gitops.sync.operation import Restraint, Target
from marram.gitops.sync.placing import place
from marram.gitops.sync.records import Record, timestamp
from marram.gitops.sync.sources import Product
from marram.gitops.sync.syncing import Sync
from marram.gitops.sync.tracking import Ref
from marram.kube.objects import Object, key_of
from marram.reconcile.queue import Outcome

UNKNOWN_RETRY_SECONDS = 10.0


class InvalidSpec(Exception):
    """Nothing is synced until the application or its project changes."""


async def keep_application(context: Context, comparer: Comparer, record: Record) -> Outcome:
    if operation.state_of(record).get("phase") == "Terminating":
        operation.end(record, "Failed", "The operation was terminated.")
    try:
        app, project = _admit(context, record.object)
        key = key_of(record.object)
        product = await context.sources.render(key, app, refresh=record.wants_refresh)
        if product.error:
            return await _unknown(record, "ComparisonError", product.error, product.retry_in)
        return await _keep(context, comparer, record, app, project, product)
    except InvalidSpec as error:
        return await _unknown(record, "InvalidSpecError", str(error))
    except RenderError as error:
        return await _unknown(record, "ComparisonError", str(error))


def known_refs(record: Record) -> set[Ref]:
    """What it may have made. Each is written here before it is applied."""
    started = operation.state_of(record).get("syncResult", {}).get("resources") or ()
    return set(map(Ref.in_status, [*(record.status.get("resources") or ()), *started]))


def _admit(context: Context, object: Object) -> tuple[Application, Object]:
    if object["metadata"]["namespace"] != NAMESPACE:
        raise InvalidSpec(ELSEWHERE)
    try:
        app = read_application(object)
    except RenderError as error:
        raise InvalidSpec(str(error)) from None
    if not app.destination.is_in_cluster:
        named = app.destination.server or app.destination.name or "an empty destination"
        raise InvalidSpec(f"marram-sync syncs only to its own cluster, and not to {named}.")
    project = context.projects.objects.get(f"{NAMESPACE}/{app.project}")
    if project is None:
        raise InvalidSpec(f"Its project, {app.project}, does not exist.")
    if causes := [*refusals(project, app), *unsupported.ignored_in_project(project)[0]]:
        raise InvalidSpec(" ".join(causes))
    return app, project


async def _keep(
    context: Context,
    comparer: Comparer,
    record: Record,
    app: Application,
    project: Object,
    product: Product,
) -> Outcome:
    target, idle = (
        Target(record.object["spec"], product.revisions),
        not operation.is_running(record),
    )
    objects = await place(context.cluster, app, product.objects)
    resources = [
        each
        for each in await comparer.compare(app, objects, known_refs(record), sure=idle)
        # What its project forbids is not its to prune.
        if not (each.is_extra and each.live)
        or not refusal_of(project, app, each.live, bool(each.ref.namespace))
    ]
    _report(record, target, product, resources)
    restraint = Restraint()
    if not idle:
        operation.retarget(record, app, target)
    elif record.operation is not None:
        wanted = [source.target_revision or "HEAD" for source in app.sources]
        refusal = unsupported.refusal_of_operation(record.operation, target, wanted)
        operation.begin(record, record.operation, target)
        if refusal:
            operation.end(record, "Error", refusal)
    else:
        restraint = operation.automate(record, app, target, resources)
    ignored = [
        *product.unverified,
        *unsupported.ignored_in_application(record.object, objects),
        *unsupported.ignored_in_project(project)[1],
        *unsupported.ignored_in_settings(context.settings),
    ]
    record.set_conditions(_conditions(app, resources, restraint, ignored))
    await record.save()
    if operation.is_running(record):
        return await Sync(context, record, app, project, target, objects, resources).advance()
    unsure = UNKNOWN_RETRY_SECONDS if any(each.problem for each in resources) else None
    return Outcome(restraint.error, restraint.seconds or unsure)


def _report(record: Record, target: Target, product: Product, resources: list[Resource]) -> None:
    behind, status = operation.is_namespace_behind(record, target), record.status
    status["sync"] = target.revision | {
        "status": "OutOfSync" if behind else sync_status(resources),
        "comparedTo": target.sources | {"destination": target.spec["destination"]},
    }
    _set_health(record, health_status(resources))
    several = "sources" in target.sources
    status |= {
        "resources": [each.as_status() for each in resources],
        "reconciledAt": product.at,
        "controllerNamespace": NAMESPACE,
        "sourceType": None if several else product.source_types[0],
        "sourceTypes": product.source_types if several else None,
    }


def _set_health(record: Record, word: str) -> None:
    if record.status.get("health", {}).get("status") != word:
        record.status["health"] = {"status": word, "lastTransitionTime": timestamp()}


def _conditions(
    app: Application, resources: list[Resource], restraint: Restraint, ignored: list[str]
) -> Iterator[tuple[str, str]]:
    if restraint.error:
        yield "SyncError", restraint.error
    for each in [each for each in resources if each.problem][:5]:
        yield "ComparisonError", f"{each.ref} cannot be compared: {each.problem}"
    for sentence in shared_with_others(app, resources):
        yield "SharedResourceWarning", sentence
    for sentence in ignored[:20]:
        yield "UnsupportedSettingWarning", sentence


async def _unknown(record: Record, type: str, cause: str, again_in: float | None = None) -> Outcome:
    """A sync under way, or asked for, goes on once the cause is gone."""
    record.status["sync"] = {"status": "Unknown"}
    _set_health(record, "Unknown")
    record.set_conditions([(type, cause)])
    await record.save()
    return Outcome(cause, again_in)
