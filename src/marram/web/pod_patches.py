"""What a pod is given so that an AWS SDK in it finds its role, as a JSON patch.

Whatever the pod already has is kept, so patching a patched pod changes nothing.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from marram.cloud.eks.pod_identity import PODS_SERVICE, ROLE_ANNOTATION
from marram.guest.pod_identity_address import ADDRESS, CREDENTIALS_PATH
from marram.kube.objects import Object

BUNDLE_MAP = "marram-aws-ca"
BUNDLE_KEY = "ca-bundle.crt"
BUNDLE_FOLDER = "/var/run/secrets/marram.internal/aws-ca"
BUNDLE_VARIABLES = ("AWS_CA_BUNDLE", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")

AUDIENCE = "eks.amazonaws.com/audience"
EXPIRATION = "eks.amazonaws.com/token-expiration"
REGIONAL_STS = "eks.amazonaws.com/sts-regional-endpoints"
SKIP = "eks.amazonaws.com/skip-containers"

DEFAULT_TOKEN_SECONDS = 86400
LEAST_TOKEN_SECONDS = 600

_SECONDS = re.compile(r"[0-9]{1,9}")


@dataclass(frozen=True)
class Provider:
    """One of the SDKs' ways to get credentials with a projected token."""

    volume: str
    folder: str
    file: str
    audience: str
    token_variable: str
    variables: Mapping[str, str]


POD_IDENTITY = Provider(
    volume="eks-pod-identity-token",
    folder=f"/var/run/secrets/{PODS_SERVICE}/serviceaccount",
    file="eks-pod-identity-token",
    audience=PODS_SERVICE,
    token_variable="AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    variables={"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://{ADDRESS}{CREDENTIALS_PATH}"},
)


def web_identity(account_annotations: Mapping[str, str]) -> Provider | None:
    if not account_annotations.get(ROLE_ANNOTATION):
        return None
    return Provider(
        volume="aws-iam-token",
        folder="/var/run/secrets/eks.amazonaws.com/serviceaccount",
        file="token",
        audience=account_annotations.get(AUDIENCE) or "sts.amazonaws.com",
        token_variable="AWS_WEB_IDENTITY_TOKEN_FILE",
        variables={"AWS_ROLE_ARN": account_annotations[ROLE_ANNOTATION]},
    )


def annotations_of(object: Object) -> dict[str, str]:
    return object.get("metadata", {}).get("annotations") or {}


def pod_patch(
    pod: Object, provider: Provider, account_annotations: Mapping[str, str], region: str
) -> list[Object]:
    settings = _settings(provider, account_annotations, region)
    mounts = [
        {"name": provider.volume, "mountPath": provider.folder, "readOnly": True},
        {"name": BUNDLE_MAP, "mountPath": BUNDLE_FOLDER, "readOnly": True},
    ]
    patch: list[Object] = []
    for path, container in _containers(pod):
        patch += _appending(path, container, "env", _unset(container, settings))
        unmounted = _absent(mounts, container.get("volumeMounts"), "mountPath")
        patch += _appending(path, container, "volumeMounts", unmounted)
    token = {
        "audience": provider.audience,
        "expirationSeconds": _token_seconds(annotations_of(pod), account_annotations),
        "path": provider.file,
    }
    volumes: list[Object] = [
        {"name": provider.volume, "projected": {"sources": [{"serviceAccountToken": token}]}},
        {"name": BUNDLE_MAP, "configMap": {"name": BUNDLE_MAP}},
    ]
    spec = pod["spec"]
    missing = _absent(volumes, spec.get("volumes"), "name")
    return patch + _appending("/spec", spec, "volumes", missing)


def _settings(
    provider: Provider, account_annotations: Mapping[str, str], region: str
) -> list[dict[str, str]]:
    """Groups of variables that go together: a container that sets one gets none of its group."""
    regional = account_annotations.get(REGIONAL_STS, "").lower() not in ("false", "f", "0")
    return [
        {"AWS_STS_REGIONAL_ENDPOINTS": "regional"} if regional else {},
        {"AWS_DEFAULT_REGION": region, "AWS_REGION": region},
        {**provider.variables, provider.token_variable: f"{provider.folder}/{provider.file}"},
        *({name: f"{BUNDLE_FOLDER}/{BUNDLE_KEY}"} for name in BUNDLE_VARIABLES),
    ]


def _containers(pod: Object) -> Iterator[tuple[str, Object]]:
    skipped = {name.strip() for name in annotations_of(pod).get(SKIP, "").split(",")}
    for kind in ("initContainers", "containers"):
        for index, container in enumerate(pod["spec"].get(kind) or ()):
            if container["name"] not in skipped:
                yield f"/spec/{kind}/{index}", container


def _token_seconds(*annotations: Mapping[str, str]) -> int:
    for each in annotations:
        if _SECONDS.fullmatch(each.get(EXPIRATION, "")):
            return max(int(each[EXPIRATION]), LEAST_TOKEN_SECONDS)
    return DEFAULT_TOKEN_SECONDS


def _unset(container: Object, settings: Sequence[Mapping[str, str]]) -> list[Object]:
    taken = {variable["name"] for variable in container.get("env") or ()}
    groups = (group for group in settings if taken.isdisjoint(group))
    return [{"name": name, "value": value} for group in groups for name, value in group.items()]


def _absent(wanted: Sequence[Object], present: Sequence[Object] | None, key: str) -> list[Object]:
    taken = {each.get(key) for each in present or ()}
    return [each for each in wanted if each[key] not in taken]


def _appending(path: str, holder: Object, field: str, items: list[Object]) -> list[Object]:
    if items and not holder.get(field):
        return [{"op": "add", "path": f"{path}/{field}", "value": items}]
    return [{"op": "add", "path": f"{path}/{field}/-", "value": item} for item in items]
