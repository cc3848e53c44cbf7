"""Gives the service virtual time, seeded ids, reused keys and no way to the real host."""

import asyncio
import importlib
import os
import random
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from functools import cache, partial

import looptime

from marram.api.dispatch import load_operations
from marram.cloud import database
from marram.linux import namespaces
from marram.pki import certificates

CLOCK_READERS = ("cloud.record", "kube.objects", "pki.certificates", "wire.sigv4")


class RealHostReached(BaseException):
    """No `except Exception` in the service may hide it."""


class VirtualLoop(looptime.LoopTimeEventLoop, asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__(start=0, noop_cycles=0)
        self.epoch = datetime.now(UTC)
        """Moving it is what a host sees after it was off for a while."""

    def add_signal_handler(self, number, callback):
        """The test's process keeps its own."""

    def now(self):
        return self.epoch + timedelta(seconds=self.time())


def replace(patch, function, stand_in):
    """In every module of Marram's that has the function under its own name."""
    for module in _modules():
        if vars(module).get(function.__name__) is function:
            patch.setattr(module, function.__name__, stand_in)


def confine(patch, loop):
    class Clock(datetime):
        now = staticmethod(lambda zone: loop.now())

    for name in CLOCK_READERS:
        patch.setattr(f"marram.{name}.datetime", Clock)
    patch.setattr(time, "monotonic", loop.time)

    seeded = random.Random(0).randbytes
    patch.setattr(os, "urandom", seeded)
    patch.setattr(random, "_urandom", seeded)

    _reuse_keys(patch, loop)
    replace(patch, database._import_kinds, cache(database._import_kinds))
    for name in ("chown", "fsync"):
        patch.setattr(os, name, lambda *_: None)
    patch.setattr(subprocess.Popen, "__init__", _refuse)
    patch.setattr(namespaces, "libc", None)


def _reuse_keys(patch, loop):
    """Within one day, so that a renewal still gets a later certificate."""
    made = {}

    def once_a_day(make, *arguments, **options):
        key = make, loop.now().date(), repr((arguments, options))
        if key not in made:
            made[key] = make(*arguments, **options)
        return made[key]

    for make in (certificates.issue, certificates.new_authority):
        replace(patch, make, partial(once_a_day, make))


def _refuse(_, command, **options):
    raise RealHostReached(f"{command} needs a stand-in in tests/faults/stand_ins.")


@cache
def _modules():
    load_operations()
    importlib.import_module("marram.daemon.service")
    return [module for name, module in sys.modules.items() if name.startswith("marram.")]
