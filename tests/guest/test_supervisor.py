import subprocess
import sys

INIT = """
import pathlib, sys
from marram.guest import supervisor
supervisor.LOGS = pathlib.Path(sys.argv[1], "log")
init = supervisor.Supervisor()
init.start("job", [sys.argv[1] + "/job"])
init.run_forever()
"""


def test_a_program_is_kept_though_it_cannot_start_or_its_log_is_deleted(tmp_path):
    command = ["timeout", "20", sys.executable, "-c", INIT, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as init:
        try:
            assert "error: job cannot start" in init.stdout.readline()
            draft = tmp_path / "draft"
            draft.write_text(f"#!/bin/sh\nrm -r '{tmp_path}/log'; echo broken; exit 3\n")
            draft.chmod(0o755)
            draft.rename(tmp_path / "job")
            exits = (line for line in init.stdout if "exited" in line)
            for _ in range(2):
                assert next(exits) == "marram: error: job exited with status 3: broken\n"
        finally:
            init.terminate()
