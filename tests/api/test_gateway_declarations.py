from pathlib import Path

import pytest

from marram.api.coverage import coverage_page
from marram.api.dispatch import load_operations
from marram.api.idempotency import token_member
from marram.api.operation import OPERATIONS

load_operations()


def _exists(shape, path):
    for step in path.split("."):
        shape = shape.item.shape if shape.type == "list" else shape
        if step not in shape.members:
            return False
        shape = shape.members[step].shape
    return True


@pytest.mark.parametrize("key", sorted(OPERATIONS), ids=":".join)
def test_a_declaration_agrees_with_the_model(key):
    operation = OPERATIONS[key]
    shape = operation.model.input.shape
    declared = {*operation.honours, *operation.recorded, *operation.defaults}
    assert [path for path in declared if not _exists(shape, path)] == []
    assert not operation.honours & operation.recorded
    assert set(shape.required) <= {path.split(".")[0] for path in declared}
    assert bool(operation.replay) == bool(token_member(operation.model))
    if paginator := operation.paginator:
        item = operation.model.output.shape.members[paginator.paged_members[0]].shape.item.shape
        assert (operation.page_key is None) == (item.type == "string")
        assert not isinstance(operation.page_key, str) or operation.page_key in item.members


def test_the_operations_page_is_current():
    page = Path(__file__).parents[2] / "docs/operations.md"
    assert page.read_text() == coverage_page(), "Run python -m marram.api.coverage > " + str(page)
