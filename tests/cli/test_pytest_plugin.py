"""A user's suite, in a pytest of its own. The API is real, and the host is a stand-in."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from marram.testing.lending import marram_program

# Both would ask on port 443, where the test's cloud does not listen.
ANSWERING = """
import marram.cli.admin, marram.cli.running
marram.cli.running.answers = lambda home: True
marram.cli.admin.cluster_regions = lambda home: {}
"""
SUITE = """
import os, subprocess, botocore.session, pytest, yaml

def test_clients_reach_it(marram_cluster):
    assert "AWS_PROFILE" not in os.environ
    session, name = botocore.session.Session(), marram_cluster.name
    found = session.create_client("eks").describe_cluster(name=name)["cluster"]
    assert (found["status"], found["version"]) == ("ACTIVE", "1.33")
    assert found["arn"].split(":")[3] == marram_cluster.region
    config = yaml.safe_load(marram_cluster.kubeconfig.read_text())
    assert [each["name"] for each in config["contexts"]] == [config["current-context"]] == [name]
    shown = marram_cluster.run("sh", "-c", "echo $KUBECONFIG $MORE", env={"MORE": "more"})
    assert shown == f"{marram_cluster.kubeconfig} more\\n"
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in repr(marram_cluster)

    for key in (f"kubernetes.io/cluster/{name}", "other"):
        tags = [{"ResourceType": "volume", "Tags": [{"Key": key, "Value": "owned"}]}]
        zone = f"{marram_cluster.region}a"
        ec2 = session.create_client("ec2")
        ec2.create_volume(Size=1, AvailabilityZone=zone, TagSpecifications=tags)

def test_that_fails(marram_cluster):
    marram_cluster.run("sh", "-c", "echo the $(echo cause) >&2; exit 3")
"""
NAMING = """
def test_name(marram_cluster):
    config = marram_cluster.kubeconfig.read_text()
    assert "current-context: kept" in config
    assert "/marram\\n" in config.partition("command: ")[2].splitlines(True)[0]
"""


@pytest.fixture
def run_pytest(tmp_path):
    def run(suite, *options):
        (tmp_path / "test_theirs.py").write_text(suite)
        command = [sys.executable, "-m", "pytest", "-p", "marram.testing.plugin", *options]
        variables = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "AWS_PROFILE": "real"}
        return subprocess.run(
            [*command, "test_theirs.py"],
            cwd=tmp_path,
            env=variables,
            capture_output=True,
            text=True,
        ).stdout

    return run


@pytest.fixture
def service(cloud, host, home, tmp_path):
    """It counts as answering, in the user's pytest and in the commands which that runs."""
    home.ca_bundle.write_text(cloud.ca_bundle.read_text())
    program = tmp_path / "marram"
    program.write_text(f"#!{sys.executable}\n{ANSWERING}from marram.cli.main import main; main()")
    program.chmod(0o755)
    (tmp_path / "conftest.py").write_text(
        f"{ANSWERING}import pathlib, marram.testing.lending\n"
        f"marram.testing.lending.marram_program = lambda: pathlib.Path({str(program)!r})"
    )


def test_a_suite_has_a_cluster_until_it_ends(run_pytest, service, cloud, home):
    output = run_pytest(SUITE, "-o", "marram_create=--nodes 1 --kubernetes 1.33")
    assert "1 failed, 1 passed in" in output, output
    assert "the cause" in output
    assert cloud.client("eks").list_clusters()["clusters"] == []
    assert cloud.client("iam").list_roles()["Roles"] == []
    volumes = cloud.client("ec2").describe_volumes()["Volumes"]
    assert [v["Tags"][0]["Key"] for v in volumes if v["State"] != "deleting"] == ["other"]
    assert not home.kubeconfig.exists()


def test_a_named_cluster_is_made_and_kept_and_then_taken_as_it_is(
    run_pytest, service, cloud, marram
):
    assert "1 passed in" in run_pytest(NAMING, "--marram-cluster=kept")
    assert cloud.client("eks").list_clusters()["clusters"] == ["kept"]
    assert "1 passed in" in run_pytest(NAMING, "--marram-cluster=kept", "-omarram_create=--nodes=3")
    group = cloud.client("eks").describe_nodegroup(clusterName="kept", nodegroupName="default")
    assert group["nodegroup"]["scalingConfig"]["desiredSize"] == 2
    assert marram("cluster", "stop", "kept").code == 0
    assert "The cluster is stopped" in run_pytest(NAMING, "--marram-cluster=kept")


def test_a_wrong_option_is_named(run_pytest, service):
    output = run_pytest(NAMING, "-o", "marram_create=--nodes=-1")
    assert "marram: --nodes must be from 0" in output
    assert " 1 error in" in output


def test_with_no_marram_only_the_tests_that_ask_are_stopped(run_pytest):
    unconcerned = "import sys\ndef test_other():\n    assert 'marram.cli' not in sys.modules\n"
    output = run_pytest(unconcerned + NAMING)
    assert "1 passed, 1 error in" in output
    assert "Run `sudo marram up`." in output
    assert "Traceback" not in output


def test_the_program_is_the_one_beside_this_python():
    assert marram_program().samefile(Path(sys.executable).with_name("marram"))
