"""`marram node-image`."""

from pathlib import Path

from cyclopts import App

from marram.cli.admin import call_admin
from marram.cli.running import require_root
from marram.cli.setup import ensure_cache
from marram.cli.terminal import Progress, print_listing, working
from marram.daemon.errors import UserError
from marram.daemon.settings import load_settings
from marram.images.cache import Cache, built_layers
from marram.images.recipes import DEBIAN
from marram.images.releases import RELEASES

node_image = App(name="node-image", help="Build and list the images that node groups can roll to.")


@node_image.command
def build(*, binaries: Path | None = None, update_debian: bool = False) -> None:
    """Make a new releaseVersion, which is then the default for its Kubernetes version.

    Parameters
    ----------
    binaries
        A folder with a kubelet of your own, and perhaps a kube-proxy.
    update_debian
        Build Debian again, with today's packages. Alone, it makes an image for each version.
    """
    if not (binaries or update_debian):
        raise UserError("Give --binaries, --update-debian or both.")
    require_root("add to the cache")
    from marram.images import variants

    settings = load_settings()
    cache = Cache(settings.cache)
    call_admin(settings.home, "ListNodeImages")  # A service that is down shows before the build.
    own = variants.read_binaries(binaries) if binaries else None
    releases = [own.release] if own else [RELEASES[minor] for minor in cache.minors()]
    ensure_cache(settings, [release.minor for release in releases])
    debian = DEBIAN
    if update_debian:
        with Progress() as progress:
            progress.step("Building Debian 13 with today's packages (about a minute)")
            debian = variants.add_todays_debian(cache)
    on_top = []
    if own:
        with working(f"Copying the programs of {binaries}"):
            on_top.append(variants.add_binaries(cache, own).folder_name)
    for release in releases:
        cache.layers(release.minor)
        image = call_admin(
            settings.home,
            "AddNodeImage",
            version=release.version,
            layers=[*on_top, *built_layers(release.minor, debian)],
            description=f"{'Updated ' if update_debian else ''}Debian with "
            f"{'supplied ' if own else ''}Kubernetes {release.version}",
        )
        print(f"{image['release_version']} is ready, as {image['image_id']}.")
    print("`aws eks update-nodegroup-version --release-version` rolls a node group to it.")


@node_image.command(name="list")
def list_images(*, json: bool = False) -> None:
    """List the node images, oldest first.

    Parameters
    ----------
    json
        Print them as JSON.
    """
    images = call_admin(load_settings().home, "ListNodeImages")
    print_listing(images, "release_version image_id default instances description", json=json)
