"""`marram setup --from`. A bundle's images and charts wait in the home until the service runs."""

import shutil
from pathlib import Path, PurePosixPath
from typing import Any

from marram.cli import addon, image
from marram.cli.running import require_root
from marram.cli.terminal import Progress, tell
from marram.cloud.eks.addon_catalogue import built_in_offer, check_label
from marram.cloud.eks.addon_charts import read_chart
from marram.cloud.eks.addon_upstream import UPSTREAM
from marram.cloud.eks.errors import invalid_parameter
from marram.daemon import health, lock
from marram.daemon.errors import UserError
from marram.daemon.home import Home
from marram.daemon.settings import Settings
from marram.images.bundles.layers import add_layers
from marram.images.bundles.manifest import CHARTS, IMAGES
from marram.images.bundles.reading import Bundle
from marram.images.cache import Cache, make_public_folder
from marram.images.errors import ImageError
from marram.linux.durable import rename_durably
from marram.web.admin.addons import MAX_NAME_LENGTH
from marram.wire.errors import AwsError


def install_bundle(settings: Settings, path: Path, sha256: str | None) -> None:
    require_root("add to the cache")
    home = settings.home
    with path.open("rb") as file, Progress() as progress:
        try:
            progress.step(f"Checking {path}")
            bundle = Bundle(file, sha256)
            add_layers(Cache(settings.cache), bundle, progress.step)
            _keep_for_service(home, bundle)
        except ImageError as error:
            raise UserError(f"Cannot install {path}. {error}") from None
    if not home.bundled.is_dir():
        return
    if not (lock.holder(home) and health.answers(home)):
        print("Its images and charts will be loaded by `sudo marram up`.")
    elif not load_bundled(home):
        raise UserError("The cache is installed, but not all of the images and charts are.")


def load_bundled(home: Home) -> bool:
    """Whether all were loaded. One that was not stays for the next time, and stops no other."""
    left = []
    for file in sorted(home.bundled.glob("*/*")):
        try:
            if file.parent.name == IMAGES:
                image.load(file)
            else:
                _offer(file)
        except (UserError, ImageError, AwsError) as error:
            tell(f"marram: {error}\nTo give up on that, delete {file}.")
            left.append(file)
        else:
            file.unlink()
    if not left:
        shutil.rmtree(home.bundled)
    return not left


def addon_name(about: dict[str, Any]) -> tuple[str, bool]:
    """For a Chart.yaml, and whether it is one that `marram addon fetch` knows."""
    name = str(about.get("name", ""))
    for known, upstream in UPSTREAM.items():
        if name == (upstream.chart or known):
            return known, True
    check_label("chart's name", name, MAX_NAME_LENGTH)
    if built_in_offer(name):
        raise invalid_parameter(f"The add-on {name} is built in. Give the chart another name.")
    return name, False


def _offer(chart: Path) -> None:
    name, is_upstream = addon_name(read_chart(chart.read_bytes())[0])
    if is_upstream:
        addon.fetch(name, source=str(chart))
    else:
        addon.register(chart)


def _keep_for_service(home: Home, bundle: Bundle) -> None:
    for folder in (IMAGES, CHARTS):
        for name in bundle.names_in(folder):
            make_public_folder(home.root)
            home.bundled.mkdir(0o700, exist_ok=True)
            (home.bundled / folder).mkdir(exist_ok=True)
            draft = home.bundled / "draft"
            with draft.open("wb") as file:
                file.writelines(bundle.chunks(name))
            # Another bundle's may be waiting under the same name.
            stamp = f"{draft.stat().st_mtime_ns}-{PurePosixPath(name).name[-100:]}"
            rename_durably(draft, home.bundled / folder / stamp)
