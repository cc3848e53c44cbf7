"""Turns a machine into a node of a cluster."""

import json
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Thread

from marram.guest import gpus, kubelet, pod_network, registries
from marram.guest.console import complain, say
from marram.guest.joining import JoinAnswer, join, keep_certified, new_signing_request
from marram.guest.kernel import inotify_is_exhausted
from marram.guest.metadata import Metadata, persistently
from marram.guest.readiness import answers
from marram.guest.resident import Duties
from marram.guest.site_settings import SiteSettings
from marram.guest.supervisor import Supervisor, wait_until
from marram.guest.user_data import UserData

UNSYNCED = Path("/var/lib/containerd/unsynced")
"""While it exists, a power cut may leave the built-in images with empty files."""
API_SERVER_SECONDS = 120
SHORT_LOOK_SECONDS = 0.3
"""An API server that is starting takes connections, and leaves them waiting."""


@dataclass(frozen=True)
class Facts:
    name: str
    address: str
    provider_id: str
    labels: dict[str, str]


def become_node(supervisor: Supervisor, cluster: str, data: UserData, site: SiteSettings) -> Duties:
    if inotify_is_exhausted():
        # containerd would start without its CRI plugin, and only warn.
        complain("the host has no inotify instances left: raise fs.inotify.max_user_instances")
        wait_until(lambda: not inotify_is_exhausted())
    _write("/etc/containerd/config.toml", kubelet.CONTAINERD_CONFIG)
    for path, text in registries.hosts_files(site["mirrors"]).items():
        _write(path, text)
    if UNSYNCED.exists():
        shutil.rmtree(UNSYNCED.parent, ignore_errors=True)
    pod_network.forget_pods()
    supervisor.start("containerd", ["containerd"], site["containerd_environment"])

    facts = persistently("read metadata", _read_facts)
    Path(kubelet.KEY_FILE).parent.mkdir(parents=True, exist_ok=True)
    signing_request = new_signing_request(Path(kubelet.KEY_FILE))
    ask = partial(join, cluster, signing_request)
    answer = persistently(f"join cluster {cluster}", ask)
    say(f"joined cluster {cluster} as {facts.name}")
    pod_network.configure(answer, facts.address)
    _configure_kubelet(answer, facts, data)
    renewal = ask, Path(kubelet.CERTIFICATE_FILE), answer["renew_at"]
    Thread(target=keep_certified, args=renewal, daemon=True).start()
    _install_credential_provider(site["ecr_registries"], facts.name, answer["server"])

    wait_until(Path(kubelet.CONTAINERD_SOCKET).exists)
    persistently("import the built-in images", _import_images)
    api_answers = partial(answers, 443, answer["server"].removeprefix("https://"))
    # Chores fill a wait for the API server, and otherwise must not hold the kubelet up.
    are_kept = False
    if not api_answers(SHORT_LOOK_SECONDS):
        with suppress(OSError):
            _keep_images()
            are_kept = True
        # A kubelet that finds nobody backs off, for longer each time. It need not wait for
        # readiness, which comes within the second that it idles before it asks for pods.
        wait_until(api_answers, 0.1, at_most=API_SERVER_SECONDS)
    command = kubelet.kubelet_command(facts.name, facts.address, facts.labels)
    supervisor.start("kubelet", command + kubelet.with_taints_joined(data.kubelet_flags))
    if not are_kept:
        persistently("sync and pin the built-in images", _keep_images)
    return Duties(
        cluster=cluster,
        signing_request=signing_request,
        certificate_file=kubelet.CERTIFICATE_FILE,
        renew_at=answer["renew_at"],
        answer=answer,
        address=facts.address,
    )


def _read_facts() -> Facts:
    metadata = Metadata()
    zone = metadata.text("placement/availability-zone")
    return Facts(
        name=metadata.text("local-hostname"),
        address=metadata.text("local-ipv4"),
        provider_id=f"aws:///{zone}/{metadata.text('instance-id')}",
        labels={
            "topology.kubernetes.io/region": metadata.text("placement/region"),
            "topology.kubernetes.io/zone": zone,
            "node.kubernetes.io/instance-type": metadata.text("instance-type"),
            **gpus.node_labels(),
        },
    )


def _configure_kubelet(answer: JoinAnswer, facts: Facts, data: UserData) -> None:
    max_pods = pod_network.max_pods(answer)
    config = kubelet.kubelet_config(answer["cluster_dns"], max_pods, facts.provider_id)
    config = kubelet.merged(config, data.kubelet_config)
    _write(kubelet.CONFIG_FILE, json.dumps(config, indent=2, default=str))
    _write(kubelet.CA_FILE, answer["ca_certificate"])
    _write(kubelet.CERTIFICATE_FILE, answer["certificate"])
    Path(kubelet.ROTATED_FILE).unlink(missing_ok=True)
    _write(kubelet.KUBECONFIG_FILE, kubelet.node_kubeconfig(answer["server"]))


def _install_credential_provider(patterns: list[str], node: str, server: str) -> None:
    config = registries.provider_config(patterns, node, server)
    _write(registries.PROVIDER_CONFIG_FILE, json.dumps(config, indent=2))
    _write(registries.PROVIDER, registries.PROVIDER_SCRIPT)
    registries.PROVIDER.chmod(0o755)


def _import_images() -> None:
    UNSYNCED.touch()
    _run(*kubelet.IMPORT_IMAGES)


def _keep_images() -> None:
    _run("sync", "--file-system", str(UNSYNCED.parent))
    UNSYNCED.unlink(missing_ok=True)
    # A kubelet that is short of disk deletes unused images, and no registry has these.
    for name in _run(*kubelet.IMAGES, "list", "--quiet").split():
        if name.startswith(kubelet.BUILT_IN_PREFIX):
            _run(*kubelet.IMAGES, "label", name, kubelet.PINNED)


def _run(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        raise OSError(result.stderr.strip())
    return result.stdout


def _write(name: str | Path, text: str) -> None:
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
