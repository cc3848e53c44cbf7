"""Whether a caller may do something: some policy must allow it, and none may deny it."""

from collections.abc import Mapping

from marram.cloud.iam.callers import Caller
from marram.cloud.iam.policies import documents_of
from marram.cloud.iam.policy.documents import Principal, account_principal, parse_policy
from marram.cloud.iam.policy.evaluation import Decision, Request, evaluate
from marram.cloud.iam.policy.variables import Context
from marram.cloud.iam.records import Identity, Role, User
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

ASSUME_ROLE = "sts:AssumeRole"


class AccessDenied(AwsError):
    def __init__(self, who: str, action: str, resource: str, cause: str) -> None:
        super().__init__(
            "AccessDenied",
            f"User: {who} is not authorized to perform: {action} on resource: {resource} {cause}",
            403,
        )


def authorize(
    tx: Transaction, caller: Caller, action: str, resource: str, context: Context
) -> None:
    identity = _identity_of(tx, caller, action, resource)
    keys = {**context, **_identity_keys(identity), **_caller_keys(caller)}
    _check(tx, identity, caller.arn, action, resource, keys)


def authorize_assuming(tx: Transaction, caller: Caller, role: Role, context: Context) -> None:
    """The role must trust the caller, and no policy on either side may deny it.

    The caller's own policies must allow it too, unless the trust policy names the caller itself
    and both are in one account.
    """
    identity = _identity_of(tx, caller, ASSUME_ROLE, role.arn)
    keys = {**context, **_identity_keys(identity), **_caller_keys(caller)}
    trust = parse_policy(role.trust_policy, trust=True)

    def trust_in(*principals: Principal) -> Decision:
        return evaluate(trust, Request(ASSUME_ROLE, role.arn, keys, principals))

    itself = ("AWS", caller.principal_id), ("AWS", caller.user_id)
    match trust_in(*itself, account_principal(caller.account)):
        case Decision.EXPLICIT_DENY:
            cause = "with an explicit deny in the role trust policy"
            raise AccessDenied(caller.arn, ASSUME_ROLE, role.arn, cause)
        case Decision.IMPLICIT_DENY:
            raise untrusted(caller, role.arn)
    named = caller.account == role.account and trust_in(*itself) is Decision.ALLOW
    _check(tx, identity, caller.arn, ASSUME_ROLE, role.arn, keys, allowed=named)


def untrusted(caller: Caller, role_arn: str) -> AccessDenied:
    """The same for a role that does not exist, so that a stranger cannot tell the two apart."""
    cause = f"because no role trust policy allows the {ASSUME_ROLE} action"
    return AccessDenied(caller.arn, ASSUME_ROLE, role_arn, cause)


def _check(
    tx: Transaction,
    identity: Identity,
    who: str,
    action: str,
    resource: str,
    keys: Context,
    *,
    allowed: bool = False,
) -> None:
    request = Request(action, resource, keys)
    for name, text in documents_of(tx, identity):
        decision = evaluate(parse_policy(text), request)
        if decision is Decision.EXPLICIT_DENY:
            cause = f"with an explicit deny in an identity-based policy: {name}"
            raise AccessDenied(who, action, resource, cause)
        allowed |= decision is Decision.ALLOW
    if not allowed:
        cause = f"because no identity-based policy allows the {action} action"
        raise AccessDenied(who, action, resource, cause)


def _identity_of(tx: Transaction, caller: Caller, action: str, resource: str) -> Identity:
    identity = tx.get(Role if caller.session_name else User, caller.principal_id)
    if identity is None:
        cause = f"because {caller.principal_arn} has been deleted"
        raise AccessDenied(caller.arn, action, resource, cause)
    return identity


def _identity_keys(identity: Identity) -> Context:
    is_user = isinstance(identity, User)
    return {
        "aws:PrincipalAccount": [identity.account],
        "aws:PrincipalArn": [identity.arn],
        "aws:PrincipalIsAWSService": ["false"],
        "aws:PrincipalType": ["User" if is_user else "AssumedRole"],
        "aws:username": [identity.name] if is_user else [],
        **_principal_tags(identity.tags),
    }


def _principal_tags(tags: Mapping[str, str]) -> dict[str, list[str]]:
    """In lower case, so that a session's tag replaces its role's however each spells the key."""
    return {f"aws:PrincipalTag/{key.lower()}": [value] for key, value in tags.items()}


def _caller_keys(caller: Caller) -> Context:
    keys = {"aws:userid": [caller.user_id], **_principal_tags(caller.session_tags)}
    if caller.session_issued:
        keys["aws:TokenIssueTime"] = [caller.session_issued.isoformat()]
        keys["aws:MultiFactorAuthPresent"] = ["false"]
    if caller.source_instance_arn:
        keys["ec2:SourceInstanceARN"] = [caller.source_instance_arn]
    return keys
