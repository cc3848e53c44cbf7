"""The host's programs, in the versions that newer distributions have."""

from marram.images.cache import Cache
from marram.linux.commands import run
from tests.support.installation import CACHE

MOUNT_LONG_FOLDERS = """
mount -t tmpfs tmpfs /tmp && cd /tmp && mkdir "$0-a" "$0-b" root && touch "$0-a/a" "$0-b/b"
mount -t overlay -o "lowerdir=$0-a:$0-b" overlay root && ls root
"""


def test_debian_13s_mount_takes_a_long_list_of_layers():
    debian = Cache(CACHE).layers(None)[-1]
    listing = run("unshare", "-m", "chroot", debian, "sh", "-ec", MOUNT_LONG_FOLDERS, "x" * 200)
    assert listing.split() == ["a", "b"]
