"""The roles that an add-on's pods get."""

from collections.abc import Iterator

from marram.api.eks.permissions import passing
from marram.api.eks.pod_identity import passing_to_pods, role_for_pods
from marram.api.operation import Access, Call, Shape
from marram.cloud.eks.addon_catalogue import Offer
from marram.cloud.eks.addons import Addon
from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.eks.pod_identity import PodIdentityAssociation, associate
from marram.cloud.eks.records import Cluster
from marram.cloud.transaction import Transaction
from marram.wire.errors import shown

MAX_ASSOCIATIONS = 32


def passing_roles(request: Shape) -> Iterator[Access]:
    if arn := request.get("serviceAccountRoleArn"):
        yield passing(arn)
    for each in request.get("podIdentityAssociations", [])[:MAX_ASSOCIATIONS]:
        yield passing_to_pods(each["roleArn"])


def associations_of(tx: Transaction, addon: Addon) -> list[PodIdentityAssociation]:
    return tx.all(PodIdentityAssociation, owner=addon.key)


def set_associations(
    call: Call, cluster: Cluster, addon: Addon, offer: Offer, wanted: list[Shape]
) -> None:
    """One that is asked for again stays as it is."""
    roles = {each["serviceAccount"]: each["roleArn"] for each in wanted}
    if not len(roles) == len(wanted) <= MAX_ASSOCIATIONS:
        raise invalid_parameter(
            f"podIdentityAssociations may name {MAX_ASSOCIATIONS} service accounts, each once."
        )
    for present in associations_of(call.tx, addon):
        if roles.get(present.service_account) == present.role_arn:
            del roles[present.service_account]
        else:
            call.tx.delete(present)
    for account, arn in roles.items():
        if offer.service_account not in (None, account):
            raise invalid_parameter(
                f"The service account of {addon.name} is {offer.service_account}, "
                f"not {shown(account)}."
            )
        role = role_for_pods(call, arn)
        associate(call.tx, cluster, addon.namespace, account, role, owner=addon)


def release_associations(tx: Transaction, addon: Addon) -> None:
    """They stay with the objects that are preserved."""
    for association in associations_of(tx, addon):
        tx.update(association, owner=Cluster.key_of(addon.cluster_id))
