"""Stands in for a host: it reports machines as their instances want them, and runs nothing."""

from marram.cloud.ec2.records import Instance, Machine
from marram.cloud.reconciling import Reconciler
from marram.reconcile.queue import SETTLED


def fake_machines(database):
    def report(tx, id):
        instance, machine = tx.get(Instance, id), tx.get(Machine, id)
        if instance is None or instance.desired == "terminated":
            if machine:
                tx.delete(machine)
            return SETTLED
        seen = {"state": instance.desired, "starts": instance.starts}
        tx.update(machine or Machine(id=id, **seen), **seen)
        return SETTLED

    return Reconciler(
        "fake machines", Instance, lambda id: database.transact(lambda tx: report(tx, id))
    )
