import json

import pytest

from marram.wire.sigv4 import Credentials


@pytest.fixture
def audited(cloud):
    """The entries of one stream, oldest first."""

    def read(stream, account=cloud.account):
        files = (cloud.observer.folder / "audit" / account).glob(f"{stream}*.jsonl")
        oldest_first = sorted(files, key=lambda file: file.suffixes[:-1], reverse=True)
        return [json.loads(line) for file in oldest_first for line in file.open()]

    return read


@pytest.fixture
def tenant(cloud):
    """The key of the administrator of a second account, `tenant`."""
    made = cloud.admin("CreateAccount", name="tenant")
    return Credentials(made["access_key_id"], made["secret_access_key"])
