"""Stands in for a host: it reports machines as their instances want them, and runs nothing."""

from marram.cloud.ec2.records import Instance, Machine
from marram.cloud.reconciling import Reconciler
from marram.reconcile.queue import SETTLED


def fake_machines(database, problem=lambda instance: None):
    """`problem` says why an instance fails to start, if it should."""

    def report(tx, id):
        instance, machine = tx.get(Instance, id), tx.get(Machine, id)
        if instance is None or instance.desired == "terminated":
            if machine:
                tx.delete(machine)
            return SETTLED
        cause = problem(instance) if instance.desired == "running" else None
        state = "starting" if cause else instance.desired
        machine = machine or Machine(id=id, state=state, starts=instance.starts)
        tx.update(machine, state=state, starts=instance.starts, problem=cause)
        return SETTLED

    return Reconciler(
        "fake machines", Instance, lambda id: database.transact(lambda tx: report(tx, id))
    )
