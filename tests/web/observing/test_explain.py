import json
from contextlib import closing

import pytest

from marram.cli import explain as command
from marram.cloud.ec2.records import Instance, Subnet, Vpc
from marram.cloud.eks.records import ClusterStatus
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import KINDS, Record
from marram.daemon.errors import UserError
from marram.reconcile.queue import SETTLED, Outcome
from marram.web.observing.causes import causes_of
from marram.web.observing.events import Events
from tests.support.cloud import ACCOUNT, refused
from tests.support.ec2 import make_group, make_subnet, make_vpc, run, tagged
from tests.support.iam import new_role
from tests.support.installation import until


@pytest.fixture
def explain(cloud):
    return lambda name: cloud.admin("DescribeResource", name=name)


@pytest.fixture
def printed(cloud, monkeypatch, capsys):
    monkeypatch.setattr(command, "call_admin", lambda _, name, /, **more: cloud.admin(name, **more))

    def run(name, **options):
        capsys.readouterr()
        command.explain(name, **options)
        return capsys.readouterr().out

    return run


@pytest.fixture
def Gadget():
    """A kind that Marram has never heard of."""

    class Gadget(Record, frozen=True, kw_only=True):
        kind = "gadget"

        name: str
        state: str = "cold"
        problem: str | None = None
        needs: tuple[str, ...] = ()
        api_token: str = "hunter2"
        firmware: bytes = b"hunter2"

        def uses(self):
            return self.needs

    yield Gadget
    del KINDS["gadget"]


def keys(related):
    return [each["key"] for each in related["items"]]


def texts(answer):
    return [event["text"] for event in answer["events"]]


def test_a_resource_is_found_by_its_arn_its_id_or_its_name(cloud, explain):
    ec2 = cloud.client("ec2")
    tags = tagged("vpc", Name="main")
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16", TagSpecifications=tags)["Vpc"]["VpcId"]
    subnet = make_subnet(ec2, vpc)
    instance = run(ec2, SubnetId=subnet)[0]["InstanceId"]
    for name in (
        vpc,
        f"vpc/{vpc}",
        "main",
        "vpc/main",
        f"arn:aws:ec2:us-east-1:{ACCOUNT}:vpc/{vpc}",
    ):
        assert explain(name)["resource"]["id"] == vpc
    answer = explain(vpc)
    assert answer["fields"]["vpc"]["cidrs"]
    assert f"subnet/{subnet}" in keys(answer["used_by"])
    assert {"security-group", "route-table"} <= {each["kind"] for each in answer["owns"]["items"]}
    assert f"vpc/{vpc}" in keys(explain(subnet)["uses"])
    assert explain(instance)["resource"]["state"] == "pending"


def test_an_ambiguous_or_unknown_name_is_answered_with_the_candidates(cloud, explain):
    ec2 = cloud.client("ec2")
    group, role = (
        make_group(ec2, make_vpc(ec2), "payments"),
        new_role(cloud.client("iam"), "payments"),
    )
    with pytest.raises(UserError, match="'payments' names 2 resources") as caught:
        explain("payments")
    assert group in str(caught.value)
    assert role["Arn"] in str(caught.value)
    assert explain("role/payments")["resource"]["arn"] == role["Arn"]
    for slip in ("paymnets", "PAY", role["Arn"].replace(ACCOUNT, "1" * 12)):
        with pytest.raises(UserError, match=f"These are close:\n  {role['Arn']}"):
            explain(slip)
    with pytest.raises(UserError, match=r"Nothing has the ARN, id or name '\\x1b\['"):
        explain("\x1b[")


def test_the_cause_comes_first_from_the_bottom_of_the_tree(cloud, explain, printed, Gadget):
    async def reconcile(id):
        if id == "c":
            raise OSError("the fuse is blown")
        return SETTLED if id == "other" else Outcome("its parts")

    def make(tx):
        tx.put(Gadget(id="mains", name="mains"))
        tx.put(Gadget(id="a", name="top", needs=("gadget/mains",)))
        tx.put(Gadget(id="other", name="other", needs=("gadget/a",), problem="Not a's."))
        tx.put(Gadget(id="old", name="old", owner="gadget/a", state="failed", problem="Over."))
        aspect = tx.put(ClusterStatus(id="a", owner="gadget/a"))
        tx.put(Gadget(id="b", name="middle", owner=aspect.key))
        tx.put(Gadget(id="c", name="bottom", owner="gadget/b"))

    (queue,) = cloud.start([Reconciler("gadgets", Gadget, reconcile)])
    cloud.transact(make)
    until(lambda: len(queue.waits) == 5)
    waits = explain("top")["waits"]
    assert [each["resource"]["name"] for each in waits] == ["bottom", "middle", "top", "mains"]
    assert (waits[0]["failing"], waits[0]["path"]) == (True, ["gadget/a", "gadget/b", "gadget/c"])
    text = printed("top")
    assert text.startswith("gadget top  cold\n")
    assert "cause first\n  gadget bottom: waits for a retry, after this error: the fuse" in text
    assert "hunter2" not in text + printed("top", json=True)


