"""A Kubernetes client of one member, which signs in as the cluster's administrator."""

from typing import TYPE_CHECKING

from marram.cloud.eks.records import ClusterKeys, Member
from marram.pki.certificates import Subject, issue
from marram.pki.tls import client_context

if TYPE_CHECKING:
    from marram.kube.client import KubeClient

ADMINISTRATOR = Subject("eks:marram", groups=("system:masters",))


def connect_to_member(member: Member, keys: ClusterKeys) -> "KubeClient":
    # httpx is slow to import, and a service with no cluster does not need it.
    from marram.kube.client import KubeClient

    identity = issue(keys.authority, ADMINISTRATOR)
    tls = client_context(keys.ca_certificate, identity)
    return KubeClient(f"https://{member.management_address}", tls)
