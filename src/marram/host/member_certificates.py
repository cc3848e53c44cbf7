"""Renews a running member's certificates in its files, which its programs read again by themselves.

Each keeps its key, so there is no instant at which a pair of files does not match.
"""

from datetime import datetime, timedelta
from pathlib import Path

from marram.cloud.record import now
from marram.host.control_plane import SIGNERS
from marram.host.sandboxes import write_files
from marram.pki.certificates import Identity, renewal_time, renewed


class NoAuthorityKey(Exception):
    """An older Marram started the member, and kept no key for its private authorities."""


def renew_certificates(config: Path, lifetime: timedelta) -> datetime:
    """Renews those that are due, and returns when the next one is."""
    times = []
    for name, signer in SIGNERS.items():
        certificate = (config / f"{name}.crt").read_text()
        if renewal_time(certificate) <= now():
            authority = Identity(
                *((config / f"{signer}.{end}").read_text() for end in ("crt", "key"))
            )
            if not authority.key:
                raise NoAuthorityKey
            certificate = renewed(authority, certificate, lifetime)
            write_files(config, {f"{name}.crt": certificate})
        times.append(renewal_time(certificate))
    return min(times)
