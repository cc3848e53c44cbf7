"""Fetches one commit of a git repository."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from marram.gitops.errors import RenderError
from marram.gitops.programs import run
from marram.gitops.versions import newest_allowed

_COMMIT = re.compile(r"[0-9a-f]{40}")
_SHORT_COMMIT = re.compile(r"[0-9a-f]{7,39}")


def resolve(url: str, revision: str, scratch: Path, variables: Mapping[str, str]) -> str:
    """The commit that a branch, a tag, a range of versions or HEAD stands for now."""
    if _COMMIT.fullmatch(revision):
        return revision
    listing = _git(scratch, variables, "ls-remote", "--", url)
    commits = {}
    # An annotated tag's second line has its commit.
    for commit, _, name in (line.partition("\t") for line in listing.splitlines()):
        commits[name.removesuffix("^{}")] = commit
    revision = revision or "HEAD"
    tags = [name.removeprefix("refs/tags/") for name in commits if name.startswith("refs/tags/")]
    names = (revision, f"refs/heads/{revision}", f"refs/tags/{revision}")
    for name in (*names, f"refs/tags/{newest_allowed(revision, tags)}"):
        if name in commits:
            return commits[name]
    if _SHORT_COMMIT.fullmatch(revision):
        _fetch_history(url, scratch, variables)
        return _git(scratch, variables, "rev-parse", "--verify", f"{revision}^{{commit}}").strip()
    raise RenderError(f"it has no branch or tag {revision}")


def export(url: str, commit: str, folder: Path, variables: Mapping[str, str]) -> None:
    """Fills an empty folder with the commit's files, and its submodules'."""
    _git(folder, variables, "init", "--quiet", "--template=")
    try:
        _git(folder, variables, "fetch", "--quiet", "--depth=1", "--", url, commit)
    except RenderError as error:
        # Some servers give only whole branches.
        if not re.search(r"unadvertised|shallow|not our ref", str(error)):
            raise
        _fetch_history(url, folder, variables)
    _git(folder, variables, "-c", "core.autocrlf=false", "checkout", "--quiet", commit, "--")
    if (folder / ".gitmodules").is_file():
        # The login is this repository's, and a submodule may be on anyone's server.
        scoped = {
            name: f"http.{_server(url)}.extraHeader" if value == "http.extraHeader" else value
            for name, value in variables.items()
        }
        _git(folder, variables, "remote", "add", "--", "origin", url)
        _git(folder, scoped, "submodule", "--quiet", "update", "--init", "--recursive")
    shutil.rmtree(folder / ".git")


def remotes(checkout: Path) -> list[str]:
    """The URLs of the repository whose top is this folder."""
    if not (checkout / ".git").exists() or not shutil.which("git"):
        return []
    # In CI the checkout often belongs to another user. Reading its settings runs nothing.
    listing = ("-c", f"safe.directory={checkout}", "config", "--get-regexp", r"^remote\..*\.url$")
    try:
        return [line.partition(" ")[2] for line in _git(checkout, {}, *listing).splitlines()]
    except RenderError:
        return []


def _server(url: str) -> str:
    return "/".join(url.split("/")[:3])


def _fetch_history(url: str, folder: Path, variables: Mapping[str, str]) -> None:
    _git(folder, variables, "init", "--quiet", "--template=")
    _git(folder, variables, "fetch", "--quiet", "--tags", "--", url, "refs/heads/*:refs/all/*")


def _git(folder: Path, variables: Mapping[str, str], *arguments: str) -> str:
    ceiling = {"GIT_CEILING_DIRECTORIES": str(folder.parent)}
    output = run("git", *arguments, folder=folder, online={**variables, **ceiling})
    return output.decode(errors="replace")
