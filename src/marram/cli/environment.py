"""The variables that point AWS and Kubernetes clients at Marram, and at nothing else.

Each function returns changes to an environment, in which None means "unset".
"""

import os
from collections.abc import Mapping
from fnmatch import fnmatchcase

from marram.daemon.settings import Settings
from marram.images.cache import Cache

Changes = dict[str, str | None]

# Values with which every client fails. No resolver answers for a name under .invalid.
_UNUSABLE = {
    "AWS_ENDPOINT_URL": "https://marram-env-failed.invalid",
    "AWS_ACCESS_KEY_ID": "marram-env-failed",
    "AWS_SECRET_ACCESS_KEY": "marram-env-failed",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "KUBECONFIG": os.devnull,
}
# A shell's own CURL_CA_BUNDLE would outrank SSL_CERT_FILE.
_CA_BUNDLES = ("AWS_CA_BUNDLE", "SSL_CERT_FILE", "CURL_CA_BUNDLE")
_ALSO_SET = ("AWS_REGION", "AWS_DEFAULT_REGION", "KUBECACHEDIR", *_CA_BUNDLES)

# Each of these can give a client another identity or another endpoint.
_OVERRIDES = (
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_SESSION_TOKEN",
    "AWS_SECURITY_TOKEN",
    "AWS_CREDENTIAL_EXPIRATION",
    "AWS_CREDENTIAL_FILE",
    "AWS_ACCESS_KEY",
    "AWS_SECRET_KEY",
    "AWS_ACCOUNT_ID",
    "AWS_ROLE_ARN",
    "AWS_ROLE_SESSION_NAME",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
    "AWS_USE_FIPS_ENDPOINT",
    "AWS_USE_DUALSTACK_ENDPOINT",
)
_KUBECTL_FOLDERS = "*/kubernetes-*/root/usr/local/bin"
_DOMAIN = ".marram.internal"


def pointing_at_marram(settings: Settings, current: Mapping[str, str]) -> Changes:
    home, connection = settings.home, settings.home.connection()
    kubectl = Cache(settings.cache).kubectl()
    return {
        **_without_overrides(current),
        "AWS_ENDPOINT_URL": connection.endpoint,
        "AWS_ACCESS_KEY_ID": connection.access_key_id,
        "AWS_SECRET_ACCESS_KEY": connection.secret_access_key,
        "AWS_REGION": connection.region,
        "AWS_DEFAULT_REGION": connection.region,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(home.config),
        "AWS_SHARED_CREDENTIALS_FILE": str(home.credentials),
        **dict.fromkeys(_CA_BUNDLES, str(home.ca_bundle)),
        "KUBECONFIG": str(home.kubeconfig),
        "KUBECACHEDIR": str(home.client / "kube-cache"),
        "PATH": os.pathsep.join([str(kubectl.parent), *_users_path(current)]),
        **_around_the_proxy(current, connection.endpoint),
    }


def pointing_nowhere(current: Mapping[str, str]) -> Changes:
    return {**_without_overrides(current), **_UNUSABLE}


def undoing(current: Mapping[str, str]) -> Changes:
    path = os.pathsep.join(_users_path(current))
    return {**dict.fromkeys([*_UNUSABLE, *_ALSO_SET]), "PATH": path}


def changed(current: Mapping[str, str], changes: Changes) -> dict[str, str]:
    return {name: value for name, value in {**current, **changes}.items() if value is not None}


def _without_overrides(current: Mapping[str, str]) -> Changes:
    endpoints = (name for name in current if name.startswith("AWS_ENDPOINT_URL_"))
    return dict.fromkeys([*_OVERRIDES, *endpoints])


def _users_path(current: Mapping[str, str]) -> list[str]:
    folders = current.get("PATH", os.defpath).split(os.pathsep)
    return [folder for folder in folders if not fnmatchcase(folder, _KUBECTL_FOLDERS)]


def _around_the_proxy(current: Mapping[str, str], endpoint: str) -> Changes:
    """A proxy cannot reach Marram's names, which lead to this host."""
    if not any(name.lower() in ("https_proxy", "all_proxy") for name in current):
        return {}
    listed = current.get("no_proxy") or current.get("NO_PROXY") or ""
    if listed == "*":
        return {}
    domain = _DOMAIN if endpoint.endswith(_DOMAIN) else endpoint.removeprefix("https://api")
    names = dict.fromkeys(filter(None, [*listed.split(","), domain]))
    return dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(names))
