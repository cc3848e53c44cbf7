import json
import shutil

import pytest

from tests.support.installation import until


@pytest.mark.slow
def test_a_group_rolls_to_the_operators_own_kubelet(marram, cluster, tmp_path):
    shutil.copy(marram.site.cache.kubectl("1.34").with_name("kubelet"), tmp_path)
    with (tmp_path / "kubelet").open("ab") as file:
        file.write(b"patched")
    cluster.add_group("own", 1)
    before = cluster.group("own")["releaseVersion"]

    marram.marram("node-image", "build", "--binaries", tmp_path)
    image = json.loads(marram.marram("node-image", "list", "--json"))[-1]
    assert image["default"] and image["release_version"] != before
    update = cluster.eks.update_nodegroup_version(
        clusterName=cluster.name, nodegroupName="own", releaseVersion=image["release_version"]
    )["update"]
    names = {"name": cluster.name, "nodegroupName": "own", "updateId": update["id"]}
    until(lambda: cluster.eks.describe_update(**names)["update"]["status"] == "Successful", 240)

    (instance,) = cluster.instances("own")
    assert instance["ImageId"] == image["image_id"]
    running = "tail -c 7 /proc/$(pgrep --exact kubelet)/exe"
    assert marram.in_machine(instance["InstanceId"], running) == "patched"
    cluster.delete_group("own")
