"""A service account key as the JSON Web Key Set that verifies its tokens."""

import base64
import hashlib
from typing import Any

from cryptography.hazmat.primitives import serialization
from joserfc.jwk import ECKey

ALGORITHM = "ES256"


def public_key_set(private_key_pem: str) -> dict[str, Any]:
    key = ECKey.import_key(private_key_pem)
    # Kubernetes names a key by the hash of its public half.
    der = key.public_key.public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    kid = base64.urlsafe_b64encode(hashlib.sha256(der).digest()).rstrip(b"=").decode()
    return {"keys": [key.as_dict(private=False, kid=kid, alg=ALGORITHM, use="sig")]}
