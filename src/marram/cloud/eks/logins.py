"""From an EKS token to the access entry of whoever signed it."""

from dataclasses import dataclass

from marram.cloud.ec2.records import Instance, NetworkInterface
from marram.cloud.eks.access import AccessEntry, entry_for, username_of
from marram.cloud.eks.records import Cluster
from marram.cloud.iam.authentication import authenticate
from marram.cloud.iam.callers import Caller
from marram.cloud.transaction import Transaction
from marram.wire.eks_token import TOKEN_LIFETIME, read_token
from marram.wire.errors import AwsError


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
        return username_of(self.entry, self.caller.session_name or "", self.instance)


def log_in(tx: Transaction, cluster: Cluster, token: str) -> Login:
    try:
        caller, _ = authenticate(tx, read_token(token, cluster.name), lifetime=TOKEN_LIFETIME)
    except AwsError as error:
        raise LoginRefused(f"The token is not valid for {cluster.name}. {error.message}") from None
    entry = entry_for(tx, cluster, caller.principal_id)
    if entry is None:
        raise LoginRefused(f"{caller.principal_arn} has no access entry in {cluster.name}.")
    instance = tx.get(Instance, caller.source_instance_id) if caller.source_instance_id else None
    if entry.type == "EC2_LINUX" and not _may_be_node(tx, cluster, instance):
        raise LoginRefused(
            f"{caller.principal_arn} is a node role, so its credentials must be those of a "
            f"running instance in {cluster.vpc_id}."
        )
    return Login(caller, entry, instance)


def _may_be_node(tx: Transaction, cluster: Cluster, instance: Instance | None) -> bool:
    """A node's name comes from its address, which an instance of another VPC may have too."""
    if instance is None or instance.desired != "running":
        return False
    return tx.require(NetworkInterface, instance.interface_id).vpc_id == cluster.vpc_id
