"""Gives a source's files as a folder: from a checkout at hand, from git, or from a chart's home."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from marram.gitops import charts, git
from marram.gitops.cache import ContentCache, digest
from marram.gitops.credentials import Credentials
from marram.gitops.errors import RenderError, Unavailable, Unreachable
from marram.gitops.files import Checkout, read_mapping
from marram.gitops.programs import Tools
from marram.gitops.urls import host_of, same_repository, without_password
from marram.gitops.versions import is_exact

__all__ = ["Checkout", "Repositories", "same_repository"]


class Repositories:
    """Until `refresh`, a branch keeps its commit, and a host that was silent is not asked again."""

    def __init__(
        self,
        cache: Path,
        tools: Tools | None = None,
        credentials: Credentials | None = None,
        local: Mapping[str, Path] | None = None,
    ) -> None:
        self.cache = ContentCache(cache)
        self.tools = tools or Tools()
        self.credentials = credentials or Credentials()
        self.local = dict(local or {})
        """Folders that stand for repositories, whatever the revision."""
        self.refresh()

    def refresh(self) -> None:
        self._resolved: dict[str, str] = {}
        self._silent: dict[str, str] = {}

    def open(self, url: str, revision: str = "") -> Checkout:
        for known, folder in self.local.items():
            if same_repository(known, url):
                return Checkout(folder.resolve())
        login, resolved = self.credentials.login(url), self._resolved
        subject = f"The repository {url}"

        def export(scratch: Path) -> Path:
            (scratch / "files").mkdir()
            with self._reaching(url, subject):
                git.export(url, resolved[name], scratch / "files", login.git_variables(scratch))
            return scratch / "files"

        with self.cache.lock(name := digest(url, revision)):
            if name not in resolved:
                with self._reaching(url, subject), self.cache.scratch() as scratch:
                    resolved[name] = git.resolve(
                        url, revision, scratch, login.git_variables(scratch)
                    )
        return Checkout(
            self.cache.entry(digest("git", url, resolved[name]), export), resolved[name]
        )

    def open_chart(
        self, url: str, chart: str, version: str, pass_credentials: bool = False
    ) -> Checkout:
        """The chart is the checkout's top folder."""
        login, resolved = self.credentials.login(url), self._resolved

        def pull(scratch: Path) -> Path:
            with self._reaching(url, f"The chart {chart} {version} of {url}".replace("  ", " ")):
                return charts.pull(self.tools, login, chart, version, pass_credentials, scratch)

        if is_exact(version):
            return Checkout(self.cache.entry(digest("chart", url, chart, version), pull), version)
        with self.cache.lock(name := digest(url, chart, version)):
            if name not in resolved:
                with self.cache.scratch() as scratch:
                    folder = pull(scratch)
                    about = read_mapping((folder / "Chart.yaml").read_bytes(), "Chart.yaml")
                    resolved[name] = str(about["version"])
                    self.cache.entry(digest("chart", url, chart, resolved[name]), lambda _: folder)
        key = digest("chart", url, chart, resolved[name])
        return Checkout(self.cache.entry(key, pull), resolved[name])

    @contextmanager
    def _reaching(self, url: str, subject: str) -> Iterator[None]:
        host, silent = host_of(url), self._silent
        try:
            if "\0" in subject or not url.strip():
                raise RenderError("its URL is empty or malformed")
            if host in silent:
                raise Unreachable(silent[host])
            yield
        except RenderError as error:
            cause = str(error)
            if isinstance(error, Unreachable) and host:
                cause = silent.setdefault(host, f"{host} does not answer ({_gist(cause)})")
            raise Unavailable(without_password(f"{subject} cannot be fetched: {cause}.")) from None


def _gist(cause: str) -> str:
    """Without the rest of the URL, since it stands for every later request to the host."""
    return "its name does not resolve" if "not resolve" in cause else cause.rpartition(": ")[2]
