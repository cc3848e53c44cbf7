"""Reaches a cluster as one named context of one named kubeconfig says."""

import base64
import json
import os
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import httpx

from marram.kube.documents import DocumentError, read_documents
from marram.kube.objects import Object

MAX_VALUES = 100_000
TOKEN_SECONDS = 60
PLUGIN_SECONDS = 120

_UNSUPPORTED = ("proxy-url", "tls-server-name", "auth-provider", "as", "as-groups", "username")

Access = tuple[str, ssl.SSLContext, httpx.Auth | None]
"""KubeClient's arguments."""


class ContextError(Exception):
    """The kubeconfig cannot be used."""


class BearerToken(httpx.Auth):
    """Asks for the token anew once a minute, so it outlives any one."""

    def __init__(self, make: Callable[[], str]) -> None:
        self._make = make
        self._token, self._renew_at = "", 0.0

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        if time.monotonic() >= self._renew_at:
            self._token, self._renew_at = self._make(), time.monotonic() + TOKEN_SECONDS
        if self._token:
            request.headers["authorization"] = f"Bearer {self._token}"
        yield request


def access_to(file: Path, name: str) -> Access:
    try:
        config = (read_documents(file.read_text(), MAX_VALUES) or [{}])[0]
        context = _entry(config, "context", name)
        cluster = _entry(config, "cluster", context["cluster"])
        user = _entry(config, "user", context["user"]) if context.get("user") else {}
        if setting := next((each for each in _UNSUPPORTED if (cluster | user).get(each)), None):
            raise ContextError(f"Marram does not support {setting}")
        return _access(cluster, user, file.parent)
    except (ContextError, DocumentError, OSError) as error:
        raise ContextError(f"The context {name} of {file} cannot be used: {error}.") from None
    except (AttributeError, LookupError, TypeError, ValueError, httpx.InvalidURL) as error:
        raise ContextError(f"{file} is not a whole kubeconfig: {error!r}.") from None


def _entry(config: Any, kind: str, name: str) -> Object:
    entries = {each["name"]: each[kind] or {} for each in config.get(f"{kind}s") or ()}
    if name not in entries:
        raise ContextError(f"it has no {kind} {name}, but {', '.join(entries) or 'none'}")
    return dict(entries[name])


def _access(cluster: Object, user: Object, folder: Path) -> Access:
    def pem(entry: Object, key: str) -> str:
        if data := entry.get(f"{key}-data"):
            return base64.b64decode(data).decode()
        return (folder / entry[key]).read_text() if entry.get(key) else ""

    tls = ssl.create_default_context(cadata=pem(cluster, "certificate-authority") or None)
    if cluster.get("insecure-skip-tls-verify"):
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    given = _run_plugin(user["exec"], folder) if user.get("exec") else {}
    certificate = pem(user, "client-certificate") or given.get("clientCertificateData")
    if certificate:
        with tempfile.NamedTemporaryFile("w") as both:
            both.write(f"{certificate}\n{pem(user, 'client-key') or given['clientKeyData']}")
            both.flush()
            tls.load_cert_chain(both.name)

    def token() -> str:
        if user.get("exec"):
            return str(given.pop("token", "") or _run_plugin(user["exec"], folder).get("token", ""))
        if user.get("tokenFile"):
            return (folder / str(user["tokenFile"])).read_text().strip()
        return str(user.get("token", ""))

    return str(httpx.URL(cluster["server"])), tls, BearerToken(token)


def _run_plugin(plugin: Object, folder: Path) -> Object:
    command = plugin["command"]
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential"}
    variables = {each["name"]: each["value"] for each in plugin.get("env") or ()}
    variables["KUBERNETES_EXEC_INFO"] = json.dumps(request | {"spec": {"interactive": False}})
    try:
        answer = subprocess.check_output(
            [folder / command if "/" in command else command, *(plugin.get("args") or ())],
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            timeout=PLUGIN_SECONDS,
        )
        return dict(json.loads(answer)["status"])
    except (subprocess.SubprocessError, OSError, ValueError, LookupError) as error:
        raise ContextError(f"the credential plugin {command} failed: {error}") from None
