"""How requests name IAM's entities, so that an operation on several kinds is written once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from marram.api.operation import Access, Call, Shape
from marram.cloud.iam.entities import find_named, new_entity, require_free_name, require_named
from marram.cloud.iam.policies import find_policy, require_policy
from marram.cloud.iam.records import (
    LINKED_PATH,
    Actor,
    Entity,
    Group,
    InstanceProfile,
    OidcProvider,
    Policy,
    Role,
    User,
)
from marram.cloud.iam.tagging import resource_conditions, tagged
from marram.cloud.tags import tag_conditions
from marram.wire.errors import AwsError

E = TypeVar("E", bound=Entity)

Request = Mapping[str, Any]


@dataclass(frozen=True)
class Subject(Generic[E]):
    kind: type[E]

    @property
    def title(self) -> str:
        """What stands for the kind in the names of operations and members."""
        return self.kind.noun().title().replace(" ", "")

    @property
    def member(self) -> str:
        """The member by which a request names one that exists."""
        return f"{self.title}Name"

    def name_in(self, call: Call, request: Request) -> str:
        return str(request[self.member])

    def new_name_in(self, request: Request) -> str:
        return str(request[f"{self.title}Name"])

    def get(self, call: Call, request: Request) -> E:
        return require_named(call.tx, self.kind, call.account, self.name_in(call, request))

    def get_to_change(self, call: Call, request: Request) -> E:
        return self.get(call, request)

    def get_to_tag(self, call: Call, request: Request) -> E:
        return self.get_to_change(call, request)

    def create(self, call: Call, request: Request, **fields: Any) -> E:
        return new_entity(
            call.tx,
            self.kind,
            call.account,
            self.new_name_in(request),
            path=_ordinary_path(request.get("Path", "/")),
            tags=tagged(self.kind, {}, tag_pairs(request)),
            **fields,
        )

    def rename(self, call: Call, request: Request) -> None:
        entity = self.get(call, request)
        name = request.get(f"New{self.title}Name", entity.name)
        if name.lower() != entity.folded_name:
            require_free_name(call.tx, self.kind, call.account, name)
        call.tx.update(entity, name=name, path=_ordinary_path(request.get("NewPath", entity.path)))

    def listed(self, call: Call, request: Request) -> list[E]:
        return [e for e in call.tx.all(self.kind, account=call.account) if on_path(e, request)]

    def access(self, call: Call, request: Request) -> list[Access]:
        """Policies see the entity's own ARN, however the request spells its name."""
        arn, entity = self._locate(call, request)
        context = resource_conditions(entity)
        if isinstance(entity, Actor) and entity.boundary_arn:
            context["iam:PermissionsBoundary"] = [entity.boundary_arn]
        return [Access(arn, context | _request_conditions(request))]

    def renaming_access(self, call: Call, request: Request) -> list[Access]:
        """Both the old ARN and the new one."""
        (old,) = self.access(call, request)
        _, entity = self._locate(call, request)
        if entity is None:
            return [old]
        name = request.get(f"New{self.title}Name", entity.name)
        arn = self.kind.arn_of(call.account, name, request.get("NewPath", entity.path))
        return [old, Access(arn, old.context)]

    def creation_access(self, call: Call, request: Request) -> list[Access]:
        arn = self.kind.arn_of(call.account, self.new_name_in(request), request.get("Path", "/"))
        context = _request_conditions(request)
        tagging = [Access(arn, context, f"iam:Tag{self.title}")] if request.get("Tags") else []
        return [Access(arn, context), *tagging]

    def listing_access(self, call: Call, request: Request) -> list[Access]:
        return [Access(self.kind.arn_of(call.account, "", request.get("PathPrefix", "/")))]

    def summary(self, entity: E) -> Shape:
        return {
            "Path": entity.path,
            f"{self.title}Name": entity.name,
            f"{self.title}Id": entity.id,
            "Arn": entity.arn,
            "CreateDate": entity.created,
        }

    def _locate(self, call: Call, request: Request) -> tuple[str, E | None]:
        name = self.name_in(call, request)
        entity = find_named(call.tx, self.kind, call.account, name)
        return entity.arn if entity else self.kind.arn_of(call.account, name), entity


