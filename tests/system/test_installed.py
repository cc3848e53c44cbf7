"""Marram as pip installs it, on a host that has neither the clone nor a route out."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.installation import CLONE, run
from tests.support.wheels import index_environment

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

PYTHON = Path(sys.executable).resolve()
WITHOUT_THE_CLONE = 'mount -t tmpfs tmpfs "$CLONE"; python3() { "$PYTHON" "$@"; }\n'
INSTALL_AND_USE = r"""
python3 -m venv venv
venv/bin/pip install --quiet "$REQUIREMENT"
rm -r source
PATH=$PWD/venv/bin:$PATH
trap 'marram down --destroy --yes' EXIT
marram up
marram cluster create demo --nodes 1 --addon aws-load-balancer-controller
eval "$(marram env)"
kubectl wait --for=create serviceaccount/default
kubectl run hello --image=marram.internal/busybox:1 --restart=Never -- echo "a pod ran"
kubectl wait pod/hello --for=jsonpath={.status.phase}=Succeeded --timeout=120s
kubectl logs hello
link=$(marram console --print-only)
curl -sSf --output page "$link" --output style "${link%/link/*}/static/console.css"
"""
IMPORT_EVERYTHING = """
import importlib, pkgutil, marram
for module in pkgutil.walk_packages(marram.__path__, "marram."):
    if not module.name.startswith(("marram.guest.", "marram.testing.plugin")):
        importlib.import_module(module.name)
"""
A_USERS_OTHER_TEST = """
import os

import botocore.session

CLAIM = '''
{apiVersion: v1, kind: List, items: [
  {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: now},
   provisioner: ebs.csi.aws.com},
  {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
   spec: {storageClassName: now, accessModes: [ReadWriteOnce],
          resources: {requests: {storage: 1Gi}}}},
  {apiVersion: v1, kind: Pod, metadata: {name: user}, spec: {
   containers: [{name: c, image: "marram.internal/busybox:1", command: [sleep, 1h],
                 volumeMounts: [{name: data, mountPath: /data}]}],
   terminationGracePeriodSeconds: 1,
   volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}}]}
'''


def test_a_claim_is_a_volume(marram_cluster):
    assert os.geteuid() != 0
    marram_cluster.kubectl("wait", "--for=create", "serviceaccount/default")
    marram_cluster.kubectl("apply", "-f", "-", input="---" + CLAIM)
    marram_cluster.kubectl("wait", "pod/user", "--for=condition=Ready", "--timeout=3m")
    (volume,) = botocore.session.Session().create_client("ec2").describe_volumes()["Volumes"]
    assert volume["State"] == "in-use"
"""


@pytest.fixture
def user(new_installation):
    """Their folder has `source`: a repository whose one commit is the working tree."""
    made = new_installation()
    source = made.user_home / "source"
    for name in _files_of(CLONE):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CLONE / name, source / name, follow_symlinks=False)
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    for step in (["init"], ["add", "."], [*author, "commit", "--message=All"]):
        run("git", *step, cwd=source, env=made.shell)
    return made


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_marram_makes_a_cluster(user, origin):
    folder = user.user_home
    requirement = _wheel(folder / "source") if origin == "wheel" else _git_url(folder)
    output = _script(user, INSTALL_AND_USE, REQUIREMENT=str(requirement))
    assert "a pod ran" in output
    assert "/static/console.css" in (folder / "page").read_text()

    (installed,) = folder.glob("venv/lib/*/site-packages")
    style = "marram/web/console/static/console.css"
    assert (folder / "style").read_bytes() == (installed / style).read_bytes()
    assert [name for name in _files_of(CLONE / "src") if not (installed / name).is_file()] == []
    # With only the packages that it declares.
    run(folder / "venv/bin/python", "-Ic", IMPORT_EVERYTHING)


def test_the_recipe_for_ci_gives_a_users_suite_a_cluster(user):
    folder, page = user.user_home, (CLONE / "docs/ci.md").read_text()
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.S))
    (folder / "test_example.py").write_text(blocks["python"])
    (folder / "test_other.py").write_text(A_USERS_OTHER_TEST)
    (folder / "pytest.ini").write_text(blocks["ini"] + "norecursedirs = *\n")
    sudo = 'sudo() { SUDO_UID=65534 SUDO_GID=65534 "$@"; }\n'
    as_user = "setpriv --reuid=65534 --regid=65534 --clear-groups .venv/bin/pytest"
    recipe = blocks["bash"].replace(".venv/bin/pytest", as_user)
    afterwards = ".venv/bin/marram status --json >status"
    output = _script(user, sudo + recipe + afterwards, MARRAM_SOURCE=_git_url(folder))
    assert "2 passed" in output
    status = json.loads((folder / "status").read_text())
    assert (status["clusters"], status["leftover_volumes"]) == ([], [])
    assert not user.home.root.exists()


def _files_of(folder):
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=folder)
    return [name for name in listed.split("\0") if (folder / name).is_file()]


def _git_url(folder):
    return f"git+{(folder / 'source').as_uri()}"


def _wheel(source):
    build = ("-m", "pip", "wheel", "--no-deps", "--no-cache-dir", source)
    run(sys.executable, *build, cwd=source.parent, env=index_environment())
    (wheel,) = source.parent.glob("marram-*.whl")
    return wheel


def _script(user, text, **variables):
    places = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "CLONE": str(CLONE), "PYTHON": str(PYTHON)}
    return run(
        *(CLONE / "scripts/isolate", "bash", "-ec", WITHOUT_THE_CLONE + text),
        env=user.shell | index_environment() | {"PIP_COMPILE": "0"} | places | variables,
        cwd=user.user_home,
        timeout=1000,
        umask=0o022,
    )
