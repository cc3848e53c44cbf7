"""`marram token CLUSTER REGION`: kubectl's credential plugin, in place of `aws eks get-token`."""

import json
from datetime import UTC, datetime, timedelta

from marram.daemon.settings import load_home
from marram.wire.eks_token import make_token
from marram.wire.sigv4 import Credentials

API_VERSION = "client.authentication.k8s.io/v1"
_RENEW_AFTER = timedelta(minutes=14)  # a cluster accepts a token for 15


def token(cluster: str, region: str) -> None:
    connection = load_home().connection()
    credentials = Credentials(connection.access_key_id, connection.secret_access_key)
    status = {
        "token": make_token(credentials, cluster, region),
        "expirationTimestamp": f"{datetime.now(UTC) + _RENEW_AFTER:%Y-%m-%dT%H:%M:%SZ}",
    }
    print(json.dumps({"apiVersion": API_VERSION, "kind": "ExecCredential", "status": status}))
