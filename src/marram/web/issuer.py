"""Each cluster's OIDC issuer: its discovery document and its public keys, open to anyone."""

import re

from marram.cloud.database import Database
from marram.cloud.eks.records import Cluster, ClusterKeys
from marram.pki.key_sets import ALGORITHM, public_key_set
from marram.web.http import Request, Response
from marram.web.json_bodies import json_response

_PATH = re.compile(r"/id/([0-9a-f]{32})/(\.well-known/openid-configuration|keys)")


class Issuer:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def __call__(self, request: Request) -> Response:
        tx, path = self._database.read(), _PATH.fullmatch(request.path)
        cluster = tx.get(Cluster, path[1]) if path else None
        keys = tx.get(ClusterKeys, cluster.id) if cluster else None
        if not (path and cluster and keys):
            return Response(404, b"No cluster's issuer has this path.")
        document = (
            public_key_set(keys.service_account_key)
            if path[2] == "keys"
            else {
                "issuer": cluster.issuer,
                "jwks_uri": f"{cluster.issuer}/keys",
                "authorization_endpoint": "urn:kubernetes:programmatic_authorization",
                "response_types_supported": ["id_token"],
                "subject_types_supported": ["public"],
                "claims_supported": ["sub", "iss"],
                "id_token_signing_alg_values_supported": [ALGORITHM],
            }
        )
        return json_response(document)
