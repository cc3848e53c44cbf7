"""The harness's store passes the tests that every engine must."""

import inspect

import pytest

from tests.faults.stand_ins.store import MemoryStore
from tests.store import test_contract

CONTRACT = [
    test
    for _, test in inspect.getmembers(test_contract, inspect.iscoroutinefunction)
    if list(inspect.signature(test).parameters) == ["store"]
]


@pytest.mark.parametrize("test", CONTRACT)
async def test_it_keeps_the_contract(test):
    store = MemoryStore()
    await test(store)
    await store.close()
