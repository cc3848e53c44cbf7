"""Encrypting and decrypting small values, data keys among them."""

import os

from marram.api.kms.lookup import (
    SYMMETRIC,
    alias_conditions,
    check_access,
    decided_by_key,
    key_operation,
)
from marram.api.operation import Call, Shape, operation
from marram.cloud.iam.policy.variables import Context
from marram.cloud.kms.keys import find_key, material_id, source_of, unwrap, wrap
from marram.cloud.kms.records import Key
from marram.wire.errors import AwsError

ALGORITHM = {"EncryptionAlgorithm": SYMMETRIC}
DATA_KEY_BYTES = {"AES_256": 32, "AES_128": 16}


def _context(request: Shape) -> dict[str, str]:
    return dict(request.get("EncryptionContext", {}))


def _conditions(request: Shape) -> Context:
    context = _context(request)
    return {
        "kms:EncryptionAlgorithm": [SYMMETRIC],
        "kms:EncryptionContextKeys": list(context),
        **{f"kms:EncryptionContext:{name}": [value] for name, value in context.items()},
    }


@key_operation(
    "Encrypt",
    honours=["Plaintext", "EncryptionContext"],
    defaults=ALGORITHM,
    takes_alias=True,
    conditions=_conditions,
)
def encrypt(call: Call, key: Key, request: Shape) -> Shape:
    blob = wrap(key, request["Plaintext"], _context(request))
    return {"KeyId": key.arn, "CiphertextBlob": blob, **ALGORITHM}


@key_operation(
    "GenerateDataKey",
    honours=["KeySpec", "NumberOfBytes", "EncryptionContext"],
    takes_alias=True,
    conditions=_conditions,
)
def generate_data_key(call: Call, key: Key, request: Shape) -> Shape:
    if ("KeySpec" in request) == ("NumberOfBytes" in request):
        raise AwsError("ValidationError", "Give exactly one of KeySpec and NumberOfBytes.")
    plaintext = os.urandom(request.get("NumberOfBytes") or DATA_KEY_BYTES[request["KeySpec"]])
    return {
        "KeyId": key.arn,
        "KeyMaterialId": material_id(key.materials[-1]),
        "Plaintext": plaintext,
        "CiphertextBlob": wrap(key, plaintext, _context(request)),
    }


@operation(
    "kms",
    "Decrypt",
    access=decided_by_key,
    honours=["CiphertextBlob", "EncryptionContext", "KeyId"],
    defaults=ALGORITHM,
)
def decrypt(call: Call, request: Shape) -> Shape:
    blob = request.get("CiphertextBlob", b"")
    source, material = source_of(call.tx, blob)
    name = request.get("KeyId", source.id)
    key = find_key(call.tx, call.account, call.region, name)
    check_access(call, key, "kms:Decrypt", {**alias_conditions(name), **_conditions(request)})
    if key.id != source.id:
        raise AwsError("IncorrectKeyException", f"The ciphertext was not made with {key.arn}.")
    return {
        "KeyId": key.arn,
        "KeyMaterialId": material_id(material),
        "Plaintext": unwrap(call.tx, blob, _context(request)),
        **ALGORITHM,
    }
