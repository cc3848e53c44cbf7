"""Settings, from `marram.toml` in the home folder. A `MARRAM_*` variable overrides each."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from marram.daemon.errors import UserError
from marram.daemon.home import Home
from marram.daemon.settings_file import KeyPath, line_of, read_values
from marram.linux.gpus import Devices

DEFAULT_HOME = "/var/lib/marram"
PATH_SEPARATORS = ",:\\"
ETCD_URL = r"^https://([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\]):[0-9]{1,5}/?$"
_BARE_URL = "an http:// or https:// URL with no path"


def _like(pattern: str, description: str) -> msgspec.Meta:
    """The description ends the sentence "It must be"."""
    return msgspec.Meta(pattern=pattern, description=description)


ServiceName = Annotated[str, _like(r"^[a-z0-9][a-z0-9.-]*$", 'the name of a service, such as "s3"')]
PciAddress = Annotated[
    str,
    _like(r"^[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$", 'an address, such as "0000:01:00.0"'),
]
Region = Annotated[str, _like(r"^[a-z]{2}(-[a-z]+)+-\d$", 'a region, such as "eu-west-1"')]
EmulatorUrl = Annotated[str, _like(r"^https?://[^/\s]+/?$", _BARE_URL)]
EtcdUrl = Annotated[str, _like(ETCD_URL, "https://HOST:PORT")]


class ObjectStorage(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    endpoint: Annotated[
        str, _like(r"\Ahttps?://([A-Za-z0-9._-]+|\[[0-9a-f:]+\])(:\d{1,5})?/?\Z", _BARE_URL)
    ]
    bucket: Annotated[
        str, _like(r"\A[a-z0-9][a-z0-9._-]{2,62}\Z", "3 to 63 lower-case letters, digits or `._-`")
    ]
    prefix: Annotated[str, _like(r"\A(\w[\w.-]*(/|\Z))*\Z", 'folders, such as "marram/lab"')] = ""
    region: Annotated[str, _like(r"\A[A-Za-z0-9_-]+\Z", "letters, digits or `_-`")] = "us-east-1"
    access_key_id: Annotated[str, _like(r"\A[!-~]+\Z", "text in quotes, with no spaces")]
    secret_access_key: str | None = None
    secret_access_key_file: Path | None = None
    ca: Path | None = None

    def __repr__(self) -> str:
        return f"<The bucket {self.bucket} at {self.endpoint}>"


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    home: Home
    cache: Path = Path("/var/cache/marram")
    region: Region = "us-east-1"
    memory_mib: Annotated[int, msgspec.Meta(gt=0)] | None = None
    """What workloads may reserve in all. The default is the host's memory."""
    reserved_fraction: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.125
    """The part of its type's memory that a container machine reserves."""
    driver: Literal["container", "vm"] = "container"
    """What the operator's instances run as, unless their tag `marram:driver` says."""
    accel: Literal["kvm", "tcg"] = "kvm"
    """How this host runs virtual machines. `tcg` is emulation."""
    container_machines: bool = True
    """Without them, this host stays open to other accounts' virtual machines."""
    public_cidr: IPv4Network | None = None
    """Read at the first start. The default is a free /20 of 198.18.0.0/15."""
    lan_cidr: IPv4Network | None = None
    domain: str | None = None
    ca_certificates: tuple[Path, ...] = ()
    ca_key: Path | None = None
    """These four are read at the first start too."""
    let_through: tuple[ServiceName, ...] = ()
    emulators: dict[ServiceName, EmulatorUrl] = {}
    certificate_minutes: Annotated[int, msgspec.Meta(ge=6, le=525_600)] = 525_600
    """How long the certificates of control planes, kubelets and the service's listeners last."""
    proxy: str | None = None
    no_proxy: str | tuple[str, ...] = ()
    extra_cas: tuple[Path, ...] = ()
    registry_mirrors: dict[str, str | tuple[str, ...]] = {}
    snapshot_hours: Annotated[float, msgspec.Meta(ge=0, le=8760)] = 6.0
    """Between two scheduled snapshots of a cluster. With 0 there are none."""
    snapshots_kept: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 8
    address: IPv4Address | None = None
    """Where other hosts reach this one. Read when it becomes part of a rack."""
    rack_port: Annotated[int, msgspec.Meta(ge=1024, le=65_000)] = 7440
    """The first of the ports that hosts use among themselves. Read with the first join token."""
    host_patience_seconds: Annotated[int, msgspec.Meta(ge=5)] = 120
    """How long a host may be silent before what it ran is replaced."""
    etcd_endpoints: tuple[EtcdUrl, ...] = ()
    """The operator's own etcd, in place of one on the hosts. Read with the first join token."""
    etcd_ca: Path | None = None
    etcd_certificate: Path | None = None
    etcd_key: Path | None = None
    audit_mib: Annotated[int, msgspec.Meta(ge=1)] = 128
    """What each of the audit log's streams may take."""
    object_storage: ObjectStorage | None = None
    gpus: Literal["all"] | tuple[PciAddress, ...] = "all"
    """Those of this host that instances may have."""
    device_root: Path = Path("/")
    """Holds the `sys`, `proc`, `dev` and `usr` in which GPUs and their driver are looked for."""

    @property
    def devices(self) -> Devices:
        return Devices(self.device_root, None if self.gpus == "all" else self.gpus)

    def mistake(self, name: str, message: str) -> UserError:
        """An error that says where that setting was set."""
        return _mistake(self.home, [name], message)

    @contextmanager
    def about(self, *path: str) -> Iterator[None]:
        """A refusal in the block is of that setting, and comes to say where it was set."""
        try:
            yield
        except UserError as error:
            raise _mistake(self.home, path, str(error)) from None