def test_a_deletion_is_traced_to_what_nobody_is_deleting(cloud, explain):
    ec2 = cloud.client("ec2")
    vpc = make_vpc(ec2)
    subnet = make_subnet(ec2, vpc)
    instance = run(ec2, SubnetId=subnet)[0]["InstanceId"]
    interface = cloud.read(lambda tx: tx.get(Instance, instance).interface_id)
    cloud.transact(lambda tx: tx.update(tx.get(Subnet, subnet), deleting=True))
    cloud.transact(lambda tx: tx.update(tx.get(Vpc, vpc), deleting=True))
    until(lambda: f"vpc/{vpc}" in cloud.queues[0].waits)
    cause = explain(vpc)["waits"][0]
    assert (cause["resource"]["id"], cause["text"][:10]) == (interface, "still uses")


def test_parts_that_the_collector_has_not_reached_are_not_blamed(cloud):
    ec2 = cloud.client("ec2")
    vpc = make_vpc(ec2)
    subnet = make_subnet(ec2, vpc)

    def blamed(tx):
        going = tx.update(tx.get(Vpc, vpc), deleting=True)
        return [cause.path[-1].id for cause in causes_of(tx, [], going)]

    assert cloud.transact(blamed) == [subnet]


def test_events_come_from_calls_changes_waits_and_errors(cloud, explain, Gadget):
    async def reconcile(id):
        return (
            Outcome("warmth") if cloud.database.read().get(Gadget, id).state == "cold" else SETTLED
        )

    def change(**changes):
        cloud.transact(lambda tx: tx.update(tx.get(Gadget, "g"), **changes))

    (queue,) = cloud.start([Reconciler("gadgets", Gadget, reconcile)])
    cloud.transact(lambda tx: tx.put(Gadget(id="g", name="g")))
    until(lambda: queue.waits)
    change(problem="It rattles.")
    change(state="warm", problem=None, api_token="hunter3")
    until(lambda: not queue.waits)
    assert [(event["type"], event["text"]) for event in explain("g")["events"]] == [
        ("change", "created, cold"),
        ("wait", "gadgets waits for warmth"),
        ("error", "It rattles."),
        ("change", "state: cold -> warm, problem cleared, api_token changed"),
        ("wait", "gadgets is done waiting"),
    ]
    for number in range(60):
        change(name=f"g{number}")
    assert texts(explain("g"))[::39] == ["name: g19 -> g20", "name: g58 -> g59"]


def test_events_outlive_the_resource_and_the_service_but_not_its_name(cloud, explain, printed):
    iam = cloud.client("iam")
    arn = new_role(iam, "deploy")["Arn"]
    for _ in range(3):
        with refused("NoSuchEntity"):
            iam.delete_role_policy(RoleName="deploy", PolicyName="none")
    iam.delete_role(RoleName="deploy")
    gone = explain("deploy")
    assert (gone["resource"]["state"], gone) == ("deleted", explain(arn))
    by = f"by arn:aws:iam::{ACCOUNT}:user/marram"
    assert [text.partition(": ")[0] for text in texts(gone)] == [
        "created",
        f"iam:CreateRole {by}",
        f"iam:DeleteRolePolicy {by} failed",
        "deleted",
        f"iam:DeleteRole {by}",
    ]
    assert gone["events"][2]["count"] == 3
    assert printed("deploy").startswith("role deploy  deleted\n")

    def after_a_restart(_):
        with closing(Events(cloud.database, cloud.observer.folder / "events")) as events:
            return len(list(events.mentioning([arn])))

    assert cloud.read(after_a_restart) == 6
    new_role(iam, "deploy")
    assert texts(explain("deploy")) == ["created", f"iam:CreateRole {by}"]


def test_users_text_cannot_drive_the_terminal(cloud, printed, Gadget):
    text = "\x1b]0;title\x07\x9b2J\r\u202e\nEvents"
    hostile = {"name": text, "problem": text, "tags": {text: text}, "account": ACCOUNT}
    cloud.transact(lambda tx: [tx.put(Gadget(id=id, **hostile)) for id in ("one", "two")])
    with pytest.raises(UserError) as caught:
        printed(text)
    for output in (printed("one"), printed("one", json=True), str(caught.value)):
        assert output.replace("\n", "").isprintable()
    assert printed("one").splitlines().count("Events") == 1
    assert json.loads(printed("one", json=True))["resource"]["name"] == text
