"""What the EBS CSI driver decides with no cluster at hand."""

import pytest

from marram.guest.csi.controller.parameters import read_parameters
from marram.guest.csi.controller.sizes import gib_for
from marram.guest.csi.controller.tags import asked_tags
from marram.guest.csi.controller.zones import choose_zone
from marram.guest.csi.driver import ZONE_LABEL, Failure, volume_id_in
from marram.guest.csi.formats import format_command
from marram.guest.csi.node import devices


@pytest.mark.parametrize(
    ("quantity", "gib"),
    [("1", 1), ("1Gi", 1), ("1025Mi", 2), ("1.5Gi", 2), ("10G", 10), ("3e9", 3), ("1Ti", 1024)],
)
def test_a_request_is_rounded_up_to_whole_gib(quantity, gib):
    assert gib_for(quantity) == gib


def test_an_absurd_request_is_not_written_out():
    assert gib_for("1e999999999") == 2**33


@pytest.mark.parametrize(
    ("parameters", "iops"),
    [
        ({"type": "gp2", "iops": "500"}, None),
        ({"iopsPerGB": "1"}, 3000),
        ({"type": "io1", "iops": "9000"}, 500),
        ({"type": "io1", "iopsPerGB": "1"}, 10),
        ({"type": "io1", "iopsPerGB": "1", "allowAutoIOPSPerGBIncrease": "true"}, 100),
    ],
)
def test_iops_are_fitted_to_the_type(parameters, iops):
    assert read_parameters(parameters, 10).request.get("Iops") == iops


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"outpostArn": "x"}, "'outpostArn' is not supported"),
        ({"iops": "many"}, "must be a number"),
        ({"encrypted": "yes"}, "true or false"),
        ({"iops": "1", "iopsPerGB": "1"}, "cannot both"),
        ({"fsType": "ntfs"}, "'ntfs' is not one of"),
        ({"blockSize": "4096 -F"}, "cannot be '4096 -F'"),
        ({"fsType": "xfs", "bytesPerInode": "8192"}, "does not apply to xfs"),
        ({"ext4ClusterSize": "16384"}, "needs ext4bigalloc"),
    ],
)
def test_a_bad_parameter_is_named(parameters, cause):
    with pytest.raises(Failure, match=cause):
        read_parameters(parameters, 1)


def test_format_settings_reach_mkfs():
    read = read_parameters({"fsType": "XFS", "blockSize": "2048"}, 1)
    command = format_command(read.filesystem, read.format | {"other": "x"})
    assert [command[0], *command[-2:]] == ["mkfs.xfs", "-b", "size=2048"]


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("", ""),
        ("a={{.PVCNamespace}}!", "a=ns-prod-abc!"),
        ('{{ .PVCNamespace | contains "prod" }}', "true"),
        ('{{ .PVCNamespace | field "-" 2 | toUpper }}', "ABC"),
        ("{{ substring 0 2 .PVCNamespace }}", "ns"),
    ],
)
def test_a_tag_is_filled_in(template, value):
    written = {"tagSpecification_1": f"key={template}"}
    assert asked_tags(written, {"PVCNamespace": "ns-prod-abc"}) == {"key": value}


@pytest.mark.parametrize(
    "text", ["bare", "CSIVolumeName=x", "k={{ .Other }}", "k={{ js .A }}", "k={{ .A", "k={{}}"]
)
def test_a_bad_tag_is_named(text):
    with pytest.raises(Failure, match="tagSpecification_1"):
        asked_tags({"tagSpecification_1": text}, {"A": "a"})


def test_claims_spread_over_the_allowed_zones_that_have_nodes():
    nodes = [{"metadata": {"labels": {ZONE_LABEL: zone}}} for zone in "abd"]
    allowed = [{"matchLabelExpressions": [{"key": ZONE_LABEL, "values": list("abc")}]}]
    assert {choose_zone(f"pvc-{number}", allowed, nodes) for number in range(20)} == {"a", "b"}
    with pytest.raises(Failure, match="No node fits"):
        choose_zone("pvc", [], [])


def test_an_in_tree_volume_is_ours_and_another_drivers_is_not():
    assert volume_id_in({"awsElasticBlockStore": {"volumeID": "aws://zone/vol-1"}}) == "vol-1"
    assert volume_id_in({"csi": {"driver": "efs.csi.aws.com", "volumeHandle": "fs-1"}}) is None


@pytest.mark.parametrize(
    ("report", "edge", "cause"),
    [
        (b"", None, "Operation not permitted"),
        (b"", b"", "not a filesystem"),
        (b"PTTYPE=gpt\n", bytes(devices.EDGE_BYTES), "a partition table"),
        (b"TYPE=xfs\n", bytes(devices.EDGE_BYTES), "holds xfs"),
    ],
    ids=["unreadable", "short read", "partitioned", "another filesystem"],
)
async def test_only_a_device_that_was_read_as_blank_is_formatted(monkeypatch, report, edge, cause):
    async def on_node(program, *arguments, **options):
        answer = {"blkid": report, "blockdev": b"1073741824", "dd": edge}[program]
        if answer is None:
            raise Failure("Operation not permitted")
        return answer

    monkeypatch.setattr(devices, "on_node", on_node)
    with pytest.raises(Failure, match=cause):
        await devices.Device("vol-1").mount("/mnt", "ext4", [], {})
