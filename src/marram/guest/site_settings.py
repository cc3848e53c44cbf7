"""What the operator's settings give a machine. It asks for them on every boot."""

import json
from typing import TypedDict

from marram.guest.joining import JOIN_PATH
from marram.guest.metadata import request

SETTINGS_PATH = f"{JOIN_PATH}/settings"


class SiteSettings(TypedDict):
    authorities: str
    """Certificates to trust, in PEM."""
    script_environment: dict[str, str]
    containerd_environment: dict[str, str]
    mirrors: dict[str, list[str]]
    """URLs in the order to try them, by the registry that they stand in for."""
    ecr_registries: list[str]
    """The kubelet's patterns for the registries that take the node's role."""


def read_site_settings() -> SiteSettings:
    settings: SiteSettings = json.loads(request("POST", SETTINGS_PATH, {}))
    return settings
