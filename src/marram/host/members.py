"""Keeps each control plane member running or stopped, and records what it sees."""

from collections.abc import Iterator
from datetime import timedelta

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.ec2.records import NetworkInterface, Vpc
from marram.cloud.eks.encryption import data_key_of
from marram.cloud.eks.endpoints import shares_endpoint
from marram.cloud.eks.kubernetes_apis import retiring_apis
from marram.cloud.eks.members import members_of
from marram.cloud.eks.membership import may_restart_now
from marram.cloud.eks.records import Cluster, ClusterKeys, IdentityProvider, Member, MemberStatus
from marram.cloud.installation import installation_of
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.host import api_server_options as options
from marram.host.api_server_options import Option
from marram.host.control_plane import ControlPlane, Peers
from marram.host.member_driver import MemberBoot, MemberDriver, Sharing
from marram.host.member_sandboxes import CPU_WEIGHT as CPU_WEIGHT
from marram.host.member_sandboxes import MemberSandboxes
from marram.host.networks import Networks
from marram.host.restarts import Restarts
from marram.host.sandboxes import Sandboxes
from marram.host.site import Site
from marram.reconcile.queue import SETTLED, Outcome

# A timer stands still while its host sleeps, and a certificate's life does not.
LONGEST_WAIT = timedelta(hours=1)


class Members:
    def __init__(
        self, database: Database, site: Site, sandboxes: Sandboxes, networks: Networks, blobs: Blobs
    ) -> None:
        self._database = database
        self._driver: MemberDriver = MemberSandboxes(site, sandboxes, networks, blobs)
        self._restarts = Restarts()

    async def reconcile(self, id: str) -> Outcome:
        member = self._database.read().get(Member, id)
        if member is None or member.deleting:
            await self._remove(id)
        elif member.stopped:
            await self._driver.halt(id)
            await self._report(id, running=False, stopped=True)
        elif member.stage != "planned":
            return await self._keep_running(member)
        self._restarts.forget(id)
        return SETTLED

    async def clear(self, id: str) -> None:
        """Remove what this host has of a member that was given up on while it was away."""
        self._restarts.forget(id)
        await self._driver.remove(id)

    async def _keep_running(self, member: Member) -> Outcome:
        id, tx = member.id, self._database.read()
        cluster = tx.require(Cluster, member.cluster_id)
        vpc = tx.require(Vpc, cluster.vpc_id)
        provider = tx.find(IdentityProvider, cluster_id=cluster.id, leaving=False)
        generation, sharing = _generation(member, cluster, provider), _sharing(tx, member, cluster)
        running = await self._driver.running(id)
        if running not in (None, generation) and not await self._take_turn(member):
            await self._driver.expose(member, cluster, vpc, sharing)
            return await self._renew(id, "the other members to serve, so that it can restart")
        if running != generation:
            await self._report(id, running=False, problem=self._restarts.problem(id))
            if wait := self._restarts.wait(id, generation):
                return wait
            try:
                await self._driver.boot(_boot(self._database.read(), member, cluster, provider))
            except Exception as error:
                await self._report(id, running=False, problem=str(error))
                return self._restarts.failed(id, error)
        else:
            await self._driver.expose(member, cluster, vpc, sharing)
        await self._report(id, running=True, serial=cluster.serial)
        return await self._renew(id)

    async def _take_turn(self, member: Member) -> bool:
        """It ceases to serve in the transaction that sees the others serve, so only one does."""

        def take(tx: Transaction) -> bool:
            if not may_restart_now(tx, member):
                return False
            if status := tx.get(MemberStatus, member.id):
                tx.update(status, running=False, ready=False)
            return True

        return member.stage == "alone" or await self._database.transact(take)

    async def _renew(self, id: str, waiting_for: str = "") -> Outcome:
        lifetime = installation_of(self._database.read()).certificate_lifetime
        due = await self._driver.renew(id, lifetime)
        return Outcome(waiting_for, min(due - now(), LONGEST_WAIT).total_seconds())

    async def _remove(self, id: str) -> None:
        if status := self._database.read().get(MemberStatus, id):
            try:
                await self._driver.remove(id)
            except Exception as error:
                await self._report(id, running=status.running, problem=str(error))
                raise
            await self._database.transact(lambda tx: tx.delete(status))

    async def _report(
        self,
        id: str,
        *,
        running: bool,
        stopped: bool = False,
        problem: str | None = None,
        serial: int = 0,
    ) -> None:
        def write(tx: Transaction) -> None:
            tx.require(Member, id)
            status = tx.get(MemberStatus, id) or MemberStatus(id=id, running=running)
            tx.update(
                status,
                running=running,
                stopped=stopped,
                problem=problem,
                serial=serial,
                ready=status.ready and running,
                unready_since=None if stopped else status.unready_since,
            )

        await self._database.transact(write)


def _boot(
    tx: Transaction, member: Member, cluster: Cluster, provider: IdentityProvider | None
) -> MemberBoot:
    installation = installation_of(tx)
    interface = tx.require(NetworkInterface, member.interface_id)
    keys = tx.require(ClusterKeys, cluster.id)
    plane = ControlPlane(
        authority=keys.authority,
        service_account_key=keys.service_account_key,
        service_cidr=cluster.service_cidr,
        endpoint_name=cluster.endpoint_name,
        address=tx.require(NetworkInterface, cluster.interface_id).address,
        management_address=member.management_address,
        issuer=cluster.issuer,
        options=[options.iam(installation, keys), *_options(tx, cluster, provider)],
        lifetime=installation.certificate_lifetime,
        peers=None if member.stage == "alone" else _peers(tx, member, keys),
    )
    vpc, generation = tx.require(Vpc, cluster.vpc_id), _generation(member, cluster, provider)
    sharing = _sharing(tx, member, cluster)
    return MemberBoot(installation, member, cluster, vpc, interface, plane, generation, sharing)


def _peers(tx: Transaction, member: Member, keys: ClusterKeys) -> Peers:
    known = (each for each in members_of(tx, member.cluster_id) if each.stage != "planned")
    addresses = [each.management_address for each in known]
    return Peers(keys.shared_authorities, addresses, founding=member.stage == "founding")


def _sharing(tx: Transaction, member: Member, cluster: Cluster) -> Sharing | None:
    if not shares_endpoint(cluster, member):
        return None
    interfaces = member.interface_id, cluster.interface_id
    return Sharing(
        tuple(tx.require(NetworkInterface, id).address for id in interfaces),
        tuple(each.management_address for each in members_of(tx, cluster.id)),
    )


def _generation(member: Member, cluster: Cluster, provider: IdentityProvider | None) -> str:
    """The settings that take a restart to change."""
    audited, encrypted = "audit" in cluster.log_types, cluster.encryption is not None
    settings = f"{audited=} {encrypted=} provider={provider and provider.id}"
    if shares_endpoint(cluster, member):
        settings += f" alone={member.stage == 'alone'}"
    return " ".join([cluster.running_version, settings, *retiring_apis(cluster)])


def _options(
    tx: Transaction, cluster: Cluster, provider: IdentityProvider | None
) -> Iterator[Option]:
    if data_key := data_key_of(tx, cluster):
        yield options.encryption(data_key)
    yield options.audit() if "audit" in cluster.log_types else options.audit_of_deprecations()
    yield options.more_apis(retiring_apis(cluster))
    if provider:
        yield options.outside_identity(provider)
