"""What `marram platform check` and `install` share: their options, and their renderer."""

import gc
import io
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from marram.daemon.errors import UserError

if TYPE_CHECKING:
    from marram.gitops.platform import Platform
    from marram.gitops.programs import Tools
    from marram.gitops.rendering import Renderer

Repeated = Annotated[list[str], Parameter(json_list=False)]


@Parameter(name="*")
@dataclass(frozen=True)
class Options:
    root: str = ""
    """The root chart or folder, within PATH. The default is `root`."""
    size: str = ""
    """Adds the root's values_SIZE.yaml."""
    values: Repeated = field(default_factory=list)
    """A file of bootstrap values. It may be repeated, as may --set, --provides and --repository."""
    set: Repeated = field(default_factory=list)
    """A bootstrap value, as KEY=VALUE."""
    provides: Repeated = field(default_factory=list)
    """What exists before the install, as in secret/NAMESPACE/NAME."""
    repository: Repeated = field(default_factory=list)
    """Another URL that is this checkout, besides its remotes and the root's own source."""
    kubernetes: str = ""
    """The version that charts are told. The default is that of a new Marram cluster."""


def escape_unwritable() -> None:
    """A tree's names are printed, and the locale may lack their letters."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def load_platform(path: Path, options: Options) -> "Platform":
    from marram.gitops.errors import RenderError
    from marram.gitops.platform import Settings, read_platform
    from marram.images.releases import DEFAULT_MINOR

    given = Settings(
        root=options.root,
        size=options.size,
        values=tuple(options.values),
        set=tuple(options.set),
        provides=tuple(options.provides),
        repositories=tuple(options.repository),
        kubernetes=options.kubernetes,
    )
    try:
        return read_platform(path, given, DEFAULT_MINOR)
    except RenderError as error:
        raise UserError(str(error)) from None


@contextmanager
def open_renderer(platform: "Platform") -> Iterator["Renderer"]:
    """Its cache is the user's own. A RenderError that escapes becomes a UserError."""
    from marram.gitops.errors import RenderError
    from marram.gitops.rendering import Renderer
    from marram.gitops.repositories import Repositories
    from marram.images.tools import can_write

    with ExitStack() as stack:
        own = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "marram")  # noqa: PTH111
        if not own.is_absolute() or not can_write(own):
            own = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(_tuned_for_parsing())
        renderer = Renderer(Repositories(own / "platform", _tools(own / "tools")))
        try:
            yield renderer
        except RenderError as error:
            raise UserError(str(error)) from None
        renderer.trim()


@contextmanager
def _tuned_for_parsing() -> Iterator[None]:
    """Parsing makes millions of objects and no cycle, and must not keep other threads waiting."""
    thresholds, interval = gc.get_threshold(), sys.getswitchinterval()
    gc.set_threshold(1_000_000)
    sys.setswitchinterval(0.0002)
    try:
        yield
    finally:
        gc.freeze()  # or the collector would now go through them all, and again at exit
        gc.set_threshold(*thresholds)
        sys.setswitchinterval(interval)


def _tools(own: Path) -> "Tools":
    from marram.daemon.settings import Settings, load_home, load_settings
    from marram.gitops.programs import Tools
    from marram.images.cache import Cache
    from marram.images.tools import HELM, KUSTOMIZE, cache_for, fetch_tool

    try:
        shared = load_settings().cache
    except UserError:  # the settings may be for root's eyes only
        shared = Path(os.environ.get("MARRAM_CACHE") or Settings(home=load_home()).cache)
    wanted = {}
    for name, recipe in {"helm": HELM, "kustomize": KUSTOMIZE}.items():
        cache = cache_for(recipe, Cache(shared), Cache(own))
        wanted[cache.tree(recipe) / "bin" / name] = cache, recipe
    lock = threading.Lock()

    def fetch(program: Path) -> None:
        cache, recipe = wanted[program]
        with lock:
            if not cache.has(recipe):
                print(f"Fetching {recipe.name} into {cache.root}", file=sys.stderr)
                fetch_tool(cache, recipe)

    helm, kustomize = wanted
    return Tools(helm, kustomize, fetch)
