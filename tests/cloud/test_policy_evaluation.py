import json
from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marram.cloud.iam.policy.documents import parse_policy
from marram.cloud.iam.policy.evaluation import Decision, Request, evaluate
from marram.cloud.iam.policy.operators import OPERATORS
from marram.cloud.wildcards import matches
from tests.support.iam import allow, deny, policy, trust

ALLOWED, DENIED, SILENT = Decision.ALLOW, Decision.EXPLICIT_DENY, Decision.IMPLICIT_DENY
USERS = "arn:aws:iam::123456789012:user/"
ANN = USERS + "ann"
ROOT = "arn:aws:iam::123456789012:root"


def decide(*statements, resource=ANN, context=None):
    request = Request("iam:GetUser", resource, context or {})
    return evaluate(parse_policy(policy(*statements)), request)


def holds(operator, expected, actual):
    context = {} if actual is None else {"k": [actual] if isinstance(actual, str) else actual}
    return decide(allow(Condition={operator: {"k": expected}}), context=context) is ALLOWED


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.text("ab*?", max_size=7), st.text("ab*\n", max_size=7))
def test_wildcards_agree_with_fnmatch(pattern, text):
    assert matches(pattern, text) == fnmatchcase(text, pattern)


def test_wildcards_neither_backtrack_nor_know_other_syntax():
    assert not matches("*a" * 2000 + "b", "a" * 5000)
    assert matches("[a].+\\*", "[a].+\\x")
    assert not matches("[a]*", "a")


@pytest.mark.parametrize(
    ("statements", "decision"),
    [
        ([allow()], ALLOWED),
        ([allow("IAM:getuser")], ALLOWED),
        ([allow(["ec2:*", "iam:G?t*"])], ALLOWED),
        ([allow("iam:Get")], SILENT),
        ([allow(resource=USERS + "a*")], ALLOWED),
        ([allow(resource=USERS + "Ann")], SILENT),
        ([allow(), deny("iam:Get*")], DENIED),
        ([deny("iam:Get*"), allow()], DENIED),
        ([allow(), deny(resource=USERS + "bob")], ALLOWED),
        ([deny("ec2:*")], SILENT),
        ([{"Effect": "Allow", "NotAction": ["ec2:*", "iam:*"], "Resource": "*"}], SILENT),
        ([{"Effect": "Allow", "NotAction": "ec2:*", "Resource": "*"}], ALLOWED),
        ([{"Effect": "Deny", "NotAction": "iam:*", "Resource": "*"}], SILENT),
        ([{"Effect": "Deny", "Action": "*", "NotResource": USERS + "bob"}], DENIED),
        ([{"Effect": "Deny", "Action": "*", "NotResource": [USERS + "bob", ANN]}], SILENT),
    ],
)
def test_actions_and_resources(statements, decision):
    assert decide(*statements) is decision


def test_an_action_without_a_resource_needs_a_star():
    assert decide(allow(resource=USERS + "*"), resource="*") is SILENT


MATCHES_AND_MISSES = [
    ("StringEquals", ["a", "b*"], "b*", "bc"),
    ("StringEquals", "a", "a", "A"),
    ("StringEqualsIgnoreCase", "aB", "Ab", "ac"),
    ("StringLike", "a?c*", "abcd", "Abc"),
    ("ArnLike", "arn:aws:iam::*:user/*", ANN, ROOT),
    ("ArnLike", "arn:aws:*:*:1:x", "arn:aws:s:r:1:x", "arn:aws:s:r:2:1:x"),
    ("ArnLike", "arn:aws:s:r:1:*", "arn:aws:s:r:1:a:b", "arn:aws:s"),
    ("ArnEquals", USERS + "a*", ANN, USERS + "bob"),
    ("NumericEquals", 10, "10.0", "ten"),
    ("NumericLessThan", "10", "9", "10"),
    ("NumericLessThanEquals", 1.5, "1.5", "1.6"),
    ("NumericGreaterThan", "9", "10", "9"),
    ("NumericGreaterThanEquals", "-1", "-1", "-2"),
    ("DateEquals", "2030-01-01T01:00:00+01:00", "2030-01-01T00:00:00Z", "2030-01-01T01:00:00Z"),
    ("DateLessThan", "2030-01-01", "2029-12-31T23:59:59Z", "2030-01-01T00:00:00Z"),
    ("DateLessThanEquals", 1893456000, "2030-01-01T00:00:00Z", "2030-01-01T00:00:01Z"),
    ("DateGreaterThan", "2030-01-01T00:00:00Z", "1893456001", "1893456000"),
    ("DateGreaterThanEquals", "2030-01-01T00:00Z", "1893456000", "soon"),
    ("Bool", True, "true", "false"),
    ("Bool", "False", "false", "true"),
    ("BinaryEquals", "YQ==", "YQ==", "Yg=="),
    ("IpAddress", ["10.0.0.0/8", "192.0.2.1"], "192.0.2.1", "192.0.2.2"),
    ("IpAddress", "2001:db8::/32", "2001:db8::1", "10.0.0.1"),
]
NEGATIONS = {name.replace("Not", ""): name for name in OPERATORS if "Not" in name}


