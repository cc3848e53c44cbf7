"""Runs sandboxes with runc. They are no children of ours, and outlive the service."""

import json
import shlex
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from marram.linux.commands import TIMEOUT_SECONDS, CommandFailed, environment, run
from marram.linux.disks import MOUNT_OPTIONS
from marram.linux.loop_devices import LoopDevice, device_under
from marram.linux.loop_ranges import LoopRange
from marram.linux.mounts import thaw
from marram.linux.oci import DISK_MOUNT, GENERATION, Spec, oci_config

ROOT_DISK = "root"
_ON_ROOT_DISK = "var/lib/kubelet"


@dataclass(frozen=True)
class Running:
    pid: int
    generation: str
    paused: bool = False


@dataclass(frozen=True)
class Runc:
    program: Path
    state: Path
    """runc's own folder, where it records each sandbox's process and cgroups."""
    scope: str
    """Begins the name of every cgroup."""

    def start(self, name: str, bundle: Path, spec: Spec) -> None:
        # Under systemd, which owns the cgroup tree, each sandbox is a delegated scope unit.
        # Elsewhere a relative path puts it with the caller's own cgroup.
        cgroup = f"system.slice:{self.scope}:{name}" if has_systemd() else f"{self.scope}-{name}"
        (bundle / "config.json").write_text(json.dumps(oci_config(spec, cgroup)))
        launch = ["unshare", "--mount", "sh", "-ec", _mount_then_run(spec), "sh"]
        with spec.console.open("ab+") as console:
            before = console.tell()
            try:
                status = subprocess.run(
                    [*launch, *self.command("run", "--detach", name)],
                    stdin=subprocess.DEVNULL,
                    stdout=console,
                    stderr=console,
                    cwd=bundle,
                    env=environment(),
                    timeout=TIMEOUT_SECONDS,
                    start_new_session=True,
                ).returncode
            except subprocess.TimeoutExpired:
                raise CommandFailed(f"The sandbox did not start in {TIMEOUT_SECONDS} s.") from None
            if status != 0:
                console.seek(before)
                cause = " ".join(console.read(2000).decode(errors="replace").split())
                raise CommandFailed(f"The sandbox did not start: {cause}")

    def find(self, name: str) -> Running | None:
        if not self._is_noted(name):
            return None
        try:
            state = json.loads(run(*self.command("state", name)))
        except CommandFailed:
            if self._is_noted(name):
                raise
            return None  # Another caller has just deleted it.
        if state["status"] not in ("running", "paused"):
            return None
        return Running(state["pid"], state["annotations"][GENERATION], state["status"] == "paused")

    def thaw(self, name: str, volume: str | None = None) -> None:
        """Ends a pause, and a freeze of one disk or of all. A process that is held cannot die."""
        if running := self.find(name):
            # Each fails if there is nothing to end, or if the sandbox has just exited.
            if running.paused:
                with suppress(CommandFailed):
                    run(*self.command("resume", name))
            for disk, device in self.disks(name, running).items():
                if volume in (None, disk):
                    with suppress(OSError):
                        thaw(running.pid, device.device_number)

    def disks(self, name: str, running: Running) -> dict[str, LoopDevice]:
        """A machine's `ROOT_DISK`, and its volumes by their ids. Other sandboxes have none."""
        if (loops := self.loops(name)) is None:
            return {}
        root = device_under(Path(f"/proc/{running.pid}/root", _ON_ROOT_DISK))
        return loops.by_name() | ({ROOT_DISK: root} if root else {})

    def delete(self, name: str) -> None:
        """Kill what is left of it, and remove its cgroups and its loop devices."""
        if self._is_noted(name):
            run(*self.command("delete", "--force", name))
        elif (self.state / name).exists():
            shutil.rmtree(self.state / name)
        if loops := self.loops(name):
            loops.release()

    def claim_loops(self, name: str) -> LoopRange:
        """For a sandbox that is about to start."""
        return self.loops(name) or LoopRange.new(f"{self.scope}-{name}")

    def loops(self, name: str) -> LoopRange | None:
        return LoopRange.of(f"{self.scope}-{name}")

    def command(self, *arguments: str) -> list[str]:
        driver = ["--systemd-cgroup"] if has_systemd() else []
        return [str(self.program), "--root", str(self.state), *driver, *arguments]

    def _is_noted(self, name: str) -> bool:
        """A power cut may leave the note empty, and runc then refuses even to delete it."""
        with suppress(FileNotFoundError):
            return (self.state / name / "state.json").stat().st_size > 0
        return False


def _mount_then_run(spec: Spec) -> str:
    """A script to run in the bundle, in a mount namespace that only the sandbox inherits.

    So the host's mount table shows neither disk nor overlay, and there is nothing to unmount.
    """
    make = ["mkdir", "-p", "-m", "755"]
    steps = [[*make, "root", DISK_MOUNT]]
    options = "lowerdir=" + ":".join(map(str, spec.layers))
    if disk := spec.disk:
        steps.append(["mount", "-t", "ext4", "-o", MOUNT_OPTIONS, str(disk.file), DISK_MOUNT])
        steps += [[*make, f"{DISK_MOUNT}/{name}"] for name in disk.folders.values()]
    if spec.privileged:
        upper, work = (f"{DISK_MOUNT}/{name}" if disk else name for name in ("upper", "work"))
        steps.append([*make, upper, work])
        options += f",upperdir={upper},workdir={work}"
    steps.append(["mount", "-t", "overlay", "-o", options, "overlay", "root"])
    return "\n".join([*map(shlex.join, steps), 'exec "$@"'])


def has_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()
