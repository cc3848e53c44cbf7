import os
import signal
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


SUCCEEDED = """
import json, os, pathlib, sys
from marram.guest import supervisor
supervisor.LOGS = pathlib.Path(sys.argv[1])
init = supervisor.Supervisor()
if sys.argv[2:]:
    init.adopt(programs := json.loads(sys.argv[2]))
    print(programs["job"]["pid"], flush=True)
    init.run_forever()
init.start("job", ["sleep", "20"])
supervisor.wait_until((supervisor.LOGS / "go").exists)
with init.standing_still() as programs:
    os.execv(sys.executable, [*sys.orig_argv, json.dumps(programs)])
"""


def test_a_successor_keeps_the_programs_that_it_adopts(tmp_path):
    command = ["timeout", "20", sys.executable, "-c", SUCCEEDED, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as init:
        try:
            assert init.stdout.readline() == "marram: job started\n"
            (tmp_path / "go").touch()
            os.kill(int(init.stdout.readline()), signal.SIGKILL)
            assert "job exited with status -9" in init.stdout.readline()
            assert init.stdout.readline() == "marram: job started\n"
        finally:
            init.terminate()
