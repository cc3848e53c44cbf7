"""A machine's init: runs user data, and becomes a node if that names a cluster."""

import os
import subprocess
from pathlib import Path

from marram.guest import access, gpus, kernel, resident, user_data
from marram.guest.console import complain, say
from marram.guest.metadata import Metadata, persistently
from marram.guest.node import become_node
from marram.guest.readiness import listens
from marram.guest.site_settings import read_site_settings
from marram.guest.supervisor import Supervisor, wait_until

SCRIPTS = Path("/var/lib/marram/scripts")
NAME_SERVER = ("169.254.169.253", 53)
NAME_SERVER_SECONDS = 5


def await_name_server() -> None:
    """It starts with a VPC's first machine. A VPC without DNS support never answers."""
    host, port = NAME_SERVER
    wait_until(lambda: listens(port, host), at_most=NAME_SERVER_SECONDS)


def run_scripts_once(scripts: list[bytes], variables: dict[str, str]) -> None:
    """As with cloud-init, scripts run on an instance's first boot only."""
    if SCRIPTS.exists():
        return
    SCRIPTS.mkdir(parents=True)
    if scripts:
        await_name_server()
    for number, script in enumerate(scripts, 1):
        path = SCRIPTS / f"part-{number:03}"
        path.write_bytes(script)
        path.chmod(0o700)
        try:
            subprocess.run([path], check=True, env=os.environ | variables)
        except (OSError, subprocess.CalledProcessError) as error:
            complain(f"user data script {number} failed: {error}")


def read_launch() -> tuple[bytes, bytes]:
    """The user data, and the key pair's public key. Either may be empty."""
    metadata = Metadata()
    return metadata.optional("user-data"), metadata.optional("meta-data/public-keys/0/openssh-key")


def main() -> None:
    say("booting")
    kernel.prepare()
    run(Supervisor(), shrinks=True)


def run(supervisor: Supervisor, *, shrinks: bool = False) -> None:
    """With `shrinks`, a node ends as the resident, and the caller's own threads are lost."""
    raw, public_key = persistently("read metadata", read_launch)
    site = persistently("read the site's settings", read_site_settings)
    access.trust(site["authorities"].encode())
    if public_key:
        access.serve_ssh(supervisor, public_key)
    data = user_data.parse(raw)
    for problem in data.problems:
        complain(problem)
    gpus.install_hosts_driver()
    run_scripts_once(data.scripts, site["script_environment"])
    duties = become_node(supervisor, data.cluster, data, site) if data.cluster else None
    say("ready")
    if duties and shrinks:
        resident.take_over(supervisor, duties)
    supervisor.run_forever()


if __name__ == "__main__":
    main()
