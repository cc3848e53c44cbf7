"""`marram addon`."""

import base64
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from marram.cli.admin import call_admin
from marram.cli.setup import ensure_helm
from marram.cli.terminal import print_listing, working
from marram.cloud.eks.addon_charts import MAX_ARCHIVE_BYTES
from marram.cloud.eks.addon_upstream import UPSTREAM
from marram.daemon.errors import UserError
from marram.daemon.settings import Settings, load_settings

if TYPE_CHECKING:
    from marram.kube.helm import Helm

addon = App(name="addon", help="List add-ons, and offer Helm charts as more.")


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
    settings = load_settings()
    _offer(settings, packaged(settings, chart), name=name, namespace=namespace)


@addon.command
def fetch(
    name: str,
    /,
    *,
    source: Annotated[str | None, Parameter(name="--from")] = None,
    chart_version: str | None = None,
) -> None:
    """Offer real Argo CD, or the upstream version of a built-in add-on.

    Parameters
    ----------
    name
        argocd, aws-load-balancer-controller or aws-ebs-csi-driver.
    source
        A mirror (https:// or oci://), or the chart's .tgz or folder. The default is the chart's own
        repository.
    chart_version
        The default is the one that Marram's values were written for.
    """
    from marram.kube.helm import HelmError, names_an_archive

    if name not in UPSTREAM:
        raise UserError(
            f"Marram knows the upstream charts of {', '.join(UPSTREAM)}, and not of {name!r}. "
            "For another chart, use `helm pull` and `marram addon register`."
        )
    settings, upstream = load_settings(), UPSTREAM[name]
    source = source or upstream.repository
    is_local = not source.startswith(("http://", "https://", "oci://"))
    if chart_version and (is_local or names_an_archive(source)):
        raise UserError(f"{source} is one chart, so --chart-version has nothing to choose.")
    helm = _helm(settings)
    if is_local:
        archive = _local(helm, Path(source))
    else:
        try:
            version = chart_version or upstream.chart_version
            with working(f"Pulling {name} {version}"):
                archive = helm.pull(source, upstream.chart or name, version)
        except HelmError as error:
            advice = "With no way to it, name a mirror or a file with --from."
            raise UserError(f"Helm cannot pull {name}: {error}\n{advice}") from None
    _offer(settings, archive, name=name, upstream=True)


@addon.command
def unregister(name: str, version: str, /) -> None:
    """Withdraw one version of a chart, which no cluster may be using.

    Parameters
    ----------
    name
        The add-on's name.
    version
        As `marram addon list` shows it.
    """
    call_admin(load_settings().home, "UnregisterAddon", name=name, version=version)


@addon.command(name="list")
def list_addons(*, json: bool = False) -> None:
    """List each version of each add-on.

    Parameters
    ----------
    json
        Print them as JSON.
    """
    offers = call_admin(load_settings().home, "ListAddons")
    print_listing(
        offers,
        "name version source namespace kubernetes",
        json=json,
        cells=lambda each: {"kubernetes": ",".join(each["kubernetes"])},
    )


def packaged(settings: Settings, chart: Path) -> bytes:
    return _local(_helm(settings), chart)


def _helm(settings: Settings) -> "Helm":
    from marram.kube.helm import Helm

    return Helm(ensure_helm(settings))


def _local(helm: "Helm", chart: Path) -> bytes:
    from marram.kube.helm import HelmError

    if not chart.is_dir():
        with chart.open("rb") as file:
            return file.read(MAX_ARCHIVE_BYTES + 1)
    try:
        return helm.package(chart)
    except HelmError as error:
        raise UserError(f"Helm cannot package {chart}: {error}") from None


def _offer(settings: Settings, archive: bytes, **members: object) -> None:
    if len(archive) > MAX_ARCHIVE_BYTES:
        raise UserError(f"The chart is over {MAX_ARCHIVE_BYTES // 1024} KiB when packaged.")
    encoded = base64.b64encode(archive).decode()
    with working("Checking the chart"):
        made = call_admin(settings.home, "RegisterAddon", archive=encoded, **members)
    print(f"{made['name']} {made['version']} is on offer to `aws eks create-addon`.")
    if made["complaint"]:
        print(f"It needs configuration values: {made['complaint']}")
