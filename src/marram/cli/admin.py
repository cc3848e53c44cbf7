"""Calls the actions that only Marram has."""

import json
from typing import Any

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from marram.daemon.health import request
from marram.daemon.home import Home


def call_admin(home: Home, action: str, **arguments: Any) -> Any:
    """A refusal becomes a UserError."""
    target, path, body = (
        home.connection(),
        f"/marram/admin/{action}",
        json.dumps(arguments).encode(),
    )
    signed = AWSRequest("POST", target.endpoint + path, data=body)
    keys = Credentials(target.access_key_id, target.secret_access_key)
    SigV4Auth(keys, "marram", target.region).add_auth(signed)
    return json.loads(request(home, "POST", path, dict(signed.headers.items()), body))
