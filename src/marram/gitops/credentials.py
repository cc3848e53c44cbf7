"""Logins to private repositories, from Argo CD's Secrets."""

import base64
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from marram.gitops.data import mapping_at, text_at
from marram.gitops.errors import Unavailable
from marram.gitops.urls import host_of, normalized
from marram.kube.objects import Object

SECRET_TYPE = "argocd.argoproj.io/secret-type"

_PROOFS = ("password", "bearerToken", "sshPrivateKey", "tlsClientCertData", "githubAppPrivateKey")


@dataclass(frozen=True)
class Login:
    url: str
    members: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The Secret's, and `knownHosts` and `authority`."""

    def is_set(self, flag: str) -> bool:
        return self.members.get(flag, "").strip() == "true"

    def file(self, member: str, folder: Path) -> str:
        path = folder / member
        path.touch(0o600)
        path.write_text(self.members[member].rstrip("\n") + "\n")
        return str(path)

    @property
    def basic(self) -> str:
        pair = f"{self.members.get('username') or 'x-access-token'}:{self.members['password']}"
        return base64.b64encode(pair.encode()).decode()

    @property
    def proxy_variables(self) -> dict[str, str]:
        names = {"https_proxy": "proxy", "http_proxy": "proxy", "no_proxy": "noProxy"}
        return {name: self.members[key] for name, key in names.items() if key in self.members}

    def git_variables(self, folder: Path) -> dict[str, str]:
        """Secrets go in the environment and in files in `folder`, and never in arguments."""
        if "githubAppPrivateKey" in self.members:
            raise Unavailable("Marram cannot log in as a GitHub App. Use a token or an SSH key")
        if self.is_set("enableLfs"):
            raise Unavailable("Marram does not fetch files from Git LFS")
        settings = {"protocol.ext.allow": "never"}
        if "password" in self.members:
            settings["http.extraHeader"] = f"Authorization: Basic {self.basic}"
        elif "bearerToken" in self.members:
            settings["http.extraHeader"] = f"Authorization: Bearer {self.members['bearerToken']}"
        variables = self.proxy_variables | {"GIT_CONFIG_COUNT": str(len(settings))}
        for index, (key, value) in enumerate(settings.items()):
            variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        files = {"authority": "CAINFO", "tlsClientCertData": "CERT", "tlsClientCertKey": "KEY"}
        for member in files.keys() & self.members.keys():
            variables[f"GIT_SSL_{files[member]}"] = self.file(member, folder)
        if self.is_set("insecure"):
            variables["GIT_SSL_NO_VERIFY"] = "true"
        if "sshPrivateKey" in self.members:
            variables["GIT_SSH_COMMAND"] = self._ssh_command(folder)
        return variables

    def _ssh_command(self, folder: Path) -> str:
        known = self.file("knownHosts", folder) if "knownHosts" in self.members else "/dev/null"
        options = {
            "IdentityFile": self.file("sshPrivateKey", folder),
            "IdentitiesOnly": "yes",
            "BatchMode": "yes",
            "StrictHostKeyChecking": "no" if self.is_set("insecure") else "yes",
            "UserKnownHostsFile": known,
        }
        return shlex.join(["ssh", *(f"-o{key}={value}" for key, value in options.items())])


@dataclass(frozen=True)
class Credentials:
    secrets: Sequence[Object] = field(default=(), repr=False)
    known_hosts: str = ""
    authorities: Mapping[str, str] = field(default_factory=dict)
    """PEM certificates, by host name."""

    def login(self, url: str) -> Login:
        """The repository's own Secret, and if that has no login, the longest matching template."""
        wanted = _comparable(url)
        own = next((m for m in self._of_type("repository") if _comparable(m["url"]) == wanted), {})
        if not any(proof in own for proof in _PROOFS):
            templates = [m for m in self._of_type("repo-creds") if _covers(m["url"], url)]
            own = max(templates, key=lambda each: len(each["url"]), default={}) | own
        authority = self.authorities.get(host_of(url).partition(":")[0], "")
        members = own | {"knownHosts": self.known_hosts, "authority": authority}
        return Login(url, {key: value for key, value in members.items() if value})

    def _of_type(self, kind: str) -> list[dict[str, str]]:
        secrets = (s for s in self.secrets if text_at(s, "metadata", "labels", SECRET_TYPE) == kind)
        return [members for members in map(_members, secrets) if members.get("url")]


def _members(secret: Object) -> dict[str, str]:
    data = mapping_at(secret, "data").items()
    decoded = {key: base64.b64decode(value).decode(errors="replace") for key, value in data}
    return decoded | mapping_at(secret, "stringData")


def _comparable(url: str) -> str:
    return normalized(url).removeprefix("oci://")


def _covers(prefix: str, url: str) -> bool:
    return host_of(prefix) == host_of(url) and _comparable(url).startswith(_comparable(prefix))
