import pytest

from marram.daemon.settings import load_settings
from marram.gitops.applications import read_application
from marram.gitops.check import check
from marram.gitops.platform import Settings, read_platform
from marram.gitops.programs import Tools
from marram.gitops.rendering import Renderer
from marram.gitops.repositories import Repositories
from marram.images.cache import Cache
from marram.images.tools import HELM, KUSTOMIZE
from tests.support.platforms import URL, application, write


class Bench:
    """A checkout, and a renderer that knows it as URL and counts its runs of real tools."""

    def __init__(self, folder):
        self.folder, self.runs = folder / "checkout", []
        self.folder.mkdir()
        cache = Cache(load_settings().cache)
        tools = Tools(
            cache.tree(HELM) / "bin/helm", cache.tree(KUSTOMIZE) / "bin/kustomize", self._use
        )
        self.repositories = Repositories(folder / "cache", tools, local={URL: self.folder})
        self.renderer = Renderer(self.repositories)

    def _use(self, program):
        if not program.exists():
            # Only --quick can pass so: any other run has test_built_image, which then fails.
            pytest.skip(f"needs {program.name}, which `marram setup --all` fetches")
        self.runs.append(program.name)

    def write(self, files):
        write(self.folder, files)

    def render(self, files=None, source=(), **spec):
        self.write(files or {})
        return self.renderer.render(read_application(application("app", source=source, **spec)))

    def check(self, files=None, installing=False, **settings):
        self.write(files or {})
        return check(read_platform(self.folder, Settings(**settings)), self.renderer, installing)

    def check_apps(self, root=(), provides=(), **objects):
        """Each keyword is an application's folder. `root` replaces or adds Applications."""
        applications = {name: application(name) for name in objects}
        applications |= {each["metadata"]["name"]: each for each in root}
        files = {f"{name}/all.yaml": listed for name, listed in objects.items()}
        return self.check(files | {"root/all.yaml": [*applications.values()]}, provides=provides)


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
