"""What a pod needs to call Marram at AWS's host names, whoever it calls as.

Whatever the pod already has is kept, so giving it twice changes nothing.
"""

from collections.abc import Iterator, Mapping, Sequence

import certifi

from marram.cloud.installation import installation_of
from marram.cloud.transaction import Transaction
from marram.kube.objects import Object, manifest

BUNDLE_MAP = "marram-aws-ca"
BUNDLE_KEY = "ca-bundle.crt"
BUNDLE_FOLDER = "/var/run/secrets/marram.internal/aws-ca"
BUNDLE_VARIABLES = ("AWS_CA_BUNDLE", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")
BUNDLE_MOUNT: Object = {"name": BUNDLE_MAP, "mountPath": BUNDLE_FOLDER, "readOnly": True}
BUNDLE_VOLUME: Object = {"name": BUNDLE_MAP, "configMap": {"name": BUNDLE_MAP}}

SKIP = "eks.amazonaws.com/skip-containers"


def bundle_map(tx: Transaction, namespace: str) -> Object:
    data = {BUNDLE_KEY: f"{certifi.contents()}\n{installation_of(tx).aws_ca_certificate}"}
    return manifest("v1", "ConfigMap", BUNDLE_MAP, namespace, data=data)


def region_and_bundle(region: str) -> list[dict[str, str]]:
    """Groups of variables that go together: a container that sets one gets none of its group."""
    return [
        {"AWS_DEFAULT_REGION": region, "AWS_REGION": region},
        *({name: f"{BUNDLE_FOLDER}/{BUNDLE_KEY}"} for name in BUNDLE_VARIABLES),
    ]


def give_region_and_bundle(template: Object, region: str) -> None:
    """Changes a pod, or the template of one. Its namespace needs the `bundle_map`."""
    for _, container in containers_of(template):
        _extend(container, "env", unset(container, region_and_bundle(region)))
        mounts = absent([BUNDLE_MOUNT], container.get("volumeMounts"), "mountPath")
        _extend(container, "volumeMounts", mounts)
    spec = template["spec"]
    _extend(spec, "volumes", absent([BUNDLE_VOLUME], spec.get("volumes"), "name"))


def annotations_of(object: Object) -> dict[str, str]:
    return (object.get("metadata") or {}).get("annotations") or {}


def containers_of(pod: Object) -> Iterator[tuple[str, Object]]:
    """Those that the pod does not ask to have left alone, each with its JSON pointer."""
    skipped = {name.strip() for name in annotations_of(pod).get(SKIP, "").split(",")}
    for kind in ("initContainers", "containers"):
        for index, container in enumerate(pod["spec"].get(kind) or ()):
            if container["name"] not in skipped:
                yield f"/spec/{kind}/{index}", container


def unset(container: Object, settings: Sequence[Mapping[str, str]]) -> list[Object]:
    taken = {variable["name"] for variable in container.get("env") or ()}
    groups = (group for group in settings if taken.isdisjoint(group))
    return [{"name": name, "value": value} for group in groups for name, value in group.items()]


def absent(wanted: Sequence[Object], present: Sequence[Object] | None, key: str) -> list[Object]:
    taken = {each.get(key) for each in present or ()}
    return [each for each in wanted if each[key] not in taken]


def _extend(holder: Object, field: str, items: list[Object]) -> None:
    holder[field] = [*(holder.get(field) or ()), *items]
