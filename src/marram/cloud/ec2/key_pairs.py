"""Key pairs. Only the public half is kept."""

from marram.cloud.record import Record
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown


class KeyPair(Record, frozen=True, kw_only=True):
    kind = "key-pair"

    name: str
    type: str
    fingerprint: str
    public_key: str
    """In OpenSSH's form, with no comment."""

    @property
    def authorized_key(self) -> str:
        return f"{self.public_key} {self.name}\n"


def key_pair_named(tx: Transaction, account: str, region: str, name: str) -> KeyPair:
    if pair := tx.find(KeyPair, name=name, account=account, region=region):
        return pair
    raise AwsError(
        "InvalidKeyPair.NotFound", f"The key pair {shown(name)} does not exist in {region}."
    )
