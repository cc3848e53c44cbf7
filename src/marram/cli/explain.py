"""`marram explain`."""


def explain() -> None:
    raise NotImplementedError
