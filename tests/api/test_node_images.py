"""New node images, from a Marram that builds other layers or from the operator's binaries."""

import pytest

from marram.cloud.ec2.images import all_images, newest_image, record_built_images
from marram.cloud.ec2.records import Instance
from marram.images.cache import SUPPLIED, Cache, built_layers
from marram.images.errors import ImageError
from marram.images.releases import RELEASES
from marram.images.variants import add_binaries, read_binaries
from tests.support.cloud import refused

FIRST = RELEASES["1.34"]
RECOMMENDED = "/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended"


def build(cloud, *layers):
    cloud.transact(lambda tx: record_built_images(tx, {"1.34": layers}))
    return cloud.read(lambda tx: newest_image(tx, "1.34"))


def run_instance(cloud, image_id):
    ec2 = cloud.client("ec2")
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="10.0.0.0/24")["Subnet"]["SubnetId"]
    (made,) = ec2.run_instances(
        ImageId=image_id, InstanceType="t3.micro", MinCount=1, MaxCount=1, SubnetId=subnet
    )["Instances"]
    return cloud.read(lambda tx: tx.get(Instance, made["InstanceId"]))


def test_other_layers_make_a_new_release_and_the_old_one_stays(cloud):
    assert build(cloud, "guest-a").id == build(cloud, "guest-a").id == FIRST.image_id
    second, third = build(cloud, "guest-b"), build(cloud, "guest-c")
    assert third.release_version == f"{second.release_version}.2"
    assert len(cloud.read(all_images)) == len(RELEASES) + 2

    recommended = cloud.client("ssm").get_parameter(Name=f"{RECOMMENDED}/release_version")
    assert recommended["Parameter"]["Value"] == third.release_version
    named = [{"Name": "name", "Values": ["marram-node-1.34.*"]}]
    listed = cloud.client("ec2").describe_images(Filters=named)["Images"]
    assert {each["ImageId"] for each in listed} == {FIRST.image_id, second.id, third.id}
    assert run_instance(cloud, second.id).layers == ("guest-b",)
    with refused("InvalidAMIID.NotFound"):
        run_instance(cloud, "ami-00000000000000000")


def test_instances_that_are_older_than_the_records_have_a_release_to_roll_to(cloud):
    run_instance(cloud, FIRST.image_id)
    assert build(cloud, "guest-a").id != FIRST.image_id


def folder_of(tmp_path, **versions):
    for name, version in versions.items():
        program = tmp_path / name.replace("_", "-")
        program.write_text(f"#!/bin/sh\necho Kubernetes {version}\n")
        program.chmod(0o755)
    return tmp_path


@pytest.mark.parametrize(
    ("versions", "cause"),
    [
        ({"kube_proxy": "v1.34.5"}, "no file named kubelet"),
        ({"kubelet": "v1.34.5", "kube_proxy": "v1.33.1"}, "must be of one version"),
        ({"kubelet": "v1.12.0"}, "Marram runs 1.32"),
        ({"kubelet": "nothing"}, "names no Kubernetes version"),
    ],
)
def test_binaries_that_do_not_fit_are_refused(tmp_path, versions, cause):
    with pytest.raises(ImageError, match=cause):
        read_binaries(folder_of(tmp_path, **versions))


def test_a_downloaded_kubelet_that_is_not_executable_is_refused_with_the_cause(tmp_path):
    (tmp_path / "kubelet").touch()
    with pytest.raises(ImageError, match="must be an executable"):
        read_binaries(tmp_path)


def test_todays_layers_stand_in_for_lost_ones_but_never_for_the_operators(tmp_path):
    cache = Cache(tmp_path / "cache")
    for name in built_layers("1.34"):
        (cache.root / name / "root").mkdir(parents=True)
    binaries = read_binaries(folder_of(tmp_path, kubelet="v1.34.5-own.1"))
    assert binaries.release.version == "1.34.5"
    own = add_binaries(cache, binaries)

    assert cache.image_layers("1.34", ["guest-lost"]) == cache.layers("1.34")
    on_top = cache.image_layers("1.34", [own.folder_name, "guest-lost"])
    assert on_top == (cache.tree(own), *cache.layers("1.34"))
    with pytest.raises(ImageError, match="--binaries"):
        cache.image_layers("1.34", [f"{SUPPLIED}-lost", *built_layers("1.34")])
