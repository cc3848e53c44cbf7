import json

import pytest

from marram.cloud.logs.patterns import parse_pattern
from marram.wire.errors import AwsError

EVENT = json.dumps(
    {
        "verb": "create",
        "user": {"username": "system:node:a b", "groups": ["x", "y"]},
        "code": 403,
        "dry": False,
        "note": None,
    }
)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("", True),
        ("create 403", True),
        ("Create", False),
        ('"node:a b"', True),
        ("create -403", False),
        ("?delete ?create", True),
        ("?delete ?patch", False),
        ('{ $.verb = "create" }', True),
        ("{$.verb!=create}", False),
        ("{ $.user.username = system:* }", True),
        ('{ $.user.username = "*:node:*b" }', True),
        ('{ $.verb = "create*e" }', False),
        ('{ $.user.groups[1] = "y" }', True),
        ('{ $.verb[0] = "c" }', False),
        ('{ $.missing != "x" }', False),
        ('{ ($.code >= 400) && ($.verb = "get") }', False),
        ('{ $.code < 400 || $.verb = "create" }', True),
        ("{ $.dry IS FALSE && $.note IS NULL && $.user.groups[2] NOT EXISTS }", True),
        ("{ $.dry = 0 }", False),
    ],
)
def test_what_a_pattern_matches(pattern, expected):
    assert parse_pattern(pattern)(EVENT) is expected


def test_a_json_pattern_matches_only_objects():
    matches = parse_pattern("{ $.a NOT EXISTS }")
    assert not any(map(matches, ["text", "[]", '{"b":' * 100_000]))


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("[ip, user]", "space-delimited"),
        ("%ab+c%", "regular expressions"),
        ("{ $.a = %b% }", "regular expressions"),
        ("{ $.a = 1 && $.b = 2 || $.c = 3 }", "&& together with ||"),
        ("{ $.a[*] = 1 }", "$.a[*]"),
        ("{ $.a > b }", "anything but a number"),
        ("{ $.a = 1", "unfinished"),
        ("{ $.a = 1 && }", "unfinished"),
        ('"open', "unclosed"),
        ("a " * 51, "more than 50"),
    ],
)
def test_other_syntax_is_refused_by_name(pattern, name):
    with pytest.raises(AwsError) as caught:
        parse_pattern(pattern)
    assert name in caught.value.message
