"""Runs Helm, Kustomize and git, with limits on their time, memory and output."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from marram.gitops.errors import RenderError, Unreachable
from marram.gitops.urls import without_password

PATIENCE_SECONDS = 120
MAX_MEMORY = 2 << 30
MAX_OUTPUT = 64 << 20
MAX_FILE = 2 << 30

# Helm looks for a kubeconfig, and a credential helper may look for AWS's files.
_OUT_OF_BOUNDS = ("KUBECONFIG", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE")
# These would lead git to the user's own repository.
_IN_GIT_HOOKS = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
_UNATTENDED = {
    "LC_ALL": "C",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_HTTP_LOW_SPEED_LIMIT": "1",
    "GIT_HTTP_LOW_SPEED_TIME": "60",
    "SSH_ASKPASS": "false",
    "SSH_ASKPASS_REQUIRE": "force",
}
# Helm and Kustomize exit within moments, so garbage is not worth collecting until there is much.
_LAZY_COLLECTION = {"GOGC": "400", "GOMEMLIMIT": str(MAX_MEMORY // 4)}
_NO_ANSWER = re.compile(
    r"dial tcp|could not resolve|failed to connect|connect to host|proxyconnect", re.IGNORECASE
)


@dataclass(frozen=True)
class Tools:
    helm: Path = Path("helm")
    kustomize: Path = Path("kustomize")
    fetch: Callable[[Path], None] = lambda program: None
    """Called before either runs, so that a tree gets only the tools that it uses."""

    def ready(self, program: Path) -> Path:
        self.fetch(program)
        return program


def run(
    program: Path | str,
    *arguments: str,
    folder: Path,
    online: Mapping[str, str] | None = None,
    stdin: bytes = b"",
) -> bytes:
    """With `online` it gets those variables and the caller's, for proxies, roots and logins."""
    name = Path(program).name
    environment = {"PATH": os.environ.get("PATH", os.defpath)}
    if online is not None:
        inherited = {key: value for key, value in os.environ.items() if key not in _IN_GIT_HOOKS}
        environment = {**inherited, **_UNATTENDED, **online}
    max_file = MAX_OUTPUT if online is None else MAX_FILE
    limits = ["prlimit", f"--data={MAX_MEMORY}", f"--fsize={max_file}", "--core=0"]
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(
            [*limits, program, *arguments],
            cwd=folder,
            env=environment | _LAZY_COLLECTION | dict.fromkeys(_OUT_OF_BOUNDS, os.devnull),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.PIPE,
        ) as process,
    ):
        try:
            _, errors = process.communicate(stdin, timeout=PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            failure = RenderError if online is None else Unreachable
            raise failure(f"{name} did not finish in {PATIENCE_SECONDS} seconds") from None
        if output.tell() >= MAX_OUTPUT:
            raise RenderError(f"{name} wrote more than {MAX_OUTPUT >> 20} MiB")
        if process.returncode:
            cause = _cause(errors.decode(errors="replace")) or f"status {process.returncode}"
            is_silent = online is not None and _NO_ANSWER.search(cause)
            raise (Unreachable if is_silent else RenderError)(f"{name}: {cause}")
        output.seek(0)
        return output.read()


def _cause(errors: str) -> str:
    text = re.split(r"^Error: ", errors, flags=re.MULTILINE)[-1].partition("\n\n")[0]
    return without_password(" ".join(text.split())[:1000]).rstrip(".")
