"""Ends or freezes a real machine behind Marram's back."""

import os
from contextlib import suppress


def signal_machine(marram, id, number):
    for pid in marram.processes(id):
        with suppress(ProcessLookupError):
            os.kill(pid, number)
