"""`marram platform check` and `install`."""


def platform() -> None:
    raise NotImplementedError