def load_home() -> Home:
    return Home(Path(os.environ.get("MARRAM_HOME") or DEFAULT_HOME).resolve())


def load_settings() -> Settings:
    home = load_home()
    values = read_values(home.settings_file)
    if "home" in values:
        raise _mistake(home, ["home"], "`home` cannot be set here. Set MARRAM_HOME instead.")
    for name in Settings.__struct_fields__:
        if variable := overriding_variable(name):
            values[name] = _from_variable(variable)
    for name in ("extra_cas", "ca_certificates"):
        if isinstance(values.get(name), str):
            values[name] = [values[name]]
    for name, value in values.items():
        _check(home, name, value)
    settings = _convert(home, values)
    if (cidr := settings.public_cidr) and not 16 <= cidr.prefixlen <= 24:
        raise settings.mistake(
            "public_cidr", f"public_cidr must be from /16 to /24, unlike {cidr}."
        )
    for name, path in (("home", home.root), ("cache", settings.cache)):
        if set(str(path)) & set(PATH_SEPARATORS):
            cause = f"has one of `{PATH_SEPARATORS}`, which overlay mounts reserve"
            raise settings.mistake(name, f"The {name} {path} {cause}.")
    for name in settings.emulators.keys() & Settings.__struct_fields__:
        advice = "Other settings go above [emulators]."
        raise _mistake(home, ["emulators", name], f"{name} is not a service. {advice}")
    return settings


def overriding_variable(name: str) -> str | None:
    """Its name, if it is set."""
    variable = f"MARRAM_{name.upper()}"
    is_setting = name != "home" and name in Settings.__struct_fields__
    return variable if is_setting and os.environ.get(variable) else None


def _check(home: Home, name: str, value: Any) -> None:
    # msgspec does not say which of a table's free keys it refuses.
    has_entries = name in ("emulators", "registry_mirrors") and isinstance(value, dict)
    for part in [dict([entry]) for entry in value.items()] if has_entries else [value]:
        try:
            _convert(home, {name: part})
        except msgspec.ValidationError as error:
            from marram.daemon.settings_mistakes import explain

            raise _mistake(home, *explain(Settings, name, part, str(error))) from None


def _mistake(home: Home, path: KeyPath, message: str) -> UserError:
    if variable := overriding_variable(str(path[0])):
        return UserError(f"{variable}: {message}")
    line = line_of(home.settings_file, path) or line_of(home.settings_file, path[:1])
    return UserError(f"{home.settings_file}, line {line}: {message}" if line else message)


def _from_variable(variable: str) -> Any:
    """A list or a table is written as in TOML."""
    text = os.environ[variable]
    try:
        return tomllib.loads(f"value = {text}")["value"] if text[0] in "[{" else text
    except (ValueError, RecursionError) as error:
        raise UserError(f"{variable} is not a TOML list or table: {error}") from None


def _convert(home: Home, values: dict[str, Any]) -> Settings:
    def decode(kind: type, value: Any) -> Any:
        if kind is Path:
            return (home.root / os.path.expanduser(value)).resolve()  # noqa: PTH111
        return value if isinstance(value, kind) else kind(str(value))

    return msgspec.convert(values | {"home": home}, Settings, strict=False, dec_hook=decode)
