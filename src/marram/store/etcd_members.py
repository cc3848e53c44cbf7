"""How a member of the store's etcd is run, and how any etcd's members come and go."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from marram.store.etcd_client import EtcdClient, encoded
from marram.store.interface import MAX_TRANSACTION_KEYS, StoreError, TooLarge

AUTHORITY_FILE, IDENTITY_FILE = "ca.pem", "member.pem"
"""etcd reads the identity anew for each connection. One file keeps a key with its certificate."""
MAX_OPERATIONS = MAX_TRANSACTION_KEYS + 16
"""etcd counts a transaction's receipt too."""
MAX_REQUEST_BYTES = 32 * 1024 * 1024


@dataclass(frozen=True)
class EtcdMember:
    id: str
    peer_url: str
    is_learner: bool
    """It copies the log, but has no vote and serves nobody."""
    has_started: bool


def member_command(
    name: str, url: str, peer_url: str, peers: Mapping[str, str], data: str, config: Path
) -> list[str]:
    """`peers`, which are all members' peer URLs by name, matter only while `data` is empty."""
    tls = {
        "cert-file": config / IDENTITY_FILE,
        "key-file": config / IDENTITY_FILE,
        "trusted-ca-file": config / AUTHORITY_FILE,
        "client-cert-auth": "true",
    }
    options = {
        "name": name,
        "data-dir": data,
        "listen-client-urls": url,
        "advertise-client-urls": url,
        "listen-peer-urls": peer_url,
        "initial-advertise-peer-urls": peer_url,
        "initial-cluster": ",".join(f"{peer}={at}" for peer, at in peers.items()),
        "initial-cluster-state": "new" if len(peers) == 1 else "existing",
        **tls,
        **{f"peer-{option}": value for option, value in tls.items()},
        # A host with several addresses may call from any, and the CA certifies only hosts.
        "experimental-peer-skip-client-san-verification": "true",
        "max-txn-ops": MAX_OPERATIONS,
        "max-request-bytes": MAX_REQUEST_BYTES,
        "quota-backend-bytes": 8 * 1024**3,
        "auto-compaction-mode": "periodic",
        "auto-compaction-retention": "10m",
        # The log since the last snapshot is held in memory.
        "snapshot-count": 10_000,
        "log-level": "warn",
    }
    return ["etcd", *(f"--{option}={value}" for option, value in options.items())]


async def require_large_transactions(client: EtcdClient) -> None:
    never_run = [{"request_range": {"key": encoded("/")}}] * MAX_OPERATIONS
    try:
        await client.call("kv/txn", {"failure": never_run})
    except TooLarge:
        raise StoreError(f"Its members need --max-txn-ops={MAX_OPERATIONS}, or more.") from None


async def list_members(client: EtcdClient) -> list[EtcdMember]:
    answer = await client.call("cluster/member/list", {"linearizable": True})
    return [
        EtcdMember(each["ID"], each["peerURLs"][0], each.get("isLearner", False), "name" in each)
        for each in answer["members"]
    ]


async def add_learner(client: EtcdClient, peer_url: str) -> None:
    await client.call("cluster/member/add", {"peerURLs": [peer_url], "isLearner": True})


async def promote(client: EtcdClient, id: str) -> None:
    """etcd refuses until the learner has caught up."""
    await client.call("cluster/member/promote", {"ID": id})


async def move(client: EtcdClient, id: str, peer_url: str) -> None:
    await client.call("cluster/member/update", {"ID": id, "peerURLs": [peer_url]})


async def remove(client: EtcdClient, id: str) -> None:
    await client.call("cluster/member/remove", {"ID": id})
