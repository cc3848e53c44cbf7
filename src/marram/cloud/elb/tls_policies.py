"""AWS's predefined TLS policies. Protocols and ciphers have OpenSSL's names, as they do on AWS."""

from dataclasses import dataclass

DEFAULT_SSL_POLICY = "ELBSecurityPolicy-2016-08"

ALPN_POLICIES: dict[str, tuple[str, ...]] = {
    "HTTP1Only": ("http/1.1", "http/1.0"),
    "HTTP2Only": ("h2",),
    "HTTP2Optional": ("http/1.1", "http/1.0", "h2"),
    "HTTP2Preferred": ("h2", "http/1.1", "http/1.0"),
    "None": (),
}
"""What a TLS listener offers, by falling preference."""

TLS13_CIPHERS = ("TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256")
_VERSIONS = ("TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3")


@dataclass(frozen=True)
class SslPolicy:
    protocols: tuple[str, ...]
    """From the oldest to the newest, with no gap."""
    ciphers: tuple[str, ...]
    """Those for TLS 1.2 and older, by falling preference. TLS 1.3 has `TLS13_CIPHERS`."""


def _ciphers(*, cbc: bool, sha1: bool = False, static_rsa: bool = False) -> tuple[str, ...]:
    modes = [
        f"AES{bits}-{mode}"
        for bits, digest in ((128, "SHA256"), (256, "SHA384"))
        for mode, wanted in ((f"GCM-{digest}", True), (digest, cbc), ("SHA", sha1))
        if wanted
    ]
    ephemeral = [f"ECDHE-{key}-{mode}" for mode in modes for key in ("ECDSA", "RSA")]
    static = [mode.replace("AES256-SHA384", "AES256-SHA256") for mode in modes]
    return (*ephemeral, *(static if static_rsa else ()))


_GCM = _ciphers(cbc=False)
_FORWARD_SHA2 = _ciphers(cbc=True)
_FORWARD = _ciphers(cbc=True, sha1=True)
_SHA2 = _ciphers(cbc=True, static_rsa=True)
_ALL = _ciphers(cbc=True, sha1=True, static_rsa=True)

SSL_POLICIES = {
    f"ELBSecurityPolicy-{name}": SslPolicy(_VERSIONS[oldest : newest + 1], ciphers)
    for name, oldest, newest, ciphers in (
        ("2016-08", 0, 2, _ALL),
        ("2015-05", 0, 2, _ALL),
        ("TLS-1-1-2017-01", 1, 2, _ALL),
        ("TLS-1-2-2017-01", 2, 2, _SHA2),
        ("TLS-1-2-Ext-2018-06", 2, 2, _ALL),
        ("FS-2018-06", 0, 2, _FORWARD),
        ("FS-1-1-2019-08", 1, 2, _FORWARD),
        ("FS-1-2-2019-08", 2, 2, _FORWARD),
        ("FS-1-2-Res-2019-08", 2, 2, _FORWARD_SHA2),
        ("FS-1-2-Res-2020-10", 2, 2, _GCM),
        ("TLS13-1-0-2021-06", 0, 3, _ALL),
        ("TLS13-1-1-2021-06", 1, 3, _ALL),
        ("TLS13-1-2-2021-06", 2, 3, _FORWARD_SHA2),
        ("TLS13-1-2-Res-2021-06", 2, 3, _GCM),
        ("TLS13-1-2-Ext1-2021-06", 2, 3, _SHA2),
        ("TLS13-1-2-Ext2-2021-06", 2, 3, _ALL),
        ("TLS13-1-3-2021-06", 3, 3, ()),
    )
}
