"""Connects each API server to IAM: whose token this is, and whether an access policy allows it."""

import hmac
import json
import re
from contextlib import suppress

import msgspec

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.eks.access import entry_for
from marram.cloud.eks.access_policies import Action
from marram.cloud.eks.logins import LoginRefused, filled, log_in
from marram.cloud.eks.records import Cluster, ClusterKeys, authenticator_blob
from marram.cloud.record import iso_time, now
from marram.cloud.transaction import Transaction
from marram.kube.objects import Object
from marram.web.http import Request, Response
from marram.web.json_bodies import MALFORMED, json_response

_PATH = re.compile(r"/clusters/([0-9a-f]{32})/(authenticate|authorize)")


class _TokenSpec(msgspec.Struct):
    token: str = ""


class _TokenReview(msgspec.Struct):
    spec: _TokenSpec


class _AccessSpec(msgspec.Struct, rename="camel"):
    user: str = ""
    extra: dict[str, list[str]] = {}
    resource_attributes: Action | None = None
    non_resource_attributes: Action | None = None


class _AccessReview(msgspec.Struct):
    spec: _AccessSpec


class Webhooks:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._blobs = blobs
        self._database = database

    async def __call__(self, request: Request) -> Response:
        path = _PATH.fullmatch(request.path)
        if path is None or request.method != "POST":
            return Response(404, b"There is no such webhook.")
        tx = self._database.read()
        cluster, keys = tx.get(Cluster, path[1]), tx.get(ClusterKeys, path[1])
        shown = request.headers.get("authorization", "").encode(errors="replace")
        if not (
            cluster and keys and hmac.compare_digest(shown, f"Bearer {keys.webhook_token}".encode())
        ):
            return Response(401, b"Only the cluster's API server may ask.")
        review = self._review_token if path[2] == "authenticate" else _review_access
        try:
            answer = review(tx, cluster, request.body)
        except MALFORMED as error:
            return Response(400, f"The review is malformed: {error}".encode())
        return json_response(answer)

    def _review_token(self, tx: Transaction, cluster: Cluster, body: bytes) -> Object:
        token = msgspec.json.decode(body, type=_TokenReview).spec.token
        answer = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview"}
        try:
            login = log_in(tx, cluster, token)
        except LoginRefused as refusal:
            self._log(cluster, "warning", "access denied", error=str(refusal))
            return answer | {"status": {"authenticated": False, "error": str(refusal)}}
        caller = login.caller
        user = {
            "username": login.username,
            "uid": f"aws-iam-authenticator:{caller.account}:{caller.principal_id}",
            "groups": login.groups,
        }
        self._log(cluster, "info", "access granted", arn=caller.arn, **user)
        extra = {key: [value] for key, value in login.facts.items()}
        return answer | {"status": {"authenticated": True, "user": user | {"extra": extra}}}

    def _log(self, cluster: Cluster, level: str, message: str, /, **more: object) -> None:
        if "authenticator" in cluster.log_types:
            fields = {"time": iso_time(now()), "level": level, "msg": message, **more}
            line = " ".join(f"{key}={json.dumps(value)}" for key, value in fields.items())
            name = authenticator_blob(cluster.id)
            # A full disk must not keep anyone from signing in.
            with suppress(OSError), self._blobs.path(name).open("a") as log:
                log.write(line + "\n")


def _review_access(tx: Transaction, cluster: Cluster, body: bytes) -> Object:
    """Never a denial: access policies only add to RBAC."""
    policy = _allowing_policy(tx, cluster, msgspec.json.decode(body, type=_AccessReview).spec)
    status = {"allowed": True, "reason": f"allowed by {policy}"} if policy else {"allowed": False}
    return {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "status": status,
    }


def _allowing_policy(tx: Transaction, cluster: Cluster, spec: _AccessSpec) -> str | None:
    # An impersonated user has no `extra`, or one that does not go with its name.
    facts = {key: "".join(values) for key, values in spec.extra.items()}
    entry = entry_for(tx, cluster, facts.get("principalId", ""))
    action = spec.resource_attributes or spec.non_resource_attributes
    if entry is None or action is None or spec.user != filled(entry.username, facts):
        return None
    return next((policy.arn for policy in entry.policies if policy.allows(action)), None)
