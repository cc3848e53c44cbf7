"""`marram install-service`."""

import sys
from pathlib import Path

from marram.cli.terminal import tell
from marram.daemon.settings import Settings, load_settings, overriding_variable
from marram.daemon.units import Units


def install_service(*, root: Path = Path("/"), undo: bool = False) -> None:
    """Have systemd start Marram at boot, restart it, and stop its workloads at shutdown.

    Parameters
    ----------
    root
        Write the units under this folder, and tell no systemd of them.
    undo
        Remove the units. What runs goes on running.
    """
    settings = load_settings()
    units = Units(settings, root.resolve())
    if undo:
        print(f"Removed {units.service}." if units.remove() else f"There is no {units.service}.")
        return
    units.install(Path(sys.argv[0]).absolute())
    for name in Settings.__struct_fields__:
        if name != "cache" and (variable := overriding_variable(name)):
            advice = f"Set {name} in {settings.home.settings_file}."
            tell(f"The unit does not have {variable}. {advice}")
    print(f"Wrote {units.service} and {units.workloads.name}, and enabled them.")
    if units.in_charge:
        print("Run `sudo marram restart` to hand the service to systemd now.")
