"""A cluster's add-ons, each with a role of its own if it calls AWS."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from marram.cli.aws import Aws, tolerating
from marram.cli.parts import roles
from marram.cli.parts.waiting import Description, wait_until_active
from marram.cli.terminal import Progress
from marram.daemon.errors import UserError


def check_offered(aws: Aws, names: Sequence[str], version: str) -> None:
    if not names:
        return
    pages = aws.eks.get_paginator("describe_addon_versions").paginate(kubernetesVersion=version)
    offered = sorted(addon["addonName"] for page in pages for addon in page["addons"])
    for name in names:
        if name not in offered:
            raise UserError(
                f"There is no add-on {name!r}. These are offered: {', '.join(offered)}."
            )


def make_addons(aws: Aws, cluster: Description, names: Sequence[str], progress: Progress) -> None:
    for name in names:
        if _find(aws, cluster["name"], name) is None:
            identity: dict[str, Any] = {}
            if purpose := roles.ADDONS.get(name):
                provider = roles.make_provider(aws, cluster)
                role = roles.make_role(aws, cluster["name"], purpose, provider)
                identity = {"serviceAccountRoleArn": role}
            aws.eks.create_addon(clusterName=cluster["name"], addonName=name, **identity)
    for name in names:
        wait_until_active(f"Add-on {name}", partial(_find, aws, cluster["name"], name), progress)


def _find(aws: Aws, cluster: str, name: str) -> Description | None:
    with tolerating("ResourceNotFoundException"):
        return aws.eks.describe_addon(clusterName=cluster, addonName=name)["addon"]
    return None
