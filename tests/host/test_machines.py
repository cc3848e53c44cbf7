"""The host's machine reconciler, with faults injected at the driver."""

from marram.cloud.ec2.records import Instance
from marram.cloud.reconciling import Reconciler
from marram.host import restarts
from marram.host.machines import Machines
from tests.support.installation import until


class Driver:
    def __init__(self):
        self.fault, self.generations, self.boots = None, {}, []

    async def running(self, id):
        return self.generations.get(id)

    async def boot(self, boot):
        self.boots.append(boot.generation)
        if self.fault:
            raise self.fault
        self.generations[boot.instance.id] = boot.generation

    async def halt(self, id):
        self.generations.pop(id, None)

    remove = halt


def test_a_failing_start_stays_pending_with_its_cause_and_recovers(cloud, monkeypatch):
    monkeypatch.setattr(restarts, "FIRST_DELAY", 0.01)
    driver = Driver()
    driver.fault = OSError("No space left on device")
    cloud.start([Reconciler("machines", Instance, Machines(cloud.database, driver).reconcile)])
    ec2 = cloud.client("ec2")
    ec2.create_default_vpc()
    image = ec2.describe_images()["Images"][0]["ImageId"]
    ec2.run_instances(ImageId=image, InstanceType="t3.micro", MinCount=1, MaxCount=1)

    def described():
        return ec2.describe_instances()["Reservations"][0]["Instances"][0]

    until(lambda: len(driver.boots) > 2)
    assert described()["State"]["Name"] == "pending"
    assert "No space left on device" in described()["StateReason"]["Message"]
    driver.fault = None
    until(lambda: described()["State"]["Name"] == "running")
    assert "StateReason" not in described()
