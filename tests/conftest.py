from contextlib import closing

import pytest

from tests.support.cloud import Cloud


@pytest.fixture
def cloud(tmp_path):
    with closing(Cloud(tmp_path)) as cloud:
        yield cloud
