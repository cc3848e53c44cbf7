"""`marram install-service`."""


def install_service() -> None:
    raise NotImplementedError
