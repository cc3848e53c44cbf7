"""`marram addon`."""

import base64
from pathlib import Path

from cyclopts import App

from marram.cli.admin import call_admin
from marram.cli.setup import ensure_helm
from marram.cli.terminal import print_json, print_table
from marram.cloud.eks.addon_charts import MAX_ARCHIVE_BYTES
from marram.daemon.errors import UserError
from marram.daemon.settings import load_settings

addon = App(name="addon", help="The add-ons that clusters can be given.")


@addon.command
def register(chart: Path, /, *, name: str | None = None, namespace: str | None = None) -> None:
    """Offer a Helm chart as an add-on, to every cluster.

    Parameters
    ----------
    chart
        The chart's folder, or its .tgz.
    name
        The add-on's name. The default is the chart's.
    namespace
        Where it runs unless CreateAddon says otherwise. The default is its name.
    """
    from marram.kube.helm import Helm, HelmError

    settings = load_settings()
    helm = Helm(ensure_helm(settings))
    try:
        archive = helm.package(chart) if chart.is_dir() else _read(chart)
    except HelmError as error:
        raise UserError(f"Helm cannot package {chart}: {error}") from None
    if len(archive) > MAX_ARCHIVE_BYTES:
        raise UserError(f"{chart} is over {MAX_ARCHIVE_BYTES // 1024} KiB when packaged.")
    encoded = base64.b64encode(archive).decode()
    made = call_admin(
        settings.home, "RegisterAddon", archive=encoded, name=name, namespace=namespace
    )
    print(f"{made['name']} {made['version']} is on offer to `aws eks create-addon`.")
    if made["complaint"]:
        print(f"It needs configuration values: {made['complaint']}")


@addon.command
def unregister(name: str, version: str, /) -> None:
    """Withdraw one version of a chart, which no cluster may be using."""
    call_admin(load_settings().home, "UnregisterAddon", name=name, version=version)


@addon.command(name="list")
def list_addons(*, json: bool = False) -> None:
    """List each version of each add-on."""
    offers = call_admin(load_settings().home, "ListAddons")
    if json:
        print_json(offers)
        return
    columns = ("name", "version", "source", "namespace")
    rows = ([*map(each.get, columns), ",".join(each["kubernetes"])] for each in offers)
    print_table([[*map(str.upper, columns), "KUBERNETES"], *rows])


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_ARCHIVE_BYTES + 1)
