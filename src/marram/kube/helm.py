"""Runs Helm with no cluster, and limits on its time, memory and output."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from marram.kube.documents import DocumentError, read_documents
from marram.kube.objects import Object

PATIENCE_SECONDS = 30
PULL_SECONDS = 300
MAX_MEMORY = 1 << 30
MAX_OUTPUT = 16 << 20
MAX_DOWNLOAD = 256 << 20
MAX_VALUES = 1_000_000


class HelmError(Exception):
    """In Helm's own words, where it had any."""


def names_an_archive(url: str) -> bool:
    """A signed URL has a query after its path."""
    return url.partition("?")[0].endswith((".tgz", ".tar.gz"))


@dataclass(frozen=True)
class Helm:
    program: Path

    def package(self, folder: Path) -> bytes:
        with tempfile.TemporaryDirectory() as scratch:
            self._run(Path(scratch), "package", str(folder.absolute()))
            (archive,) = Path(scratch).glob("*.tgz")
            return archive.read_bytes()

    def pull(self, source: str, name: str, version: str) -> bytes:
        """From a chart repository, an OCI registry or an archive's own URL.

        Only this gets the caller's environment, for its proxy, its roots and its registry logins.
        """
        if source.startswith("oci://"):
            chart = [f"{source.rstrip('/').removesuffix(f'/{name}')}/{name}"]
        else:
            chart = [source] if names_an_archive(source) else [name, f"--repo={source}"]
        with tempfile.TemporaryDirectory() as scratch:
            self._run(
                Path(scratch),
                *("pull", *chart, f"--version={version}"),
                environment={**os.environ, "HELM_CACHE_HOME": f"{scratch}/cache"},
                seconds=PULL_SECONDS,
                max_file=MAX_DOWNLOAD,
            )
            (archive,) = (each for each in Path(scratch).iterdir() if each.is_file())
            return archive.read_bytes()

    def render(
        self,
        archive: bytes,
        *,
        release: str,
        namespace: str,
        kubernetes: str,
        values: Object,
        api_versions: Iterable[str] = (),
    ) -> list[Object]:
        """The caller checks the values, since Helm would download what a schema refers to."""
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "chart.tgz").write_bytes(archive)
            Path(scratch, "values.json").write_text(json.dumps(values, ensure_ascii=False), "utf-8")
            text = self._run(
                Path(scratch),
                *("template", release, "./chart.tgz", "--values=values.json"),
                *(f"--namespace={namespace}", f"--kube-version={kubernetes}"),
                *("--include-crds", "--skip-tests", "--skip-schema-validation"),
                *(f"--api-versions={each}" for each in api_versions),
            )
        try:
            return read_documents(text, MAX_VALUES)
        except DocumentError as error:
            raise HelmError(f"What the chart renders cannot be read: {error}.") from None

    def _run(
        self,
        scratch: Path,
        *arguments: str,
        environment: Mapping[str, str] | None = None,
        seconds: int = PATIENCE_SECONDS,
        max_file: int = MAX_OUTPUT,
    ) -> str:
        limits = ["/usr/bin/prlimit", f"--data={MAX_MEMORY}", f"--fsize={max_file}", "--core=0"]
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            try:
                result = subprocess.run(
                    [*limits, self.program, *arguments],
                    cwd=scratch,
                    env=environment or {},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=errors,
                    timeout=seconds,
                    check=False,
                )
            except subprocess.TimeoutExpired:
                raise HelmError(f"Helm did not finish in {seconds} seconds.") from None
            if output.tell() >= MAX_OUTPUT:
                raise HelmError(f"The chart renders more than {MAX_OUTPUT >> 20} MiB.")
            wanted = errors if result.returncode else output
            wanted.seek(0)
            text = wanted.read().decode(errors="replace")
        if result.returncode:
            cause = text.rpartition("Error: ")[2].partition("\n\n")[0]
            raise HelmError(" ".join(cause.split())[:1000])
        return text
