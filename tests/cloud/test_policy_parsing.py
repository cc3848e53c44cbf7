import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marram.cloud.iam.aws_managed import AWS_MANAGED
from marram.cloud.iam.policy.documents import parse_policy
from marram.cloud.iam.policy.evaluation import Decision, Request, evaluate
from marram.cloud.iam.policy.syntax import MalformedPolicy
from tests.support.iam import allow, policy, trust


def cause(text, **options):
    with pytest.raises(MalformedPolicy) as caught:
        parse_policy(text, **options)
    return caught.value.message


def conditional(operator, value):
    return policy(allow(Condition={operator: {"k": value}}))


MALFORMED = [
    ("{", "not valid JSON"),
    ("[]", "must be an object, not a list"),
    ("[" * 100_000, "nested too deeply"),
    ("{}", "no Statement"),
    (policy(), "Statement must not be empty"),
    ('{"Version": "2024-01-01"}', '"2024-01-01"'),
    ('{"Statements": []}', 'cannot have "Statements"'),
    ('{"Statement": {"Effect": "Deny", "Effect": "Allow"}}', '"Effect" appears twice'),
    (
        policy(allow(), allow(Effect="allow")),
        'Statement 2: Effect must be Allow or Deny, not "allow"',
    ),
    (policy(allow(Conditions={})), 'cannot have "Conditions"'),
    (policy(allow(Principal="*")), 'cannot have "Principal"'),
    (policy(allow(NotAction="a:b")), "exactly one of Action and NotAction"),
    (policy({"Effect": "Allow", "Action": "*"}), "exactly one of Resource and NotResource"),
    (policy(allow([])), "Action must not be empty"),
    (policy(allow([["*"]])), "Action takes strings, not a list"),
    (policy(allow("GetUser")), '"GetUser" is neither'),
    (policy(allow(resource="ann")), '"ann" is neither'),
    (policy(allow(resource="arn:aws:iam::1:user/${aws:username")), "has a variable"),
    (policy(allow(Sid="a b")), "only letters and digits"),
    (policy(allow(Sid="A"), allow(Sid="A")), 'the Sid "A" too'),
    (policy(allow(Condition={"Bool": "true"})), "Bool must be an object"),
    (conditional("StringEqual", "a"), '"StringEqual" is not a condition operator'),
    (conditional("NullIfExists", "true"), "not a condition operator"),
    (conditional("StringEquals", {"a": "b"}), "takes a string, not an object"),
    (conditional("StringEquals", None), "not null"),
    (conditional("StringEquals", float("inf")), "not Infinity"),
    (conditional("NumericEquals", "nan"), "takes a number"),
    (conditional("DateLessThan", "tomorrow"), "takes an ISO 8601 date"),
    (conditional("IpAddress", "10.0.0.0/33"), "takes an address"),
    (conditional("Null", "yes"), "takes true or false"),
    (conditional("BinaryEquals", "!"), "takes base64"),
]


@pytest.mark.parametrize(("text", "expected"), MALFORMED, ids=[row[1] for row in MALFORMED])
def test_a_malformed_policy_is_refused_with_the_cause(text, expected):
    assert expected in cause(text)


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        (trust("*", Resource="*"), 'cannot have "Resource"'),
        (trust("*", NotPrincipal="*"), 'cannot have "NotPrincipal"'),
        (trust("*", Action="s3:GetObject"), "only sts: actions"),
        (trust({}), "must name a Principal"),
        (trust({"User": "ann"}), 'cannot have "User"'),
        (trust("ann"), "Invalid principal"),
        (trust("arn:aws:iam::123456789012:user/*"), "Invalid principal"),
        (trust({"Service": "eks"}), "Invalid principal"),
    ],
)
def test_a_malformed_trust_policy_is_refused_with_the_cause(statement, expected):
    assert expected in cause(policy(statement), trust=True)


WORDS = st.sampled_from(["*", "AWS", "Null", "Bool", "DateEquals", "ArnLike", "${", "sts:*", ""])
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)
ELEMENTS = st.sampled_from(["Sid", "Effect", "Action", "Resource", "Principal", "Condition"])


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(ELEMENTS, VALUES, st.booleans())
def test_any_value_anywhere_is_either_refused_or_can_be_evaluated(element, value, is_trust):
    statement = (trust("*") if is_trust else allow()) | {element: value}
    try:
        document = parse_policy(policy(statement), trust=is_trust)
    except MalformedPolicy as error:
        assert error.message.startswith("Statement 1: ")
    else:
        assert evaluate(document, Request("sts:AssumeRole", "*", {"*": ["x"]})) in Decision


MANAGED = {
    "AdministratorAccess": ("iam:PassRole", None),
    "AmazonEKSClusterPolicy": ("ec2:CreateSecurityGroup", "ec2:RunInstances"),
    "AmazonEKSServicePolicy": ("ec2:CreateNetworkInterface", "ec2:CreateTags"),
    "AmazonEKSVPCResourceController": ("ec2:AttachNetworkInterface", "ec2:DescribeVpcs"),
    "AmazonEKSWorkerNodePolicy": ("eks:DescribeCluster", "eks:DeleteCluster"),
    "AmazonEKS_CNI_Policy": ("ec2:AssignPrivateIpAddresses", "ec2:CreateTags"),
    "AmazonEC2ContainerRegistryReadOnly": ("ecr:ListImages", "ecr:PutImage"),
    "AmazonEC2ContainerRegistryPullOnly": ("ecr:BatchGetImage", "ecr:ListImages"),
    "AmazonEC2ReadOnlyAccess": ("ec2:DescribeVpcs", "ec2:CreateVpc"),
    "AmazonEC2FullAccess": ("ec2:RunInstances", "iam:PassRole"),
    "IAMReadOnlyAccess": ("iam:GetRole", "iam:CreateRole"),
    "IAMFullAccess": ("iam:CreateRole", "ec2:DescribeVpcs"),
}


@pytest.mark.parametrize("name", MANAGED)
def test_an_aws_managed_policy_allows_its_job_and_no_more(name):
    document = parse_policy(AWS_MANAGED[f"arn:aws:iam::aws:policy/{name}"].document)
    inside, outside = MANAGED[name]
    assert evaluate(document, Request(inside, "*", {})) is Decision.ALLOW
    if outside:
        assert evaluate(document, Request(outside, "*", {})) is Decision.IMPLICIT_DENY
