"""What a test holds of its cluster."""

import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Cluster:
    name: str
    region: str
    kubeconfig: Path
    """It has this cluster alone."""
    environment: Mapping[str, str] = field(repr=False)
    """All of a process's variables. Its repr leaves them out, since a CI job's hold secrets."""

    def run(self, *command: str | Path, **options: Any) -> str:
        """Its standard output. The options are those of `subprocess.run`."""
        __tracebackhide__ = True
        options["env"] = {**self.environment, **options.get("env", {})}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        if done.returncode != 0:
            failure = subprocess.CalledProcessError(
                done.returncode, command, done.stdout, done.stderr
            )
            failure.add_note(done.stderr.rstrip())
            raise failure
        output: str = done.stdout
        return output

    def kubectl(self, *arguments: str | Path, **options: Any) -> str:
        __tracebackhide__ = True
        return self.run("kubectl", *arguments, **options)
