"""One real installation and one cluster serve most of these tests. They need root."""

import os
import platform
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from marram.images.cache import Cache
from marram.images.releases import ARCHITECTURE
from marram.linux.network import links
from tests.support.clusters import Cluster, public_network
from tests.support.installation import CACHE, Installation
from tests.support.internet import internet as played_internet


@pytest.fixture(scope="session", autouse=True)
def isolated_root():
    if platform.machine() != ARCHITECTURE:
        pytest.skip(f"There is no Kubernetes build for {platform.machine()}.")
    if os.geteuid() != 0 or links() != {"lo"} or not os.path.ismount("/etc/hosts"):
        pytest.exit("These tests change the network. Run them with `sudo scripts/test`.", 1)


@contextmanager
def scratch_folder():
    # Not under /tmp, which may be memory, and open to the user that a test becomes.
    folder = Path(tempfile.mkdtemp(prefix="marram-test-", dir="/var/tmp"))
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


@contextmanager
def installation(cache=CACHE):
    with scratch_folder() as folder:
        made = Installation(folder, cache)
        try:
            yield made
        finally:
            if made.home.log.exists():
                print(made.home.log.read_text()[-20_000:])
            made.marram("down", "--destroy", "--yes")


@pytest.fixture
def new_installation():
    """Makes installations that are not yet up, beside the shared one."""
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(installation(*arguments))


@pytest.fixture(scope="session")
def internet(isolated_root):
    busybox = Cache(CACHE).layers(None)[-1] / "usr/bin/busybox"
    with scratch_folder() as folder, played_internet(folder, busybox) as world:
        yield world


@pytest.fixture(scope="session")
def marram(internet):
    with installation() as shared:
        site_roots = shared.user_home / "site-roots.pem"
        site_roots.write_text(internet.ca_certificate)
        shared.shell["SSL_CERT_FILE"] = str(site_roots)
        shared.marram("up")
        yield shared


@pytest.fixture(scope="session")
def ec2(marram):
    return marram.client("ec2")


@pytest.fixture(scope="session")
def cluster(marram, ec2):
    """`blue` has two nodes, and `green` one that is larger and tainted."""
    made = Cluster(marram, "main", public_network(ec2)).wait()
    made.add_group("blue", 2, "--labels", "colour=blue,example.com/tier=web")
    taint = "key=dedicated,value=batch,effect=NO_SCHEDULE"
    made.add_group("green", 1, "--instance-types", "m5.xlarge", "--taints", taint)
    return made
