"""`marram platform check`, cold and after an edit, beside Helm run once for each application.

    python -m benchmarks.platform [--runs N] [PATH [OPTIONS OF THE CHECK]]

With no PATH it generates a tree. It works on a copy, and needs no root.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from unittest import mock

import yaml
from cyclopts import App

from benchmarks.figures import HEADER, RUNS, Figure
from benchmarks.platform_tree import generate_tree
from marram.cli.platform_options import Options, load_platform, open_renderer
from marram.gitops.growing import Grower
from marram.gitops.rendering import Capabilities
from marram.gitops.root import render_root
from marram.gitops.tree import Node


class Loader(yaml.CSafeLoader):
    """libyaml, taught the lone `=` that real CRDs have."""


Loader.add_constructor("tag:yaml.org,2002:value", Loader.construct_scalar)


def platform_figures(tree=None, options=(), runs=RUNS):
    with tempfile.TemporaryDirectory(prefix="marram-benchmark-") as scratch:
        folder, cache = Path(scratch, "tree"), Path(scratch, "cache")
        shutil.copytree(tree, folder, symlinks=True) if tree else generate_tree(folder)
        commands, files, edited = _by_hand(folder, options, Path(scratch))
        _check(folder, options, cache)
        times = []
        for run in range(runs):
            baseline = _timed(_render_in_turn, commands, files)
            shutil.rmtree(cache / "marram/platform", ignore_errors=True)
            cold = _timed(_check, folder, options, cache)
            edited.write_text(f"{edited.read_text()}\n# edit {run}\n")
            times.append((*baseline, *cold, *_timed(_check, folder, options, cache)))
    baseline, baseline_cpu, cold, cold_cpu, warm, warm_cpu = map(median, zip(*times, strict=True))
    return [
        Figure("seconds for a cold check", cold, baseline, at_most=1),
        Figure("seconds for a check after one edit", warm, baseline, at_most=0.2),
        Figure("CPU seconds for a cold check", cold_cpu, baseline_cpu),
        Figure("CPU seconds for a check after one edit", warm_cpu, baseline_cpu),
    ]


def _by_hand(folder, options, scratch):
    """A Helm command for each chart that renders, the plain manifests, and a file to edit."""
    parsing = App(default_command=_options, result_action="return_value")
    platform = load_platform(folder, parsing(list(options)))
    commands, files, charts = [], set(), []
    with (
        mock.patch.dict(os.environ, XDG_CACHE_HOME=str(scratch / "cache")),
        open_renderer(platform) as renderer,
        ThreadPoolExecutor() as pool,
    ):
        root = render_root(platform, renderer)
        grower = Grower(renderer, pool, platform.kubernetes)
        for node in grower.grow(Node(root.installer, rendered=root.rendered)).nodes:
            sources = zip(node.application.sources, node.rendered.source_types, strict=False)
            files |= {folder / m.file for m in node.rendered.manifests if m.line and node.is_local}
            for source in (each for each, kind in sources if kind == "Helm" and node.is_local):
                release = renderer.release(
                    source, node.application, Capabilities(platform.kubernetes)
                )
                command = [renderer.repositories.tools.helm, "template", folder / release.folder]
                for index, (_, content) in enumerate(release.values):
                    (values := scratch / f"{len(commands)}-{index}.yaml").write_bytes(content)
                    command.append(f"--values={values}")
                skip = ["--skip-schema-validation"] * bool(node.rendered.unverified)
                commands.append([*command, *release.flags, *skip])
                if (values := folder / release.folder / "values.yaml").is_file() and node.parent:
                    charts.append((sum(map(len, release.files.values())), values))
    return commands, files, sorted(charts)[len(charts) // 2][1]


def _options(*, options: Options = Options()):  # noqa: B008
    return options


def _render_in_turn(commands, files):
    for command in commands:
        output = subprocess.run(command, capture_output=True, check=True, env={}).stdout
        list(yaml.load_all(output, Loader))
    for file in files:
        list(yaml.load_all(file.read_bytes(), Loader))


def _check(folder, options, cache):
    program = Path(sys.executable).with_name("marram")
    command = [program, "platform", "check", folder, *options, "--json"]
    # An installed Marram has its bytecode, whatever this shell says.
    bytecode = {"PYTHONPYCACHEPREFIX": cache / "bytecode", "PYTHONDONTWRITEBYTECODE": ""}
    environment = os.environ | bytecode | {"XDG_CACHE_HOME": cache}
    done = subprocess.run(command, capture_output=True, env=environment)
    assert b'"findings"' in done.stdout, done.stderr.decode()


def _timed(work, *arguments):
    def cpu():
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(each.ru_utime + each.ru_stime for each in usages)

    start, spent = time.monotonic(), cpu()
    work(*arguments)
    return time.monotonic() - start, cpu() - spent


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.platform")
    parser.add_argument("--runs", type=int, default=RUNS)
    parser.add_argument("path", nargs="?", type=Path)
    parser.add_argument("options", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    figures = platform_figures(arguments.path, arguments.options, arguments.runs)
    print(HEADER, *figures, sep="\n")
    return any(figure.misses for figure in figures)


if __name__ == "__main__":
    sys.exit(main())
