"""`marram node-image`."""

import os
from pathlib import Path

from cyclopts import App

from marram.cli.admin import call_admin
from marram.cli.setup import ensure_cache
from marram.cli.terminal import Progress, print_json, print_table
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
    if os.geteuid() != 0:
        raise UserError("Only root can add to the cache. Run this command with sudo.")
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
    on_top = [variants.add_binaries(cache, own).folder_name] if own else []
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
    if json:
        print_json(images)
        return
    columns = ("release_version", "image_id", "default", "instances", "description")
    rows = [[image[column] for column in columns] for image in images]
    print_table([[column.upper() for column in columns], *rows])
