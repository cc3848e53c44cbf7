"""Trades an instance's role for its kubelet's certificate, and gives it addresses for its pods."""

from http import HTTPStatus

import msgspec

from marram.cloud.database import Database
from marram.cloud.ec2.records import Instance, NetworkInterface, Subnet, Vpc
from marram.cloud.eks.access import NODE_GROUP, NODE_USER_PREFIX
from marram.cloud.eks.addon_pod_addresses import assign_node_addresses, vpc_cni
from marram.cloud.eks.logins import LoginRefused, log_in
from marram.cloud.eks.nodes import Node, node_id
from marram.cloud.eks.records import Cluster, ClusterKeys
from marram.cloud.installation import installation_of
from marram.cloud.transaction import Transaction
from marram.guest.joining import JoinAnswer, JoinRequest
from marram.guest.site_settings import SETTINGS_PATH
from marram.pki.certificates import Subject, renewal_time, sign_request
from marram.web.http import Request, Response
from marram.web.json_bodies import MALFORMED, json_response
from marram.web.site_settings import answer_with_settings
from marram.wire.errors import AwsError, shown


class _Refused(Exception):
    def __init__(self, status: HTTPStatus, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class Join:
    def __init__(self, database: Database, vpc_id: str) -> None:
        self._database = database
        self._vpc_id = vpc_id

    async def __call__(self, request: Request) -> Response:
        if request.path == SETTINGS_PATH:
            return answer_with_settings(self._database.read(), self._vpc_id, request)
        try:
            asked = msgspec.json.decode(request.body, type=JoinRequest)
        except MALFORMED as error:
            return Response(400, f"The request to join is malformed: {error}".encode())
        try:
            answer = await self._database.transact(lambda tx: self._join(tx, asked, request.client))
        except _Refused as refusal:
            return Response(refusal.status.value, str(refusal).encode())
        return json_response(answer)

    def _join(self, tx: Transaction, asked: JoinRequest, client: str) -> JoinAnswer:
        cluster = tx.find(Cluster, vpc_id=self._vpc_id, name=asked["cluster"], deleting=False)
        if cluster is None:
            cause = f"There is no cluster {shown(asked['cluster'])} in {self._vpc_id}."
            raise _Refused(HTTPStatus.NOT_FOUND, cause)
        instance = _admit(tx, cluster, asked["token"], client)
        keys = tx.require(ClusterKeys, cluster.id)
        certificate = _certify(tx, keys, instance, client, asked["signing_request"])
        try:
            interface = assign_node_addresses(tx, cluster, instance)
        except AwsError as error:
            cause = f"There are no addresses for this node's pods. {error.message}"
            raise _Refused(HTTPStatus.CONFLICT, cause) from None
        return JoinAnswer(
            certificate=certificate,
            renew_at=renewal_time(certificate).timestamp(),
            ca_certificate=keys.ca_certificate,
            server=f"https://{tx.require(NetworkInterface, cluster.interface_id).address}",
            service_cidr=cluster.service_cidr,
            cluster_dns=cluster.dns_address,
            subnet_cidr=tx.require(Subnet, interface.subnet_id).cidr,
            vpc_cidrs=list(tx.require(Vpc, self._vpc_id).cidrs),
            pod_cidrs=[*interface.prefixes, *(f"{a}/32" for a in interface.secondary_addresses)],
            cni=vpc_cni(tx, cluster) is not None,
        )


def _admit(tx: Transaction, cluster: Cluster, token: str, client: str) -> Instance:
    try:
        login = log_in(tx, cluster, token)
    except LoginRefused as refusal:
        raise _Refused(HTTPStatus.FORBIDDEN, str(refusal)) from None
    instance = login.instance
    if login.entry.type != "EC2_LINUX" or instance is None:
        cause = f"{login.caller.principal_arn} has no EC2_LINUX access entry in {cluster.name}."
        raise _Refused(HTTPStatus.FORBIDDEN, cause)
    if tx.require(NetworkInterface, instance.interface_id).address != client:
        cause = f"The credentials are those of {instance.id}, but the request is from {client}."
        raise _Refused(HTTPStatus.FORBIDDEN, cause)
    # A kubelet would adopt its forerunner's Node, and lose it when that one is cleared away.
    namesake = tx.get(Node, node_id(cluster.id, instance.hostname))
    if namesake and namesake.instance_id != instance.id:
        cause = f"The Node {namesake.name} still belongs to {namesake.instance_id}."
        raise _Refused(HTTPStatus.CONFLICT, cause)
    return instance


def _certify(
    tx: Transaction, keys: ClusterKeys, instance: Instance, address: str, signing_request: str
) -> str:
    subject = Subject(
        NODE_USER_PREFIX + instance.hostname, (NODE_GROUP,), (instance.hostname,), (address,)
    )
    lifetime = installation_of(tx).certificate_lifetime
    try:
        return sign_request(keys.authority, subject, signing_request, lifetime)
    except ValueError as error:
        raise _Refused(HTTPStatus.BAD_REQUEST, str(error)) from None
