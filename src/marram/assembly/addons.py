"""A cluster's add-ons, each with a role of its own if it calls AWS."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from marram.assembly import roles
from marram.assembly.clients import Aws, listed, tolerating
from marram.assembly.errors import AssemblyError
from marram.assembly.progress import Progress
from marram.assembly.waiting import Description, wait_until_active


def check_offered(aws: Aws, names: Sequence[str], version: str) -> None:
    if not names:
        return
    offers = listed(aws.eks.describe_addon_versions, "addons", kubernetesVersion=version)
    offered = sorted(addon["addonName"] for addon in offers)
    for name in names:
        if name not in offered:
            raise AssemblyError(
                f"There is no add-on {name!r}. These are offered: {', '.join(offered)}."
            )


def make_addons(aws: Aws, cluster: Description, names: Sequence[str], progress: Progress) -> None:
    for name in names:
        if find_addon(aws, cluster["name"], name) is None:
            identity: dict[str, Any] = {}
            if purpose := roles.ADDONS.get(name):
                provider = roles.make_provider(aws, cluster)
                role = roles.make_role(aws, cluster["name"], purpose, provider)
                identity = {"serviceAccountRoleArn": role}
            aws.eks.create_addon(clusterName=cluster["name"], addonName=name, **identity)
    for name in names:
        wait_until_active(
            f"Add-on {name}", partial(find_addon, aws, cluster["name"], name), progress
        )


def find_addon(aws: Aws, cluster: str, name: str) -> Description | None:
    with tolerating("ResourceNotFoundException"):
        return aws.eks.describe_addon(clusterName=cluster, addonName=name)["addon"]
    return None
