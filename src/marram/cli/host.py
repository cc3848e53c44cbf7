"""`marram host`."""

import socket
import time
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any

from cyclopts import App

from marram.cli.admin import call_admin
from marram.cli.service import load_what_waits, prepare_host, start_service
from marram.cli.setup import ensure_nbd
from marram.cli.terminal import Item, Progress, confirm, print_listing, working
from marram.daemon.errors import UserError
from marram.daemon.home import Home
from marram.daemon.saved_text import saved_text
from marram.daemon.settings import load_settings

READY_SECONDS = 60

host = App(name="host", help="Add hosts to this installation, and take them out.")


@host.command
def token(*, address: str | None = None, minutes: float = 15) -> None:
    """Print a token with which one more host can join. The first moves the store to etcd.

    Parameters
    ----------
    address
        Where other hosts reach this one, if it has several addresses. The first token fixes it.
    minutes
        How long the token lasts: 15 unless given, and at most 1440.
    """
    if not 0 < minutes <= 1440:
        raise UserError(f"--minutes must be above 0 and at most 1440, not {minutes:g}.")
    settings = load_settings()
    ensure_nbd(settings)
    with working("Preparing the store for another host"):
        made = call_admin(settings.home, "CreateJoinToken", address=address, minutes=minutes)
    print(made["token"])


@host.command
def join(
    token: str, /, *, address: str | None = None, zone: str | None = None, name: str | None = None
) -> None:
    """Make this machine a host of the installation that gave the token, and start its service.

    Parameters
    ----------
    token
        From `marram host token` on any of its hosts, or @FILE to read it from a file.
    address
        Where the other hosts reach this one, if it has several addresses.
    zone
        a, b or c. The default is the one with the fewest hosts.
    name
        The default is this machine's host name.
    """
    from marram.daemon.founding import require_on_lan, require_unrouted
    from marram.daemon.joining.addresses import chosen_address, require_free_ports
    from marram.daemon.joining.applying import Applicant
    from marram.daemon.joining.messages import parse_token

    if token.startswith("@"):
        token = saved_text(Path(token[1:]))
    invitation, settings = parse_token(token), load_settings()
    home = settings.home
    if home.store_key.exists():
        raise UserError(
            f"{home.root} already holds an installation. If this host has joined, run `sudo marram "
            "up`. Otherwise remove it with `sudo marram down --destroy`, or set MARRAM_HOME."
        )
    name = name or socket.gethostname()
    applicant = Applicant(invitation, name, chosen_address(settings, address), zone)
    terms = applicant.terms()
    require_free_ports(applicant.address, terms.ports)
    require_unrouted(IPv4Network(terms.cidr))
    if terms.lan_cidr:
        require_on_lan(IPv4Network(terms.lan_cidr))
    prepare_host(terms.kubernetes)
    ensure_nbd(settings)
    with Progress() as progress:
        progress.step(f"Joining the installation at {invitation.address}")
        applicant.join(home)
        progress.step("Starting the service")
        start_service(settings)
        joined = _once_ready(home)
    load_what_waits(home)
    print(f"{joined['name']} has joined {home.connection().endpoint}, in zone {joined['zone']}.")


@host.command(name="list")
def list_hosts(*, json: bool = False) -> None:
    """List the hosts, with their state and what they hold.

    Parameters
    ----------
    json
        Print them as JSON.
    """
    hosts = call_admin(load_settings().home, "ListHosts")
    print_listing(hosts, "name address zone state mib holds", json=json, cells=_cells)


@host.command
def drain(name: str, /, *, undo: bool = False) -> None:
    """Place nothing more on a host, and move off it all that can be moved.

    Parameters
    ----------
    name
        The host's name, address or id.
    undo
        Put it back in service.
    """
    drained = call_admin(load_settings().home, "DrainHost", host=name, draining=not undo)
    if undo:
        print(f"{drained['name']} is in service.")
    elif held := _holdings(drained):
        print(f"{drained['name']} is draining, and holds {held}. `marram status` tells what waits.")
    else:
        print(f"{drained['name']} holds nothing, and takes nothing more.")


@host.command
def remove(name: str, /, *, force: bool = False, yes: bool = False) -> None:
    """Take a host that is drained, or lost for good, out of the installation.

    Parameters
    ----------
    name
        The host's name, address or id.
    force
        Even if it is up and holds something. Its instances end, and its volumes are lost.
    yes
        Do not ask first.
    """
    home = load_settings().home
    if not yes:
        confirm(f"Remove {name}, and give up any instance or volume that it still holds?")
    with working(f"Removing {name}"):
        call_admin(home, "RemoveHost", host=name, force=force)
    print(f"{name} is removed. If it still runs, run `sudo marram down --destroy` on it.")


def _once_ready(home: Home) -> dict[str, Any]:
    own, deadline = home.host_id_file.read_text(), time.monotonic() + READY_SECONDS
    while time.monotonic() < deadline:
        hosts: list[dict[str, Any]] = call_admin(home, "ListHosts")
        for each in hosts:
            if (each["id"], each["state"]) == (own, "ready"):
                return each
        time.sleep(0.1)
    raise UserError(f"This host has joined, but the leader does not see it. See {home.log}.")


def _cells(host: Item) -> Item:
    return {
        "state": ",".join([host["state"], *filter(host.get, ("draining", "leader"))]),
        "mib": f"{host['reserved_mib']}/{host['memory_mib']}",
        "holds": _holdings(host) or None,
    }


def _holdings(host: Item) -> str:
    return ", ".join(f"{count} {kind}{'s' * (count > 1)}" for kind, count in host["holds"].items())
