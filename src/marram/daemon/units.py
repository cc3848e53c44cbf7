"""The systemd units of an installation.

One runs the service. Sandboxes are scopes of their own, so its restart spares them. The other runs
nothing, and is there to be stopped: at a shutdown it takes the workloads down in order.
"""

import os
import socket
from dataclasses import dataclass
from pathlib import Path

from marram.daemon.errors import UserError
from marram.daemon.settings import DEFAULT_HOME, Settings
from marram.host.site import Site
from marram.images.cache import Cache
from marram.linux.commands import CommandFailed, run
from marram.linux.durable import write_durably
from marram.linux.runc import has_systemd

_SERVICE = """\
# Written by `marram install-service`. Change it with `systemctl edit`.
[Unit]
Description=Marram
Requires={workloads}
After={workloads}
StartLimitIntervalSec=0

[Service]
Type=notify
Environment={environment}
ExecStart={program} serve
# After an upgrade, a start may first build a node image.
TimeoutStartSec=infinity
Restart=on-failure
RestartSec=2
# A helper that holds a volume frozen must live to thaw it.
KillMode=process

[Install]
WantedBy=multi-user.target
"""
_WORKLOADS = """\
# Written by `marram install-service`. Change it with `systemctl edit`.
[Unit]
Description=Marram's clusters and instances
After=network.target dbus.service
RequiresMountsFor={folders}

[Service]
Type=oneshot
RemainAfterExit=yes
Environment={environment}
ExecStop={program} down
TimeoutStopSec=180
"""


@dataclass(frozen=True)
class Units:
    settings: Settings
    root: Path = Path("/")

    @property
    def service(self) -> Path:
        home = self.settings.home
        scope = Site(home.state, Cache(self.settings.cache)).scope
        name = "marram" if home.root == Path(DEFAULT_HOME).resolve() else scope
        return self.root / f"etc/systemd/system/{name}.service"

    @property
    def workloads(self) -> Path:
        return self.service.with_stem(f"{self.service.stem}-workloads")

    @property
    def in_charge(self) -> bool:
        """Whether it is for systemd to start and stop the service."""
        return self._is_live and self.service.exists()

    def install(self, program: Path) -> None:
        home, cache = self.settings.home.root, self.settings.cache
        values = {
            "workloads": self.workloads.name,
            "program": _quoted(program),
            "folders": _quoted(home, cache, program),
            "environment": _quoted(f"MARRAM_HOME={home}", f"MARRAM_CACHE={cache}"),
        }
        self._at_boot.parent.mkdir(parents=True, exist_ok=True)
        self._at_boot.unlink(missing_ok=True)
        self._at_boot.symlink_to(Path("/", self.service.relative_to(self.root)))
        for path, template in ((self.workloads, _WORKLOADS), (self.service, _SERVICE)):
            write_durably(path, template.format_map(values), 0o644)
        if self._is_live:
            _systemctl("daemon-reload")

    def remove(self) -> bool:
        """Whether there were any. What runs goes on running."""
        found = [p for p in (self._at_boot, self.service, self.workloads) if os.path.lexists(p)]
        for path in found:
            path.unlink()
        if found and self._is_live:
            _systemctl("daemon-reload")
            if _state(self.workloads) == "active":
                _systemctl("stop", self.workloads.name)  # With its file gone, this runs nothing.
        return bool(found)

    def start(self) -> None:
        try:
            run("systemctl", "start", self.service.name)
        except CommandFailed as error:
            raise UserError(
                f"{error}. `journalctl -u {self.service.stem}` has the cause."
            ) from None

    def stop(self) -> None:
        # systemd may be stopping the workloads, with a start of the service queued behind that.
        if _state(self.service) not in ("inactive", "failed"):
            _systemctl("stop", self.service.name)

    @property
    def _at_boot(self) -> Path:
        return self.service.parent / "multi-user.target.wants" / self.service.name

    @property
    def _is_live(self) -> bool:
        return self.root == Path("/") and has_systemd()


def tell_systemd_ready() -> None:
    if address := os.environ.pop("NOTIFY_SOCKET", None):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
            notices.sendto(b"READY=1", "\0" + address[1:] if address[0] == "@" else address)


def _state(unit: Path) -> str:
    return _systemctl("show", "--property=ActiveState", "--value", unit.name).strip()


def _systemctl(*arguments: str) -> str:
    try:
        return run("systemctl", *arguments)
    except CommandFailed as error:
        raise UserError(str(error)) from None


def _quoted(*values: str | Path) -> str:
    words = list(map(str, values))
    for word in words:
        if not word.isprintable() or "\\" in word:
            raise UserError(f"A unit cannot hold {word!r}: it has a control character or a `\\`.")
    return " ".join('"' + word.replace('"', r"\"").replace("%", "%%") + '"' for word in words)
