"""Checks the settings that reach nodes: a proxy, authorities and registry mirrors."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urlsplit

from marram.daemon.errors import UserError
from marram.daemon.settings import Settings
from marram.images.references import HOST, canonical_registry, is_registry
from marram.pki.bundles import certificates_in

MAX_CA_BYTES = 512 * 1024

_PRINTABLE = re.compile(r"[!-~]{1,1024}")
_LOOPBACK = re.compile(r"(.+\.)?localhost|127(\.\d+){3}|0\.0\.0\.0|::1")


def checked(settings: Settings) -> dict[str, Any]:
    """By their names, which the installation's record shares."""
    checks: dict[str, Callable[[Any], object]] = {
        "proxy": proxy_url,
        "no_proxy": no_proxy_entries,
        "extra_cas": read_authorities,
        "registry_mirrors": mirror_urls,
    }
    for name, listed in settings.registry_mirrors.items():
        with settings.about("registry_mirrors", name):
            mirror_urls({name: listed})
    found = {}
    for name, check in checks.items():
        with settings.about(name):
            found[name] = check(getattr(settings, name))
    return found


def proxy_url(text: str | None) -> str | None:
    if not text:
        return None
    url = urlsplit(_url("proxy", text if "://" in text else f"http://{text}"))
    if url.path:
        raise UserError("proxy has a path. Give only its host and port: http://HOST:PORT.")
    # Go cannot read a URL whose login has a bare \ or %, as in DOMAIN\user.
    login, at, host = url.netloc.rpartition("@")
    parts = (quote(unquote_to_bytes(part), safe="") for part in login.split(":", 1))
    return f"{url.scheme}://{':'.join(parts)}{at}{host}"


def no_proxy_entries(listed: str | Iterable[str]) -> tuple[str, ...]:
    text = listed if isinstance(listed, str) else ",".join(listed)
    entries = text.replace(",", " ").split()
    for entry in entries:
        if not re.fullmatch(r"(\*\.)?[\w.:/\[\]-]{1,255}", entry, re.ASCII):
            raise UserError(f"no_proxy has {entry!r}, which is not a name, an address or a range.")
    # curl and Python do not read a wildcard.
    return tuple(entry.removeprefix("*") for entry in entries)


def mirror_urls(mirrors: Mapping[str, str | tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    found: dict[str, tuple[str, ...]] = {}
    for name, listed in mirrors.items():
        if not (HOST.fullmatch(name) and is_registry(name)):
            raise UserError(
                f"registry_mirrors has {name!r}, which is not a host like docker.io. In "
                "marram.toml, other settings go above [registry_mirrors]."
            )
        setting, registry = f"The mirror of {name}", canonical_registry(name)
        texts = [listed] if isinstance(listed, str) else listed
        urls = [_url(setting, text if "://" in text else f"https://{text}") for text in texts]
        if any("@" in urlsplit(url).netloc for url in urls):
            raise UserError(f"{setting} has a user in its URL, which containerd would not send.")
        found[registry] = tuple(dict.fromkeys([*found.get(registry, ()), *urls]))
    return found


def read_authorities(paths: Iterable[Path], setting: str = "extra_cas") -> str:
    certificates: list[str] = []
    for path in paths:
        try:
            with path.open("rb") as file:
                content = file.read(MAX_CA_BYTES + 1)
            if len(content) > MAX_CA_BYTES:
                raise ValueError(f"it is over {MAX_CA_BYTES // 1024} KiB")
            certificates += certificates_in(content)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise UserError(f"{setting}: {path} cannot be used: {cause}.") from None
    return "".join(dict.fromkeys(certificates))


def _url(setting: str, text: str) -> str:
    """Its errors leave the text out, since that may hold a password."""
    try:
        parts = urlsplit(text)
        is_web = parts.scheme in ("http", "https") and parts.port != 0
    except ValueError:
        is_web = False
    if not (is_web and parts.hostname and _PRINTABLE.fullmatch(text)) or set(text) & set("?#"):
        raise UserError(
            f"{setting} is not an http:// or https:// URL. Percent-encode any odd character in it."
        )
    if _LOOPBACK.fullmatch(parts.hostname):
        raise UserError(
            f"{setting} is at {parts.hostname}, which on a node is the node itself. Nodes cannot "
            "reach this host's own services: give an address of another machine."
        )
    return parts.geturl().rstrip("/")
