"""Trust policies on their way in and out.

As on AWS, a stored one names users and roles by id. So one that is deleted and made again is not
trusted, and the policy then reads back with the old id, which shows Terraform the drift.
"""

import json
from collections.abc import Callable

from marram.cloud.iam.entities import actor_by_arn, find_named
from marram.cloud.iam.policy.documents import account_principal, check_size, parse_policy
from marram.cloud.iam.policy.evaluation import Decision, Request, evaluate
from marram.cloud.iam.policy.syntax import MalformedPolicy, one_or_more
from marram.cloud.iam.policy.variables import Context
from marram.cloud.iam.records import Identity, Role, User
from marram.cloud.transaction import Transaction

MAX_TRUST_POLICY_SIZE = 4096


def stored_trust_policy(tx: Transaction, account: str, text: str) -> str:
    check_size(text, MAX_TRUST_POLICY_SIZE, "The trust policy")
    parse_policy(text, trust=True)
    return _rename_principals(text, lambda name: _stored_name(tx, account, name))


def shown_trust_policy(tx: Transaction, role: Role) -> str:
    return _rename_principals(role.trust_policy, lambda name: _shown_name(tx, name))


def allows_service(role: Role, service: str, action: str, context: Context) -> bool:
    """Whether the role trusts a service to do `action` for a resource, by default its account's."""
    keys = {
        "aws:PrincipalIsAWSService": ["true"],
        "aws:PrincipalServiceName": [service],
        "aws:SourceAccount": [role.account],
        **context,
    }
    request = Request(action, role.arn, keys, [("Service", service)])
    return evaluate(parse_policy(role.trust_policy, trust=True), request) is Decision.ALLOW


def _rename_principals(text: str, rename: Callable[[str], str]) -> str:
    policy = json.loads(text)
    for statement in one_or_more(policy["Statement"], "Statement"):
        match statement["Principal"]:
            case {"AWS": str(name)} as principal:
                principal["AWS"] = rename(name)
            case {"AWS": list(names)} as principal:
                principal["AWS"] = [rename(name) for name in names]
    return json.dumps(policy, separators=(",", ":"))


def _stored_name(tx: Transaction, account: str, name: str) -> str:
    if name.isdigit():
        return account_principal(name)[1]
    match name.split(":", 5):
        case ["*"] | ["arn", _, _, _, _, "root"]:
            return name
        case ["arn", _, "sts", _, owner, resource]:
            _, role_name, session = resource.split("/")
            if role := find_named(tx, Role, owner, role_name):
                return role.session_id(session)
        case ["arn", _, _, _, owner, _]:
            if identity := actor_by_arn(tx, name):
                return identity.id
        case [id, *_]:
            owner = account
            if _with_id(tx, id):
                return name
    if owner != account:
        # Configurations made for AWS name accounts that are not here. Such a name matches nobody.
        return name
    raise MalformedPolicy(f'Invalid principal in policy: "AWS":"{name}" does not exist.')


def _shown_name(tx: Transaction, name: str) -> str:
    id, _, session = name.partition(":")
    identity = _with_id(tx, id)
    if session:
        return identity.session_arn(session) if isinstance(identity, Role) else name
    return identity.arn if identity else name


def _with_id(tx: Transaction, id: str) -> Identity | None:
    return tx.get(User, id) or tx.get(Role, id)
