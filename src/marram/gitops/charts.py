"""Pulls a chart from a chart repository or an OCI registry."""

import json
from functools import partial
from pathlib import Path

from marram.gitops.credentials import Login
from marram.gitops.programs import Tools, run
from marram.gitops.urls import host_of

_FILE_FLAGS = {"authority": "ca", "tlsClientCertData": "cert", "tlsClientCertKey": "key"}


def is_registry(url: str) -> bool:
    """Argo CD writes a registry of charts with no scheme."""
    return url.startswith("oci://") or "://" not in url


def pull(
    tools: Tools, login: Login, chart: str, version: str, pass_credentials: bool, scratch: Path
) -> Path:
    """The folder in `scratch` that it is unpacked in. With no `chart`, the URL names it."""
    url, members = login.url.rstrip("/"), login.members
    variables = login.proxy_variables | {"HELM_REPOSITORY_CACHE": str(scratch / "indexes")}
    helm = partial(run, tools.ready(tools.helm), folder=scratch, online=variables)
    flags = [f"--{f}-file={login.file(m, scratch)}" for m, f in _FILE_FLAGS.items() if m in members]
    if login.is_set("insecure"):
        flags.append("--insecure-skip-tls-verify")
    if is_registry(url):
        reference = f"oci://{url.removeprefix('oci://')}/{chart}".rstrip("/")
        if login.is_set("insecureOCIForceHttp"):
            flags.append("--plain-http")
        if "password" in members:
            logins = scratch / "registries.json"
            logins.write_text(json.dumps({"auths": {host_of(url): {"auth": login.basic}}}))
            variables["HELM_REGISTRY_CONFIG"] = str(logins)
    elif "password" in members:
        # `pull` takes a password only as an argument, which every user of the host can read.
        reference = f"private/{chart}"
        variables["HELM_REPOSITORY_CONFIG"] = str(scratch / "repositories.yaml")
        user = [f"--username={members.get('username', '')}", "--password-stdin"]
        user.append(f"--pass-credentials={pass_credentials}")
        helm("repo", "add", *flags, *user, "--", "private", url, stdin=members["password"].encode())
    else:
        reference = chart
        flags.append(f"--repo={url}")
    helm("pull", *flags, f"--version={version}", "--untar", "--untardir=unpacked", "--", reference)
    return next((scratch / "unpacked").glob("*/Chart.yaml")).parent
