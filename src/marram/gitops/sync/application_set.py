"""One pass over an ApplicationSet: its Applications are made, changed and deleted to match it."""

from marram.gitops.data import annotation
from marram.gitops.sync.cluster import is_refusal, several, words_of
from marram.gitops.sync.context import ELSEWHERE, FINALIZER, Context
from marram.gitops.sync.definitions import NAMESPACE
from marram.gitops.sync.records import dated
from marram.gitops.sync.tracking import Ref, reference_to
from marram.gitops.sync.unsupported import ignored_in_set
from marram.kube.objects import KubeError, Object, key_of, path_of
from marram.reconcile.queue import Outcome

REFRESH = "argocd.argoproj.io/application-set-refresh"
MANAGER = "argocd-applicationset-controller"
RETRY_SECONDS = 10.0


def set_of(application: Object) -> str | None:
    owners = application["metadata"].get("ownerReferences", ())
    return next((each["name"] for each in owners if each["kind"] == "ApplicationSet"), None)


async def keep_set(context: Context, object: Object) -> Outcome:
    if object["metadata"]["namespace"] != NAMESPACE:
        return await _report(context, object, ELSEWHERE)
    refresh = bool(annotation(object, REFRESH))
    product = await context.sources.generate(f"set {key_of(object)}", object, refresh=refresh)
    if product.error:
        return await _report(context, object, product.error, product.retry_in)
    wanted = [_owned(each, object) for each in product.objects]
    try:
        fault = await _converge(context, object, wanted)
    except KubeError as error:
        if not is_refusal(error):
            raise
        fault = words_of(error)
    return await _report(context, object, fault, RETRY_SECONDS if fault else None, wanted)


def _owned(application: Object, owner: Object) -> Object:
    metadata = dict(application["metadata"])
    controls = {"controller": True, "blockOwnerDeletion": True}
    metadata["ownerReferences"] = [reference_to(owner) | controls]
    if not (owner["spec"].get("syncPolicy") or {}).get("preserveResourcesOnDeletion"):
        metadata["finalizers"] = metadata.get("finalizers") or [FINALIZER]
    return application | {"metadata": metadata}


async def _converge(context: Context, object: Object, wanted: list[Object]) -> str:
    cluster, name = context.cluster, object["metadata"]["name"]
    policy = (object["spec"].get("syncPolicy") or {}).get("applicationsSync") or "sync"
    present = {Ref.of(each): each for each in context.applications.objects.values()}
    taken = [ref for ref in map(Ref.of, wanted) if ref in present and set_of(present[ref]) != name]
    updates = policy in ("sync", "create-update")
    await several(
        cluster.put(each, manager=MANAGER)
        for each in wanted
        if Ref.of(each) not in present or (updates and Ref.of(each) not in taken)
    )
    if policy in ("sync", "create-delete"):
        extras = (present[ref] for ref in present.keys() - set(map(Ref.of, wanted)))
        ours = (each for each in extras if each["metadata"]["namespace"] == NAMESPACE)
        await several(cluster.discard(each) for each in ours if set_of(each) == name)
    return f"The application {taken[0].name} exists, and is not this set's." if taken else ""


async def _report(
    context: Context,
    object: Object,
    fault: str,
    again_in: float | None = None,
    wanted: list[Object] | None = None,
) -> Outcome:
    def condition(type: str, holds: bool, message: str) -> Object:
        reason = "ErrorOccurred" if fault else "ApplicationSetUpToDate"
        return {"type": type, "status": str(holds), "reason": reason, "message": message}

    message, before = fault or "Its applications are up to date.", object.get("status") or {}
    conditions = [
        condition("ErrorOccurred", bool(fault), message),
        condition("ParametersGenerated", wanted is not None, message),
        condition("ResourcesUpToDate", not fault, message),
    ]
    if ignored := ignored_in_set(object):
        conditions.append(condition("UnsupportedSetting", True, " ".join(ignored)))
    status = {"conditions": dated(conditions, before.get("conditions"))}
    if wanted is not None:
        status["resources"] = [Ref.of(each).as_status() for each in wanted]
    if any(before.get(key) != value for key, value in status.items()):
        await context.cluster.patch(f"{path_of(object)}/status", {"status": status})
    if annotation(object, REFRESH):
        await context.cluster.patch(path_of(object), {"metadata": {"annotations": {REFRESH: None}}})
    return Outcome(fault, again_in)
