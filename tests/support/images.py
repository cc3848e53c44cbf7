"""Small container images for tests. Those made from the cache's busybox can be run."""

from functools import cache

from marram.images.cache import Cache
from marram.images.oci import File, Image, archive
from marram.images.system_images import system_images
from tests.support.installation import CACHE


def busybox_image(name, files=None, command=None):
    """`files` maps paths in the image to text or bytes, and `command` replaces `sh`."""
    added = {
        path.lstrip("/"): File(content.encode() if isinstance(content, str) else content)
        for path, content in (files or {}).items()
    }
    config = {**_busybox().config, "Cmd": list(command or ["sh"])}
    return Image(name, {**_busybox().tree, **added}, config)


def write_archive(path, *images):
    """An OCI archive, which skopeo reads as `oci-archive:PATH` if it has one image."""
    path.write_bytes(archive(images))
    return path


@cache
def _busybox():
    images = system_images(Cache(CACHE).layers(None)[-1])
    return next(image for image in images if "busybox" in image.name)