def test_the_table_has_every_operator():
    assert {row[0] for row in MATCHES_AND_MISSES} | set(NEGATIONS.values()) == set(OPERATORS)


@pytest.mark.parametrize(("operator", "expected", "match", "miss"), MATCHES_AND_MISSES)
def test_an_operator_on_a_match_a_miss_and_a_missing_key(operator, expected, match, miss):
    def outcomes(name):
        return [holds(name, expected, actual) for actual in (match, miss, None)]

    assert outcomes(operator) == [True, False, False]
    assert outcomes(operator + "IfExists") == [True, False, True]
    if negation := NEGATIONS.get(operator):
        assert outcomes(negation) == [False, True, True]


@pytest.mark.parametrize(
    ("operator", "all_listed", "some_listed", "none_listed", "no_values"),
    [
        ("ForAllValues:StringEquals", True, False, False, True),
        ("ForAnyValue:StringEquals", True, True, False, False),
        ("ForAllValues:StringNotEquals", False, False, True, True),
        ("ForAnyValue:StringNotEquals", False, True, True, False),
        ("ForAnyValue:StringEqualsIfExists", True, True, False, True),
    ],
)
def test_sets_of_values(operator, all_listed, some_listed, none_listed, no_values):
    requests = ["a", "b"], ["a", "x"], ["x", "y"], [], None
    outcomes = [holds(operator, ["a", "b", "c"], values) for values in requests]
    assert outcomes == [all_listed, some_listed, none_listed, no_values, no_values]


def test_null():
    assert [holds("Null", "true", actual) for actual in (None, [], "")] == [True, True, False]
    assert [holds("Null", False, actual) for actual in (None, "a")] == [False, True]


def test_every_condition_must_hold_and_the_case_of_keys_does_not_count():
    statement = allow(Condition={"StringEquals": {"x:A": "1", "x:b": "2"}, "Null": {"c": "true"}})
    assert decide(statement, context={"X:a": ["1"], "x:B": ["2"]}) is ALLOWED
    assert decide(statement, context={"X:a": ["1"]}) is SILENT
    assert decide(statement, context={"X:a": ["1"], "x:B": ["2"], "c": ["3"]}) is SILENT


@pytest.mark.parametrize(
    ("pattern", "values", "name", "decision"),
    [
        ("${aws:UserName}", ["ann"], "ann", ALLOWED),
        ("${aws:username}", ["bob"], "ann", SILENT),
        ("${aws:username}-*", ["ann"], "ann-ci", ALLOWED),
        ("${aws:username}", ["*"], "ann", SILENT),
        ("${aws:username}*", [], "ann", SILENT),
        ("${aws:username}", ["ann", "bob"], "ann", SILENT),
        ("${aws:username, 'ann'}", [], "ann", ALLOWED),
        ("${aws:username, 'ann'}", ["bob"], "ann", SILENT),
        ("${*}${?}${$}", [], "*?$", ALLOWED),
        ("${*}", [], "ann", SILENT),
    ],
)
def test_variables_in_resources(pattern, values, name, decision):
    statement = allow(resource=USERS + pattern)
    assert decide(statement, resource=USERS + name, context={"aws:username": values}) is decision


def test_variables_in_conditions():
    assert holds("StringEquals", "${k}", "a")
    assert not holds("StringEquals", "${missing}", "")
    assert holds("StringNotEquals", "${missing}", "")


@pytest.mark.parametrize("version", [{}, {"Version": "2008-10-17"}])
def test_the_old_version_has_no_variables(version):
    document = parse_policy(json.dumps({**version, "Statement": allow(resource=USERS + "${k}")}))
    assert evaluate(document, Request("iam:GetUser", ANN, {"k": ["ann"]})) is SILENT
    assert evaluate(document, Request("iam:GetUser", USERS + "${k}", {})) is ALLOWED


@pytest.mark.parametrize(
    ("principal", "caller", "decision"),
    [
        ("*", ("AWS", ANN), ALLOWED),
        ({"AWS": "*"}, ("AWS", ANN), ALLOWED),
        ({"AWS": "123456789012"}, ("AWS", ROOT), ALLOWED),
        ({"AWS": "210987654321"}, ("AWS", ROOT), SILENT),
        (
            {"AWS": ROOT, "Service": ["eks.amazonaws.com"]},
            ("Service", "eks.amazonaws.com"),
            ALLOWED,
        ),
        ({"Service": "ec2.amazonaws.com"}, ("Service", "eks.amazonaws.com"), SILENT),
        ({"Federated": ANN}, ("AWS", ANN), SILENT),
    ],
)
def test_principals(principal, caller, decision):
    document = parse_policy(policy(trust("") | {"Principal": principal}), trust=True)
    assert evaluate(document, Request("sts:AssumeRole", "role", {}, [caller])) is decision
