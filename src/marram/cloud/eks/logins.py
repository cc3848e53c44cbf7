"""From an EKS token to who its signer is in a cluster: by an access entry, or else `aws-auth`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from marram.cloud.ec2.records import Instance, NetworkInterface
from marram.cloud.eks.access import AccessEntry, entry_for
from marram.cloud.eks.access_config_map import AuthMap, Mappings, mapped_entry
from marram.cloud.eks.records import Cluster
from marram.cloud.iam.authentication import authenticate
from marram.cloud.iam.callers import Caller
from marram.cloud.transaction import Transaction
from marram.wire.eks_token import TOKEN_LIFETIME, read_token
from marram.wire.errors import AwsError

_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}")


class LoginRefused(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Login:
    caller: Caller
    entry: AccessEntry
    instance: Instance | None
    """The instance whose metadata gave the credentials."""

    @property
    def username(self) -> str:
        return self._filled(self.entry.username)

    @property
    def groups(self) -> list[str]:
        return [self._filled(group) for group in self.entry.groups]

    @property
    def facts(self) -> dict[str, str]:
        """What Kubernetes keeps as the user's `extra`, and shows again with each request."""
        caller = self.caller
        return {
            "arn": caller.arn,
            "canonicalArn": caller.principal_arn,
            "principalId": caller.principal_id,
            "accessKeyId": caller.access_key_id,
            "sessionName": caller.session_name or "",
        }

    def _filled(self, template: str) -> str:
        return filled(template, self.facts, self.instance)


def filled(template: str, facts: Mapping[str, str], instance: Instance | None = None) -> str:
    """A username or a group with its placeholders replaced. An unknown one stays as it is."""
    session = facts.get("sessionName", "")
    values = {
        "AccountID": "".join(facts.get("arn", "").split(":")[4:5]),
        "AccessKeyID": facts.get("accessKeyId", ""),
        "SessionName": session.replace("@", "-"),
        "SessionNameRaw": session,
        **({"EC2PrivateDNSName": instance.hostname} if instance else {}),
    }
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), template)


def log_in(tx: Transaction, cluster: Cluster, token: str) -> Login:
    try:
        caller, _ = authenticate(tx, read_token(token, cluster.name), lifetime=TOKEN_LIFETIME)
    except AwsError as error:
        raise LoginRefused(f"The token is not valid for {cluster.name}. {error.message}") from None
    entry = entry_for(tx, cluster, caller.principal_id) or _mapped(tx, cluster, caller)
    instance = tx.get(Instance, caller.source_instance_id) if caller.source_instance_id else None
    if entry.type == "EC2_LINUX" and not _may_be_node(tx, cluster, instance):
        raise LoginRefused(
            f"{caller.principal_arn} is a node role, so its credentials must be those of a "
            f"running instance in {cluster.vpc_id}."
        )
    return Login(caller, entry, instance)


def _mapped(tx: Transaction, cluster: Cluster, caller: Caller) -> AccessEntry:
    unknown = f"{caller.principal_arn} has no access entry in {cluster.name}"
    if cluster.authentication_mode == "API":
        raise LoginRefused(f"{unknown}.")
    seen = tx.get(AuthMap, cluster.id)
    mappings = seen.mappings if seen else Mappings()
    if entry := mapped_entry(cluster, mappings, caller):
        return entry
    raise LoginRefused(" ".join([f"{unknown}, and aws-auth does not map it.", *mappings.problems]))


def _may_be_node(tx: Transaction, cluster: Cluster, instance: Instance | None) -> bool:
    """A node's name comes from its address, which an instance of another VPC may have too."""
    if instance is None or instance.desired != "running":
        return False
    return tx.require(NetworkInterface, instance.interface_id).vpc_id == cluster.vpc_id
