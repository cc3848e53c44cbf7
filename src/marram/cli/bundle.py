"""`marram bundle`."""

import os
import shlex
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from cyclopts import App, Parameter

from marram.cli.addon import packaged
from marram.cli.bundled import addon_name
from marram.cli.running import require_root
from marram.cli.setup import ensure_helm, ensure_kustomize, ensure_nbd, fetch_layers
from marram.cli.terminal import Progress, working
from marram.cloud.eks.addon_charts import MAX_ARCHIVE_BYTES, addon_version, read_chart
from marram.daemon.errors import UserError
from marram.daemon.settings import Settings, load_settings
from marram.images.bundles.layers import pack_layer
from marram.images.bundles.manifest import CHARTS, IMAGES, layer_file, recipes_for
from marram.images.bundles.program import OWN_PYTHON, check_pythons, fetch_wheels, program_files
from marram.images.bundles.writing import write_bundle
from marram.images.cache import Cache
from marram.images.errors import ImageError
from marram.images.saved import saved_images
from marram.images.tar_files import tar_files
from marram.linux.durable import rename_durably
from marram.wire.errors import AwsError

bundle = App(name="bundle", help="Write one file that installs Marram with no internet.")


@bundle.command
def create(
    file: Path,
    /,
    *,
    kubernetes: tuple[str, ...] = (),
    vm: bool = False,
    everything: Annotated[bool, Parameter(name="--all")] = False,
    image: tuple[Path, ...] = (),
    chart: tuple[Path, ...] = (),
    python: tuple[str, ...] = (OWN_PYTHON,),
) -> None:
    """Write a bundle for `marram setup --from`, and print its SHA-256.

    Parameters
    ----------
    file
        The bundle. It must not exist yet.
    kubernetes
        A version to carry, such as 1.33. Give it once for each. The default is the newest.
    vm
        Also carry QEMU and a kernel, for virtual machines.
    everything
        Carry every version, QEMU and its kernel.
    image
        An archive for `marram image load`, as `docker save` writes. Give it once for each.
    chart
        A Helm chart's folder or .tgz, to offer as an add-on. Give it once for each.
    python
        The version of Python on the site's hosts. Give it once for each. The default is this one.
    """
    require_root("read all of the cache")
    if os.path.lexists(file):
        raise UserError(f"{file} exists. Remove it, or name another file.")
    if not file.parent.is_dir():
        raise UserError(f"There is no folder {file.parent}.")
    check_pythons(python)
    settings, files = load_settings(), program_files()
    with TemporaryDirectory(dir=file.parent, prefix=".bundle-") as name:
        scratch, cache = Path(name), Cache(settings.cache)
        files |= _images(image) | _charts(settings, chart, scratch)
        minors = fetch_layers(settings, kubernetes, vm=vm, everything=everything)
        ensure_helm(settings)
        ensure_kustomize(settings)
        ensure_nbd(settings)
        with Progress() as progress:
            progress.step("Fetching the Python packages")
            files |= fetch_wheels(scratch / "wheels", list(dict.fromkeys(python)))
            for recipe in recipes_for(minors, vm=vm or everything):
                progress.step(f"Packing {recipe.name}")
                files[layer_file(recipe)] = scratch / recipe.folder_name
                pack_layer(cache, recipe, scratch / recipe.folder_name)
            progress.step(f"Writing {file}")
            digest = write_bundle(scratch / "bundle", files)
            rename_durably(scratch / "bundle", file)
    print(f"{digest}  {file}")


def _images(archives: tuple[Path, ...]) -> dict[str, Path]:
    for archive in archives:
        if not archive.is_file():
            raise UserError(
                f"There is no file {archive}. --image takes an archive, as from "
                f"`docker save -o FILE {shlex.quote(str(archive))}`."
            )
        try:
            with (
                working(f"Checking {archive}"),
                archive.open("rb") as stream,
                tar_files(stream) as files,
            ):
                saved_images(files)
        except ImageError as error:
            raise UserError(f"Cannot carry {archive}. {error}") from None
    return {f"{IMAGES}/{number:04}-{each.name}": each for number, each in enumerate(archives, 1)}


def _charts(settings: Settings, charts: tuple[Path, ...], scratch: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for chart in charts:
        archive = packaged(settings, chart)
        if len(archive) > MAX_ARCHIVE_BYTES:
            limit = MAX_ARCHIVE_BYTES // 1024
            raise UserError(f"Cannot carry {chart}. An add-on's chart may have {limit} KiB.")
        try:
            about, _, _ = read_chart(archive)
            name = f"{addon_name(about)[0]}-{addon_version(about.get('version'))}.tgz"
        except AwsError as error:
            raise UserError(f"Cannot carry {chart}. {error.message}") from None
        if f"{CHARTS}/{name}" in files:
            raise UserError(f"Cannot carry {chart}. Another --chart is {name} too.")
        files[f"{CHARTS}/{name}"] = scratch / name
        (scratch / name).write_bytes(archive)
    return files