class UserSubject(Subject[User]):
    def name_in(self, call: Call, request: Request) -> str:
        """Where the name is optional, it defaults to the caller's."""
        if self.member in request:
            return super().name_in(call, request)
        if call.caller.session_name:
            raise AwsError(
                "ValidationError",
                f"Must specify userName when calling with non-User credentials: {call.caller.arn}.",
            )
        return call.caller.arn.rpartition("/")[2]


class RoleSubject(Subject[Role]):
    def get_to_change(self, call: Call, request: Request) -> Role:
        role = self.get(call, request)
        if role.is_linked:
            raise AwsError(
                "UnmodifiableEntity",
                f"The role {role.name} is service-linked: only its description and tags can "
                "change, and only DeleteServiceLinkedRole deletes it.",
            )
        return role

    def get_to_tag(self, call: Call, request: Request) -> Role:
        return self.get(call, request)


class PolicySubject(Subject[Policy]):
    @property
    def member(self) -> str:
        return "PolicyArn"

    def name_in(self, call: Call, request: Request) -> str:
        return _arn_of_kind(Policy, super().name_in(call, request))

    def get(self, call: Call, request: Request) -> Policy:
        return require_policy(call.tx, call.account, self.name_in(call, request))

    def get_to_change(self, call: Call, request: Request) -> Policy:
        policy = self.get(call, request)
        if policy.account != call.account:
            raise AwsError("AccessDenied", f"{policy.arn} is AWS's, and cannot be changed.", 403)
        return policy

    def get_to_attach(self, call: Call, request: Request) -> Policy:
        policy = self.get(call, request)
        if policy.is_linked:
            message = f"{policy.arn} is only for a service-linked role."
            raise AwsError("PolicyNotAttachable", message)
        return policy

    def _locate(self, call: Call, request: Request) -> tuple[str, Policy | None]:
        arn = self.name_in(call, request)
        return arn, find_policy(call.tx, call.account, arn)


class OidcProviderSubject(Subject[OidcProvider]):
    @property
    def title(self) -> str:
        return "OpenIDConnectProvider"

    @property
    def member(self) -> str:
        return "OpenIDConnectProviderArn"

    def new_name_in(self, request: Request) -> str:
        return str(request["Url"]).removeprefix("https://")

    def get(self, call: Call, request: Request) -> OidcProvider:
        arn, provider = self._locate(call, request)
        if provider is None:
            raise AwsError("NoSuchEntity", f"OpenIDConnect Provider not found for arn {arn}.")
        return provider

    def _locate(self, call: Call, request: Request) -> tuple[str, OidcProvider | None]:
        arn = _arn_of_kind(OidcProvider, self.name_in(call, request))
        return arn, call.tx.find(OidcProvider, account=call.account, arn=arn)


USER = UserSubject(User)
GROUP = Subject(Group)
ROLE = RoleSubject(Role)
INSTANCE_PROFILE = Subject(InstanceProfile)
POLICY = PolicySubject(Policy)
OIDC_PROVIDER = OidcProviderSubject(OidcProvider)

ACTORS: tuple[Subject[Any], ...] = (USER, ROLE)
IDENTITIES: tuple[Subject[Any], ...] = (*ACTORS, GROUP)


def on_path(entity: Entity, request: Request) -> bool:
    return entity.path.startswith(request.get("PathPrefix", "/"))


def tag_pairs(request: Request) -> list[tuple[str, str]]:
    return [(tag["Key"], tag["Value"]) for tag in request.get("Tags", ())]


def _request_conditions(request: Request) -> dict[str, list[str]]:
    keys = tag_conditions(dict(tag_pairs(request)), None)
    if "TagKeys" in request:
        keys["aws:TagKeys"] = request["TagKeys"]
    if "PermissionsBoundary" in request:
        keys["iam:PermissionsBoundary"] = [request["PermissionsBoundary"]]
    return keys


def _arn_of_kind(kind: type[Entity], arn: str) -> str:
    match arn.split(":", 5):
        case ["arn", _, "iam", "", _, resource] if resource.startswith(f"{kind.kind}/"):
            return arn
    raise AwsError("InvalidInput", f"{arn} is not the ARN of an IAM {kind.noun()}.")


def _ordinary_path(path: str) -> str:
    if path.startswith(LINKED_PATH):
        raise AwsError("InvalidInput", f"The path {path} is reserved for service-linked roles.")
    return path
