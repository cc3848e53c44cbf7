"""Key pairs, with the fingerprints that EC2 gives each kind."""

import base64
import hashlib
from collections.abc import Iterator

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from marram.api.ec2.access import access_to, access_to_create
from marram.api.ec2.filters import Filters, described
from marram.api.ec2.kinds import KEY_PAIR, arn, distinct
from marram.api.ec2.parameters import Request, required
from marram.api.ec2.tagging import new_tags, tag_list
from marram.api.operation import Access, AccessRule, Call, Shape, any_resource, operation
from marram.cloud.ec2.key_pairs import KeyPair, key_pair_named
from marram.cloud.record import new_id
from marram.wire.errors import AwsError, shown

MAX_NAME_LENGTH = 255
MAX_MATERIAL_BYTES = 4096
RSA_BITS = 2048
FILTERS: Filters[KeyPair] = {"key-pair-id": "id", "key-name": "name", "fingerprint": "fingerprint"}

PublicKey = rsa.RSAPublicKey | ed25519.Ed25519PublicKey


def access_to_key(call: Call, name: str) -> Access:
    """Unlike other ARNs in EC2, a key pair's has its name."""
    pair = _find(call, name)
    context = access_to(pair).context if pair else {"ec2:Region": [call.region]}
    resource = arn(call.region, call.account, KEY_PAIR.name, name)
    return Access(resource, {**context, "ec2:KeyPairName": [name]})


def _to_make(action: str) -> AccessRule:
    def rule(call: Call, request: Request) -> Iterator[Access]:
        named = access_to_key(call, request["KeyName"])
        for access in access_to_create(call, request, KEY_PAIR, action, named.context):
            yield Access(named.resource, access.context, access.action)

    return rule


def _to_delete(call: Call, request: Request) -> Iterator[Access]:
    pair = _doomed(call, request)
    yield access_to_key(call, pair.name if pair else request.get("KeyName", "*"))


@operation(
    "ec2",
    "CreateKeyPair",
    access=_to_make("CreateKeyPair"),
    honours=["KeyName", "KeyType", "TagSpecifications"],
    defaults={"KeyFormat": "pem"},
)
def create_key_pair(call: Call, request: Request) -> Shape:
    _check_name(call, request["KeyName"])
    plain = serialization.NoEncryption()
    if request.get("KeyType") == "ed25519":
        edwards = ed25519.Ed25519PrivateKey.generate()
        material = edwards.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, plain)
        pair = _store(call, request, edwards.public_key(), _fingerprint(edwards.public_key()))
    else:
        key = rsa.generate_private_key(65537, RSA_BITS)
        material = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, plain)
        digest = hashlib.sha1(key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, plain)).digest()
        pair = _store(call, request, key.public_key(), digest.hex(":"))
    return _shape(pair) | {"KeyMaterial": material.decode()}


@operation(
    "ec2",
    "ImportKeyPair",
    access=_to_make("ImportKeyPair"),
    honours=["KeyName", "PublicKeyMaterial", "TagSpecifications"],
)
def import_key_pair(call: Call, request: Request) -> Shape:
    _check_name(call, request["KeyName"])
    key = _read_public_key(request["PublicKeyMaterial"])
    return _shape(_store(call, request, key, _fingerprint(key)))


@operation(
    "ec2",
    "DescribeKeyPairs",
    access=any_resource,
    honours=["KeyNames", "KeyPairIds", "IncludePublicKey", "Filters"],
)
def describe_key_pairs(call: Call, request: Request) -> Shape:
    names = distinct(request.get("KeyNames", []))
    ids = [key_pair_named(call.tx, call.account, call.region, name).id for name in names]
    request = {**request, "KeyPairIds": [*ids, *request.get("KeyPairIds", [])]}
    return {
        "KeyPairs": [
            _shape(pair)
            | {"KeyType": pair.type, "CreateTime": pair.created}
            | {"PublicKey": pair.authorized_key if request.get("IncludePublicKey") else None}
            for pair in described(call, request, KEY_PAIR, "KeyPairIds", FILTERS)
        ]
    }


@operation("ec2", "DeleteKeyPair", access=_to_delete, honours=["KeyName", "KeyPairId"])
def delete_key_pair(call: Call, request: Request) -> Shape:
    """As on EC2, a name that no pair has is no error, and instances keep their keys."""
    if pair := _doomed(call, request):
        call.tx.delete(pair)
    return {"Return": True, "KeyPairId": pair.id if pair else None}


def _find(call: Call, name: str) -> KeyPair | None:
    return call.tx.find(KeyPair, name=name, account=call.account, region=call.region)


def _doomed(call: Call, request: Request) -> KeyPair | None:
    if id := request.get("KeyPairId"):
        return KEY_PAIR.get(call, id)
    return _find(call, required(request, "KeyName"))


def _check_name(call: Call, name: str) -> None:
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isascii() and name.isprintable()):
        raise AwsError(
            "InvalidParameterValue",
            f"The KeyName {shown(name)} must be 1 to {MAX_NAME_LENGTH} printable ASCII characters.",
        )
    if _find(call, name):
        raise AwsError("InvalidKeyPair.Duplicate", f"The key pair '{name}' already exists.")


def _read_public_key(material: bytes) -> PublicKey:
    try:
        key = serialization.load_ssh_public_key(material[:MAX_MATERIAL_BYTES].strip())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, PublicKey):
        raise AwsError(
            "InvalidKey.Format",
            "PublicKeyMaterial is not an RSA or ED25519 public key in OpenSSH's format.",
        )
    return key


def _fingerprint(key: PublicKey) -> str:
    if isinstance(key, rsa.RSAPublicKey):
        encoded = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        return hashlib.md5(encoded, usedforsecurity=False).digest().hex(":")
    blob = base64.b64decode(_openssh(key).split()[1])
    return base64.b64encode(hashlib.sha256(blob).digest()).decode()


def _openssh(key: PublicKey) -> str:
    return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def _store(call: Call, request: Request, key: PublicKey, fingerprint: str) -> KeyPair:
    return call.tx.put(
        KeyPair(
            id=new_id("key"),
            account=call.account,
            region=call.region,
            tags=new_tags(request, KEY_PAIR),
            name=request["KeyName"],
            type="rsa" if isinstance(key, rsa.RSAPublicKey) else "ed25519",
            fingerprint=fingerprint,
            public_key=_openssh(key),
        )
    )


def _shape(pair: KeyPair) -> Shape:
    return {
        "KeyPairId": pair.id,
        "KeyName": pair.name,
        "KeyFingerprint": pair.fingerprint,
        "Tags": tag_list(pair),
    }
