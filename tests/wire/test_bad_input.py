import pytest

from marram.wire.codec import read_request
from marram.wire.constraints import check_constraints
from marram.wire.errors import AwsError
from marram.wire.model import service_model
from marram.wire.patterns import matches
from marram.wire.sigv4 import HttpRequest

TAG = r"[\p{L}\p{Z}\p{N}_.:/=+\-@]*"
VPCS = b"Action=DescribeVpcs&"
ROLE = b"Action=CreateRole&AssumeRolePolicyDocument=x&RoleName="
CLUSTER = b'{"name": "a", "roleArn": "b", "resourcesVpcConfig": {}, %b}'


def _accept(service, body, method="POST", path="/", query="", headers=None):
    request = HttpRequest(method, path, query, headers or {}, body)
    operation, parameters = read_request(service_model(service), request)
    check_constraints(operation.input, parameters)
    return parameters


def _refusal(*args, **kwargs):
    with pytest.raises(AwsError) as caught:
        _accept(*args, **kwargs)
    return str(caught.value)


@pytest.mark.parametrize(
    ("service", "body", "text"),
    [
        ("ec2", b"", "MissingAction"),
        ("ec2", VPCS + b"Version=2010-01-01", "NoSuchVersion"),
        ("ec2", VPCS + b"Colour=red", "UnknownParameter: The parameter 'Colour'"),
        ("ec2", VPCS + b"Filter.1.Nom=a", "UnknownParameter: The parameter 'Filter.1.Nom'"),
        ("ec2", VPCS + b"VpcId=a", "is not a list"),
        ("ec2", VPCS + b"VpcId.1=a&VpcId.1=b", "given twice"),
        ("ec2", VPCS + b"VpcId.0=a", "not from 1 to 10000"),
        ("ec2", VPCS + b"VpcId.10001=a", "not from 1 to 10000"),
        ("ec2", VPCS + b"VpcId." + b"9" * 5000 + b"=a", "not from 1 to 10000"),
        ("ec2", VPCS + b"VpcId.1=%ff", "UTF-8"),
        ("ec2", VPCS + b"VpcId.1=\xff", "UTF-8"),
        ("ec2", VPCS + b"VpcId.1=%ed%a0%80", "UTF-8"),
        ("ec2", VPCS + b"a." * 40 + b"=1", "at most 32 deep"),
        ("ec2", VPCS + b"a=1&" * 10_000, "at most 10000 parameters"),
        ("ec2", VPCS + b"DryRun=perhaps", "true or false"),
        ("ec2", VPCS + b"MaxResults=2147483648", "32-bit integer"),
        ("ec2", VPCS + b"MaxResults=" + b"9" * 5000, "32-bit integer"),
        ("ec2", VPCS + b"MaxResults=4", "greater than or equal to 5"),
        ("ec2", b"Action=CreateVpc&InstanceTenancy=x", "[default, dedicated, host]"),
        ("ec2", b"Action=DescribeSpotPriceHistory&EndTime=" + b"9" * 30, "not a time"),
        ("ec2", b"Action=RunInstances&MinCount=1", "parameter MaxCount"),
        ("iam", ROLE + b"a%20b", "regular expression"),
        ("iam", ROLE + b"a%0A", "regular expression"),
        ("iam", ROLE + b"%C3%A9", "regular expression"),
        ("iam", ROLE + b"a" * 65, "less than or equal to 64"),
        ("iam", ROLE + b"a&Tags.member.1.Key=k", "parameter Tags.1.Value"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_form_is_refused_with_its_cause(service, body, text):
    assert text in _refusal(service, body)


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (b"{", "SerializationException"),
        (b"[]", "SerializationException"),
        (CLUSTER % b'"version": "\xff"', "SerializationException"),
        (CLUSTER % rb'"version": "\ud800"', "SerializationException"),
        (CLUSTER % b'"version": NaN', "SerializationException"),
        (CLUSTER % (b'"version": ' + b"9" * 5000), "SerializationException"),
        (CLUSTER % (b'"tags": ' + b"[" * 100_000), "at most 32 deep"),
        (CLUSTER % b'"version": 1.3', "at 'version' is not a string"),
        (CLUSTER % b'"deletionProtection": "true"', "true or false"),
        (CLUSTER % b'"tags": {"a": null}', "at 'tags.a' is not a string"),
        (CLUSTER % b'"tags": {"": "a"}', "greater than or equal to 1"),
        (CLUSTER % b'"logging": {"colour": 1}', "'logging.colour' is not recognized"),
        (CLUSTER % (b'"encryptionConfig": [' + b"{}," * 10_000 + b"{}]"), "at most 10000"),
        (b"{}", "MissingParameter"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_document_is_refused_with_its_cause(body, text):
    assert text in _refusal("eks", body, path="/clusters")


@pytest.mark.parametrize(
    ("path", "query", "text"),
    [
        ("/clusters", "colour=red", "'colour' is not recognized"),
        ("/clusters", "maxResults=1&maxResults=2", "given twice"),
        ("/clusters/%ff", "", "UTF-8"),
        ("/nowhere", "", "InvalidAction"),
    ],
)
def test_a_bad_url_is_refused_with_its_cause(path, query, text):
    assert text in _refusal("eks", b"", "GET", path, query)


def test_a_sensitive_value_is_not_quoted():
    refusal = _refusal("iam", b"Action=CreateLoginProfile&Password=hunter2%E4%B8%96")
    assert "'Password'" in refusal
    assert "hunter2" not in refusal


def test_list_items_follow_their_indexes_and_may_have_gaps():
    assert _accept("ec2", VPCS + b"VpcId.10=b&VpcId.9=a&Filter=") == {
        "VpcIds": ["a", "b"],
        "Filters": [],
    }


def test_an_instance_type_that_the_model_lacks_is_left_to_the_handler():
    body = b"Action=DescribeInstanceTypes&InstanceType.1=z99.huge"
    assert _accept("ec2", body) == {"InstanceTypes": ["z99.huge"]}


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (TAG, "a b/1", "a*"),
        (TAG, "größe\u3000世界", "🌊"),
        (r"[\w-_]*", "a-b", "a b"),
        (r"[\u0020-\uD7FF\uE000-\uFFFD\uD800\uDC00-\uDBFF\uDFFF\r\n\t]*", "🌊", "\x00"),
    ],
)
def test_java_patterns_keep_their_meaning(pattern, good, bad):
    assert matches(pattern, good)
    assert not matches(pattern, bad)
