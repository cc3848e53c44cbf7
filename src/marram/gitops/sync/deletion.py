"""An application with Argo CD's finalizer takes its objects with it, last wave first."""

from marram.gitops.data import annotation, texts_at
from marram.gitops.hooks import is_hook, wave
from marram.gitops.sync.application import known_refs
from marram.gitops.sync.attempt import is_unfinished
from marram.gitops.sync.cluster import is_refusal, several, words_of
from marram.gitops.sync.comparison import is_spared
from marram.gitops.sync.context import FINALIZER, Context
from marram.gitops.sync.definitions import NAMESPACE
from marram.gitops.sync.records import Record
from marram.gitops.sync.tracking import Ref, owner_of
from marram.kube.finalizers import is_deleting
from marram.kube.objects import KubeError, Object, path_of
from marram.reconcile.queue import SETTLED, Outcome

RETRY_SECONDS = 5.0


async def delete_application(context: Context, record: Record) -> Outcome:
    metadata = record.object["metadata"]
    finalizers = metadata.get("finalizers", ())
    ours = [each for each in finalizers if each.partition("/")[0] == FINALIZER]
    if not ours:
        return SETTLED
    if metadata["namespace"] == NAMESPACE and (left := await _remaining(context, record)):
        propagation = "Background" if f"{FINALIZER}/background" in ours else "Foreground"
        try:
            outcome = Outcome(await _delete_some(context, left, propagation))
            record.set_conditions([("DeletionWarning", outcome.waiting_for)])
        except KubeError as error:
            if not is_refusal(error):
                raise
            outcome = Outcome(words_of(error), RETRY_SECONDS)
            record.set_conditions([("DeletionError", outcome.waiting_for)])
        await record.save()
        return outcome
    others = [each for each in finalizers if each not in ours]
    changes = {"finalizers": others, "resourceVersion": metadata["resourceVersion"]}
    await context.cluster.patch(path_of(record.object), {"metadata": changes})
    return SETTLED


async def _remaining(context: Context, record: Record) -> list[Object]:
    itself = Ref.of(record.object)
    refs = (known_refs(record) | context.watches.owned_by(itself.name)) - {itself}
    context.watches.follow(itself.name, refs)
    found = await several(map(context.cluster.find, sorted(refs)))
    options = texts_at(record.object, "spec", "syncPolicy", "syncOptions")
    own = (each for each in found if each and owner_of(each) == itself.name)
    return [each for each in own if not (_stays(each) or is_spared("Delete", options, each))]


def _stays(object: Object) -> bool:
    # The application is in that namespace, and would wait for itself.
    home = (object["kind"], object["metadata"]["name"]) == ("Namespace", NAMESPACE)
    return home or annotation(object, "helm.sh/resource-policy") == "keep"


async def _delete_some(context: Context, left: list[Object], propagation: str) -> str:
    for hook in left:
        if is_hook(hook) and is_unfinished(hook) and not is_deleting(hook):
            return f"Waiting for the hook {Ref.of(hook)} to finish."
    last = max(map(wave, left))
    going = [each for each in left if wave(each) == last]
    await several(context.cluster.discard(each, propagation) for each in going)
    return f"Waiting for {Ref.of(going[0])} to be deleted. {len(left)} objects remain."
