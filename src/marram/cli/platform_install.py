"""`marram platform install`."""


def install() -> None:
    raise NotImplementedError
