"""Tells pods why their node has no password for a registry, which the kubelet only logs."""

import asyncio
import ssl
from contextlib import suppress

from marram.guest import kubelet
from marram.kube.client import KubeClient
from marram.kube.events import Events
from marram.kube.objects import KubeError, Object


def warn_waiting_pods(server: str, node: str, registry: str, cause: str) -> None:
    async def warn() -> None:
        tls = ssl.create_default_context(cafile=kubelet.CA_FILE)
        tls.load_cert_chain(kubelet.CERTIFICATE_FILE, kubelet.KEY_FILE)
        kube = KubeClient(server, tls)
        events = Events(kube, "ecr-credential-provider")
        try:
            pods = await kube.get(f"/api/v1/pods?fieldSelector=spec.nodeName={node}")
            for pod in pods["items"]:
                if _waits_for(pod, registry):
                    about = pod | {"apiVersion": "v1", "kind": "Pod"}
                    await events.warn(about, "FailedToGetECRCredentials", cause)
        finally:
            await kube.close()

    with suppress(KubeError):
        asyncio.run(warn())


def _waits_for(pod: Object, registry: str) -> bool:
    spec = pod["spec"]
    containers = [*spec.get("initContainers", []), *spec["containers"]]
    return (
        pod["status"].get("phase") == "Pending"
        and not spec.get("imagePullSecrets")
        and any(container["image"].startswith(f"{registry}/") for container in containers)
    )
