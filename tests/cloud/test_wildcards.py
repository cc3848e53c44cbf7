from fnmatch import fnmatchcase
from itertools import product

from marram.cloud.wildcards import any_of


def _texts(letters):
    return ["".join(each) for length in range(4) for each in product(letters, repeat=length)]


def test_alternatives_never_run_into_each_other():
    for patterns in product(_texts("a*?"), repeat=2):
        matches = any_of(patterns)
        for text in _texts("ab"):
            assert matches(text) == any(fnmatchcase(text, each) for each in patterns)
    assert not any_of([])("")
