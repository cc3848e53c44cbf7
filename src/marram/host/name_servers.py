"""CoreDNS, once in each VPC and once on the host. Names resolve with the service down.

A VPC's server forwards to the host's, which is in the host's own network namespace and so can
use a resolver that listens only on loopback.
"""

import asyncio
import hashlib
import json
from collections.abc import Iterable
from ipaddress import ip_address
from pathlib import Path

from marram.cloud.installation import Installation
from marram.host.aws_names import aws_name_templates
from marram.host.sandboxes import Sandboxes, guest_command, write_files
from marram.host.site import Site
from marram.linux.oci import Spec
from marram.linux.programs import Program

HOST_PORT = 15353
"""Not 53, which a resolver of the host's may hold on every address."""

LOCAL_NAMES = "hosts /mnt/hosts {\n ttl 5\n reload 1s\n fallthrough\n}"


def vpc_corefile(addresses: Iterable[str], installation: Installation) -> str:
    aws = aws_name_templates(installation.let_through)
    forward = f"forward . {installation.host_address}:{HOST_PORT}"
    return f". {{\nbind {' '.join(addresses)}\n{aws}\n{LOCAL_NAMES}\n{forward}\n}}\n"


def host_corefile(address: str, domain: str, resolv_conf: str) -> str:
    """Names in Marram's own zones that a VPC does not know are not asked of anyone else."""
    own_zones = f"{domain} ec2.internal compute.internal"
    upstreams = " ".join(_name_servers(resolv_conf)) or "127.0.0.1"
    return (
        f".:{HOST_PORT} {{\nbind {address}\n{LOCAL_NAMES}\n"
        f"template ANY ANY {own_zones} {{\n rcode NXDOMAIN\n}}\n"
        f"forward . {upstreams} {{\n policy sequential\n}}\n}}\n"
    )


def _name_servers(resolv_conf: str) -> Iterable[str]:
    for words in map(str.split, resolv_conf.splitlines()):
        # CoreDNS takes no address with a zone.
        if len(words) > 1 and words[0] == "nameserver" and "%" not in words[1]:
            try:
                yield str(ip_address(words[1]))
            except ValueError:
                continue


async def run_name_server(
    site: Site, sandboxes: Sandboxes, id: str, network: Path | None, corefile: str, hosts: str
) -> None:
    folder = sandboxes.folder(id)
    program = Program(name="coredns", command=["coredns", "-conf", "/mnt/Corefile"])
    files = {"Corefile": corefile, "hosts": hosts, "programs.json": json.dumps([program])}
    config = write_files(folder / "config", files)
    generation = hashlib.sha256(corefile.encode()).hexdigest()
    if await sandboxes.generation(id) != generation:
        await sandboxes.stop(id, grace_seconds=0)
        spec = Spec(
            command=guest_command("programs", "/mnt/programs.json"),
            layers=await asyncio.to_thread(site.cache.layers, None),
            hostname="dns",
            network=network,
            console=folder / "console",
            generation=generation,
            folders={"/var": write_files(folder / "var", {})},
            read_only={"/mnt": config},
        )
        await sandboxes.start(id, spec)
