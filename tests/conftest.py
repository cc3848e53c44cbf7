from contextlib import closing

import pytest
import structlog

from tests.support.cloud import Cloud

# The default draws each traceback with its frames' locals, which takes seconds.
structlog.configure(
    [structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)]
)


@pytest.fixture
def cloud(tmp_path):
    with closing(Cloud(tmp_path)) as cloud:
        yield cloud
