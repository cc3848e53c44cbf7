"""The soak's short form: one kill of each kind. `scripts/soak` makes a hundred."""

import sys

import pytest

from tests.support.installation import CLONE, run


@pytest.mark.timeout(900)
def test_a_short_soak_loses_nothing_and_leaves_a_clean_host():
    soak = (sys.executable, "-B", "-m", "tests.soak", "--kills=6", "--minutes=12")
    output = run(CLONE / "scripts/isolate", *soak, cwd=CLONE, timeout=None)
    print(output)
    assert "Kill 6: " in output and output.endswith("The host is clean.\n")
