"""Where a node looks for an image, and how it logs in to ECR."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from marram.guest.metadata import ADDRESS

# Under /run, so that each boot starts from the settings alone.
HOSTS_FOLDER = Path("/run/marram/certs.d")
PROVIDER = Path("/run/marram/credential-providers/ecr")
PROVIDER_CONFIG_FILE = Path("/run/marram/credential-providers.json")

PROVIDER_API = "credentialprovider.kubelet.k8s.io/v1"
PROVIDER_SCRIPT = '#!/bin/sh\nexec python3 -I -m marram.guest.ecr_credentials "$@"\n'
LOADED_IMAGES = f"http://{ADDRESS}"


def hosts_files(mirrors: dict[str, list[str]]) -> dict[Path, str]:
    """containerd tries the loaded images, then each mirror, and last the registry itself."""
    return {
        HOSTS_FOLDER / registry / "hosts.toml": "".join(map(_host, [LOADED_IMAGES, *urls]))
        for registry, urls in {"_default": [], **mirrors}.items()
    }


def provider_config(registries: list[str], node: str, server: str) -> dict[str, Any]:
    provider = {
        "name": PROVIDER.name,
        "apiVersion": PROVIDER_API,
        "matchImages": registries,
        "defaultCacheDuration": "1h",
        "args": [node, server],
    }
    return {
        "apiVersion": "kubelet.config.k8s.io/v1",
        "kind": "CredentialProviderConfig",
        "providers": [provider],
    }


def _host(url: str) -> str:
    # containerd adds /v2 to the path, but a Harbor project's has it in the middle.
    has_root = "v2" in urlsplit(url).path.split("/")
    return (
        f"[host.{json.dumps(url)}]\n"
        'capabilities = ["pull", "resolve"]\n'
        f"override_path = {json.dumps(has_root)}\n"
    )
