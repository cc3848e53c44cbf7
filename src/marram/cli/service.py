"""`marram up`, `serve`, `restart`, `status` and `down`."""

from collections.abc import Sequence
from typing import Any

from marram.cli.running import require_root
from marram.cli.setup import ensure_cache
from marram.cli.terminal import confirm, print_json, print_table, tell, working
from marram.daemon import health, lock
from marram.daemon.client_files import hand_over
from marram.daemon.errors import UserError
from marram.daemon.home import Home
from marram.daemon.launch import launch
from marram.daemon.requirements import check_host
from marram.daemon.settings import Settings, load_settings
from marram.daemon.units import Units, tell_systemd_ready
from marram.images.cache import Cache
from marram.images.releases import DEFAULT_MINOR


def up(*, address: str | None = None) -> None:
    """Start the service in the background, and return once it answers.

    Parameters
    ----------
    address
        Where other hosts will reach this one, for the first `marram host token`.
    """
    settings = prepare_host()
    home = settings.home
    if address:
        from marram.daemon.joining.addresses import checked_address

        address = checked_address(address)
    if pid := lock.holder(home):
        if not health.answers(home):
            raise UserError(
                f"Process {pid} runs {home.root}, but does not answer. See {home.log}, or run "
                "`sudo marram restart`."
            )
    else:
        with working("Starting the service"):
            start_service(settings)
    if address:
        home.address_file.write_text(address)
    hand_over(home)
    load_what_waits(home)
    print(f"Marram is up at {home.connection().endpoint}.")


def restart() -> None:
    """Restart only the service, as after an upgrade. Clusters and their pods go on running."""
    import asyncio

    from marram.daemon.founding import refuse_settings
    from marram.daemon.records import read_records
    from marram.daemon.shutdown import stop_service

    settings = prepare_host()
    home = settings.home
    if home.store.exists():
        # What this Marram would refuse must not cost the service that runs.
        refuse_settings(asyncio.run(read_records(home)), settings)
        with working("Stopping the service"):
            stop_service(settings)
    with working("Starting the service"):
        start_service(settings)
    hand_over(home)
    print(f"Marram is up at {home.connection().endpoint}.")


def serve() -> None:
    """Run the service in the foreground. Clusters go on running when it stops."""
    from marram.daemon import service

    service.serve(prepare_host(), on_ready=tell_systemd_ready)


def status(*, json: bool = False) -> None:
    """Show what runs, and what waits and why. The exit status is 1 if the service is down.

    Parameters
    ----------
    json
        Print JSON.
    """
    from marram.cli.admin import call_admin

    home = load_settings().home
    try:
        report = call_admin(home, "GetStatus")
    except UserError:
        if json:
            print_json({"running": False, "pid": None})
        raise
    if json:
        print_json(report)
    else:
        _print_report(report)


def down(*, destroy: bool = False, yes: bool = False) -> None:
    """Stop the service and all that it runs, and keep the data.

    Parameters
    ----------
    destroy
        Also delete every cluster, instance and record. The cache stays.
    yes
        Do not ask first.
    """
    settings = load_settings()
    home = settings.home
    require_root()
    # Either shows that the folder is Marram's, and not one that was named by mistake.
    if not (home.lock.exists() or home.store_key.exists()):
        tell(f"There is no installation in {home.root}.")
        return
    if home.store_access.exists():
        from marram.daemon.store_notices import notice_of_leaving

        if notice := notice_of_leaving(home, destroy=destroy):
            tell(notice)
    if destroy and not yes:
        confirm(f"Delete every cluster, instance and record in {home.root}?")

    from marram.daemon.shutdown import shut_down

    with working(f"{'Removing' if destroy else 'Stopping'} the service and all that it runs"):
        shut_down(settings, destroy=destroy)
    print("Marram is removed." if destroy else f"Marram is down. Its data is in {home.root}.")


def load_what_waits(home: Home) -> None:
    """The images and charts of a bundle that was installed while no service ran."""
    if home.bundled.is_dir():
        from marram.cli.bundled import load_bundled

        load_bundled(home)


def prepare_host(minors: Sequence[str] = ()) -> Settings:
    settings = load_settings()
    if errors := [finding for finding in check_host(settings) if finding.level == "error"]:
        raise UserError("\n".join(f"{error.detail} {error.remedy}" for error in errors))
    ensure_cache(settings, minors or Cache(settings.cache).minors() or [DEFAULT_MINOR])
    return settings


def start_service(settings: Settings) -> None:
    if (units := Units(settings)).in_charge:
        units.start()
    else:
        launch(settings)
    if not health.answers(settings.home):
        raise UserError(
            f"The service runs, but this host cannot reach {settings.home.connection().address} on "
            "port 443. Let outgoing connections to it through the host's firewall."
        )


def _print_report(report: dict[str, Any]) -> None:
    print(f"Marram is up at {report['endpoint']}, as process {report['pid']}.")
    if outage := report.get("store_outage"):
        print(f"{outage} What follows is as this host last saw it.")
    print(f"Workloads reserve {report['reserved_mib']} of {report['memory_mib']} MiB.")
    tables: dict[tuple[str, ...], list[tuple[Any, ...]]] = {
        ("CLUSTER", "REGION", "VERSION", "STATE", "ISSUES"): [
            (c["name"], c["region"], c["version"], c["state"], " ".join(c["issues"]) or None)
            for c in report["clusters"]
        ],
        ("INSTANCE", "REGION", "STATE"): [
            (i["id"], i["region"], i["state"]) for i in report["instances"]
        ],
        ("LEFTOVER VOLUME", "REGION", "GIB", "OF THE DELETED CLUSTER"): [
            (v["id"], v["region"], v["size_gib"], v["cluster"]) for v in report["leftover_volumes"]
        ],
        ("RECONCILER", "KEY", "WAITS FOR"): [
            (" on ".join(filter(None, (w["reconciler"], w.get("host")))), w["key"], w["for"])
            for w in report["waiting"]
        ],
    }
    for header, rows in tables.items():
        if rows:
            print()
            print_table([header, *rows])
