"""What a pod is given so that an AWS SDK in it finds its role, as a JSON patch.

Whatever the pod already has is kept, so patching a patched pod changes nothing.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from marram.cloud.eks.pod_identity import PODS_SERVICE, ROLE_ANNOTATION
from marram.controllers.aws_settings import (
    BUNDLE_MOUNT,
    BUNDLE_VOLUME,
    absent,
    annotations_of,
    containers_of,
    region_and_bundle,
    unset,
)
from marram.guest.pod_identity_address import ADDRESS, CREDENTIALS_PATH
from marram.kube.objects import Object

AUDIENCE = "eks.amazonaws.com/audience"
EXPIRATION = "eks.amazonaws.com/token-expiration"
REGIONAL_STS = "eks.amazonaws.com/sts-regional-endpoints"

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


def pod_patch(
    pod: Object, provider: Provider, account_annotations: Mapping[str, str], region: str
) -> list[Object]:
    settings = _settings(provider, account_annotations, region)
    mounts = [
        {"name": provider.volume, "mountPath": provider.folder, "readOnly": True},
        BUNDLE_MOUNT,
    ]
    patch: list[Object] = []
    for path, container in containers_of(pod):
        patch += _appending(path, container, "env", unset(container, settings))
        unmounted = absent(mounts, container.get("volumeMounts"), "mountPath")
        patch += _appending(path, container, "volumeMounts", unmounted)
    token = {
        "audience": provider.audience,
        "expirationSeconds": _token_seconds(annotations_of(pod), account_annotations),
        "path": provider.file,
    }
    volumes: list[Object] = [
        {"name": provider.volume, "projected": {"sources": [{"serviceAccountToken": token}]}},
        BUNDLE_VOLUME,
    ]
    spec = pod["spec"]
    missing = absent(volumes, spec.get("volumes"), "name")
    return patch + _appending("/spec", spec, "volumes", missing)


def _settings(
    provider: Provider, account_annotations: Mapping[str, str], region: str
) -> list[dict[str, str]]:
    regional = account_annotations.get(REGIONAL_STS, "").lower() not in ("false", "f", "0")
    return [
        {"AWS_STS_REGIONAL_ENDPOINTS": "regional"} if regional else {},
        {**provider.variables, provider.token_variable: f"{provider.folder}/{provider.file}"},
        *region_and_bundle(region),
    ]


def _token_seconds(*annotations: Mapping[str, str]) -> int:
    for each in annotations:
        if _SECONDS.fullmatch(each.get(EXPIRATION, "")):
            return max(int(each[EXPIRATION]), LEAST_TOKEN_SECONDS)
    return DEFAULT_TOKEN_SECONDS


def _appending(path: str, holder: Object, field: str, items: list[Object]) -> list[Object]:
    if items and not holder.get(field):
        return [{"op": "add", "path": f"{path}/{field}", "value": items}]
    return [{"op": "add", "path": f"{path}/{field}/-", "value": item} for item in items]
