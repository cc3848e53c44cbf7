"""Whether a caller may do something: each of its layers of policies must allow it, and none deny.

The layers are its own policies with its groups', its permissions boundary, and its session's.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from marram.cloud.iam.callers import Caller, WebIdentity
from marram.cloud.iam.policies import NamedDocument, documents_of, managed_documents
from marram.cloud.iam.policy.documents import Document, Principal, account_principal, parse_policy
from marram.cloud.iam.policy.evaluation import Decision, Request, evaluate
from marram.cloud.iam.policy.variables import Context
from marram.cloud.iam.records import Actor, Role, User
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown

ASSUME_ROLE = "sts:AssumeRole"
ASSUME_WITH_TOKEN = "sts:AssumeRoleWithWebIdentity"
OWN, BOUNDARY, SESSION = "identity-based policy", "permissions boundary", "session policy"


class AccessDenied(AwsError):
    def __init__(self, who: str, action: str, resource: str, cause: str) -> None:
        super().__init__(
            "AccessDenied",
            f"User: {who} is not authorized to perform: {action} on resource: {resource} {cause}",
            403,
        )


@dataclass(frozen=True)
class ResourcePolicy:
    kind: str
    document: Document
    resource: str
    account: str
    name_for_caller: str
    """How this policy would name the very user or session: by its id, or by its ARN."""
    name_for_principal: str
    optional: bool = False
    """Whether IAM alone may allow a caller of the resource's own account."""


def authorize(
    tx: Transaction, caller: Caller, action: str, resource: str, context: Context
) -> None:
    actor = _actor_of(tx, caller, action, resource)
    _check(tx, caller, actor, action, resource, {**context, **_principal_keys(actor, caller)})


def authorize_assuming(
    tx: Transaction, caller: Caller, role: Role, context: Context, action: str = ASSUME_ROLE
) -> None:
    trust = parse_policy(role.trust_policy, trust=True)
    names = caller.user_id, caller.principal_id
    policy = ResourcePolicy("role trust policy", trust, role.arn, role.account, *names)
    authorize_by_resource(tx, caller, policy, action, context)


def authorize_by_resource(
    tx: Transaction, caller: Caller, policy: ResourcePolicy, action: str, context: Context
) -> None:
    """The resource's policy must allow the caller, and no policy on either side may deny it.

    The caller's side must allow it too, except within one account: naming the very user or
    session is then enough, and naming its role stands in for the role's own policies.
    """
    actor = _actor_of(tx, caller, action, policy.resource)
    keys = {**context, **_principal_keys(actor, caller)}

    def decision_for(*principals: Principal) -> Decision:
        return evaluate(policy.document, Request(action, policy.resource, keys, principals))

    itself, its_record = ("AWS", policy.name_for_caller), ("AWS", policy.name_for_principal)
    match decision_for(itself, its_record, account_principal(caller.account)):
        case Decision.EXPLICIT_DENY:
            cause = f"with an explicit deny in the {policy.kind}"
            raise AccessDenied(caller.arn, action, policy.resource, cause)
        case Decision.IMPLICIT_DENY if not (policy.optional and caller.account == policy.account):
            cause = f"because no {policy.kind} allows the {action} action"
            raise AccessDenied(caller.arn, action, policy.resource, cause)
    waived: tuple[str, ...] = ()
    if caller.account == policy.account and decision_for(itself, its_record) is Decision.ALLOW:
        waived = (OWN, BOUNDARY, SESSION) if decision_for(itself) is Decision.ALLOW else (OWN,)
    _check(tx, caller, actor, action, policy.resource, keys, waived)


def untrusted(caller: Caller, role_arn: str, action: str = ASSUME_ROLE) -> AccessDenied:
    """The same for a role that does not exist, so that a stranger cannot tell the two apart."""
    cause = f"because no role trust policy allows the {action} action"
    return AccessDenied(caller.arn, action, role_arn, cause)


def trusts_web_identity(role: Role, identity: WebIdentity, context: Context) -> bool:
    keys = {**context, **identity.conditions}
    request = Request(ASSUME_WITH_TOKEN, role.arn, keys, [("Federated", identity.provider_arn)])
    return evaluate(parse_policy(role.trust_policy, trust=True), request) is Decision.ALLOW


def untrusted_web_identity(identity: WebIdentity, role_arn: str) -> AwsError:
    return AwsError(
        "AccessDenied",
        f"Not authorized to perform {ASSUME_WITH_TOKEN} on {role_arn}: no role trust policy allows "
        f"the subject {shown(identity.subject)} with the audience {shown(identity.audience)} "
        f"from {identity.provider_arn}.",
        403,
    )


def _check(
    tx: Transaction,
    caller: Caller,
    actor: Actor,
    action: str,
    resource: str,
    keys: Context,
    waived: Collection[str] = (),
) -> None:
    """A layer that is `waived` need not allow the request, but can still deny it."""
    request = Request(action, resource, keys)
    silent = []
    for layer, documents in _layers(tx, caller, actor):
        allowed = layer in waived
        for name, text in documents:
            decision = evaluate(parse_policy(text), request)
            if decision is Decision.EXPLICIT_DENY:
                cause = f"with an explicit deny in {'an' if layer == OWN else 'a'} {layer}: {name}"
                raise AccessDenied(caller.arn, action, resource, cause)
            allowed |= decision is Decision.ALLOW
        if not allowed:
            silent.append(layer)
    if silent:
        cause = f"because no {silent[0]} allows the {action} action"
        raise AccessDenied(caller.arn, action, resource, cause)


def _layers(
    tx: Transaction, caller: Caller, actor: Actor
) -> Iterator[tuple[str, list[NamedDocument]]]:
    yield OWN, documents_of(tx, actor)
    if actor.boundary_arn:
        yield BOUNDARY, managed_documents(tx, actor.account, [actor.boundary_arn])
    if policies := caller.session_policies:
        inline = [("the inline one", policies.inline)] if policies.inline else []
        yield SESSION, inline + managed_documents(tx, actor.account, policies.arns)


def _actor_of(tx: Transaction, caller: Caller, action: str, resource: str) -> Actor:
    actor = tx.get(Role if caller.session_name else User, caller.principal_id)
    if actor is None:
        cause = f"because {caller.principal_arn} has been deleted"
        raise AccessDenied(caller.arn, action, resource, cause)
    return actor


def _principal_keys(actor: Actor, caller: Caller) -> Context:
    is_user = isinstance(actor, User)
    keys = {
        "aws:PrincipalAccount": [actor.account],
        "aws:PrincipalArn": [actor.arn],
        "aws:PrincipalIsAWSService": ["false"],
        "aws:PrincipalType": ["User" if is_user else "AssumedRole"],
        "aws:userid": [caller.user_id],
        "aws:username": [actor.name] if is_user else [],
        **_principal_tags(actor.tags),
        **_principal_tags(caller.session_tags),
    }
    if caller.session_issued:
        keys["aws:TokenIssueTime"] = [caller.session_issued.isoformat()]
        keys["aws:MultiFactorAuthPresent"] = ["false"]
    if caller.source_instance_arn:
        keys["ec2:SourceInstanceARN"] = [caller.source_instance_arn]
    if caller.web_identity:
        keys |= caller.web_identity.conditions
    return keys


def _principal_tags(tags: Mapping[str, str]) -> dict[str, list[str]]:
    """In lower case, so that a session's tag replaces its role's however each spells the key."""
    return {f"aws:PrincipalTag/{key.lower()}": [value] for key, value in tags.items()}
