"""The kubelet's credential provider: trades the node's role for an ECR password.

The kubelet runs it for the first pull from a registry, and keeps the answer.
"""

import base64
import json
import socket
import ssl
import sys
import time
from http.client import HTTPException, HTTPSConnection
from typing import Any

from marram.guest.access import AUTHORITY
from marram.guest.metadata import Metadata, Refused
from marram.guest.registries import PROVIDER_API
from marram.wire.sigv4 import HttpRequest, signed_headers

AWS_ADDRESS = "169.254.169.250"
"""Marram's, whatever DNS says of ECR's name."""
ANSWER_SECONDS = 15


def credentials_for(registry: str) -> dict[str, Any]:
    _account, _dkr, _ecr, region, *_ = registry.split(".")
    grant = _authorization(region)
    user, _, password = base64.b64decode(grant["authorizationToken"]).decode().partition(":")
    return {
        "apiVersion": PROVIDER_API,
        "kind": "CredentialProviderResponse",
        "cacheKeyType": "Registry",
        "cacheDuration": f"{(grant['expiresAt'] - time.time()) // 2:.0f}s",
        "auth": {registry: {"username": user, "password": password}},
    }


def token_request(host: str) -> HttpRequest:
    headers = {
        "host": host,
        "content-type": "application/x-amz-json-1.1",
        "x-amz-target": "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken",
    }
    return HttpRequest("POST", "/", "", headers, b"{}")


def _authorization(region: str) -> Any:
    host = f"api.ecr.{region}.amazonaws.com"
    call = token_request(host)
    signed = signed_headers(Metadata().credentials(), call, region, "ecr")
    tls = ssl.create_default_context(cafile=AUTHORITY)
    connection = HTTPSConnection(host, context=tls)
    with socket.create_connection((AWS_ADDRESS, 443), ANSWER_SECONDS) as plain:
        connection.sock = tls.wrap_socket(plain, server_hostname=host)
    with connection.sock:
        connection.request(call.method, call.path, call.body, signed)
        response = connection.getresponse()
        answer = json.load(response)
    if response.status != 200:
        raise Refused(response.status, f"{answer['__type']}: {answer['message']}")
    return answer["authorizationData"][0]


def main() -> None:
    node, server = sys.argv[1:]
    registry = json.load(sys.stdin)["image"].partition("/")[0]
    try:
        json.dump(credentials_for(registry), sys.stdout)
    except (OSError, HTTPException, Refused) as error:
        from marram.guest.pull_events import warn_waiting_pods

        cause = f"The node's role cannot log in to {registry}: {error}"
        print(cause, file=sys.stderr)
        warn_waiting_pods(server, node, registry, cause)
        sys.exit(1)


if __name__ == "__main__":
    main()
