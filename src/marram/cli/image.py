"""`marram image`."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, cast

from cyclopts import App, Parameter

from marram.cli.admin import call_admin
from marram.cli.running import require_service
from marram.cli.terminal import Progress, confirm, mebibytes, print_listing, to_the_second
from marram.daemon.errors import UserError
from marram.daemon.settings import load_settings
from marram.images.errors import ImageError
from marram.images.references import parse_reference
from marram.images.saved import saved_images
from marram.images.tar_files import tar_files

STANDARD_INPUT = Path("-")

image = App(name="image", help="Images that every node can run with no registry in reach.")


@image.command
def load(
    file: Annotated[Path, Parameter(allow_leading_hyphen=True)], /, *, name: str | None = None
) -> None:
    """Load the images in an archive, under their own names.

    Parameters
    ----------
    file
        What `docker save` wrote, or an OCI archive. It may be compressed. `-` is standard input.
    name
        A name for the archive's only image, in place of any that it has.
    """
    from marram.cli.image_upload import uploader

    home = load_settings().home
    reference = None if name is None else parse_reference(name)
    label = "standard input" if file == STANDARD_INPUT else str(file)
    require_service(home)
    with _opened(file) as stream, Progress() as progress:
        progress.step(f"Checking {label}")
        try:
            with tar_files(stream) as files:
                images = saved_images(files, reference)
                with uploader(home) as upload:
                    for each in images:
                        progress.step(f"Loading {each.name}")
                        upload(each)
        except ImageError as error:
            raise UserError(f"Cannot load {label}. {error}") from None
    for each in images:
        print(each.name)


@image.command(name="list")
def list_images(*, json: bool = False) -> None:
    """List the images that were loaded.

    Parameters
    ----------
    json
        Print them as JSON.
    """
    images = call_admin(load_settings().home, "ListImages")
    print_listing(
        images,
        "name digest mib loaded",
        json=json,
        cells=lambda each: {
            "mib": mebibytes(each["size"]),
            "loaded": to_the_second(each["loaded"]),
        },
    )


@image.command
def remove(name: str, /, *more: str, yes: bool = False) -> None:
    """Forget loaded images. A node that has already pulled one keeps its copy.

    Parameters
    ----------
    name
        An image's name, such as nginx:1.27.
    more
        Other images' names.
    yes
        Do not ask first.
    """
    names = [str(parse_reference(each)) for each in (name, *more)]
    if not yes:
        confirm(f"Remove {', '.join(names)}?")
    call_admin(load_settings().home, "RemoveImages", names=names)


@contextmanager
def _opened(file: Path) -> Iterator[io.BufferedReader]:
    if file == STANDARD_INPUT:
        if sys.stdin.isatty():
            raise UserError("Pipe an archive in: `docker save IMAGE | marram image load -`.")
        yield cast(io.BufferedReader, sys.stdin.buffer)
    elif file.is_dir():
        raise UserError(
            f"{file} is a folder. For an OCI layout, run `tar -cC FOLDER . | marram image load -`."
        )
    else:
        with file.open("rb") as stream:
            yield stream
