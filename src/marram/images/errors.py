"""What can go wrong with the cache. Each message is for the user, and says what to do."""

from marram.images.releases import DEFAULT_MINOR


class ImageError(Exception):
    """A layer is missing, or could not be built."""


class NotCached(ImageError):
    def __init__(self, minor: str = DEFAULT_MINOR) -> None:
        super().__init__(
            f"The node image for Kubernetes {minor} is not in the cache. "
            f"Run `sudo marram setup --kubernetes {minor}`."
        )
