"""botocore's signer is the oracle."""

import base64
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from random import Random
from urllib.parse import quote, urlencode, urlsplit

import pytest
from botocore import auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials

from marram.wire.eks_token import PREFIX, TOKEN_LIFETIME, make_token, read_token
from marram.wire.errors import AwsError
from marram.wire.sigv4 import Credentials, HttpRequest, presign, read_signature, verify
from tests.support.shapes import AWKWARD_TEXTS

KEYS = ("AKIDEXAMPLE", "secret/key+", "a/session+token=")
STS = "https://sts.marram.internal/?Action=GetCallerIdentity&Version=2011-06-15"


def _signed(signer, method="GET", url=STS, body=b"", headers=None, service="sts", **options):
    request = AWSRequest(method, url, headers, body)
    signer(ReadOnlyCredentials(*KEYS), service, "eu-west-1", **options).add_auth(request)
    return request


def _received(request):
    url = urlsplit(request.url)
    headers = {name.lower(): value for name, value in request.headers.items()}
    headers["host"] = url.netloc
    return HttpRequest(request.method, url.path, url.query, headers, request.body or b"")


def _verify(request, seconds_later=0, **options):
    signature = read_signature(request)
    now = signature.signed_at + timedelta(seconds=seconds_later)
    verify(request, signature, KEYS[1], now, **options)
    return signature


def _token(url):
    return PREFIX + base64.urlsafe_b64encode(url.encode()).decode().rstrip("=")


def _botocore_token(url=STS, headers=None, **options):
    headers = {"x-k8s-aws-id": "prod"} if headers is None else headers
    return _token(_signed(auth.SigV4QueryAuth, url=url, headers=headers, expires=60, **options).url)


@pytest.mark.parametrize("signer", [auth.SigV4Auth, auth.SigV4QueryAuth])
def test_whatever_botocore_signs_verifies(signer):
    random = Random(4)
    for _ in range(100):
        segments = random.sample([*AWKWARD_TEXTS, ".", ".."], random.randrange(4))
        path = "/".join(quote(segment, safe="") for segment in segments)
        pairs = [(random.choice(["a", "a-b", "é"]), t) for t in random.sample(AWKWARD_TEXTS, 3)]
        url = f"https://marram.internal:8443/{path}?{urlencode(pairs, quote_via=quote)}"
        body = random.randbytes(9) if signer is auth.SigV4Auth else b""
        signature = _verify(_received(_signed(signer, "POST", url, body, {"X-A": " a   é "})))
        assert (signature.access_key_id, signature.session_token) == (KEYS[0], KEYS[2])
        assert (signature.region, signature.service) == ("eu-west-1", "sts")


def test_a_presigned_url_is_the_one_that_botocore_makes(monkeypatch):
    headers = {"X-A": "b"}
    ours = presign(
        Credentials(*KEYS), STS, region="eu-west-1", service="sts", headers=headers, expires=60
    )
    signed_at = read_signature(HttpRequest("GET", "/", urlsplit(ours).query, {}, b"")).signed_at
    monkeypatch.setattr(auth, "get_current_datetime", lambda: signed_at)
    theirs = _signed(auth.SigV4QueryAuth, headers=headers, expires=60).url
    assert set(urlsplit(ours).query.split("&")) == set(urlsplit(theirs).query.split("&"))


@pytest.mark.parametrize(
    "change", [{"method": "PUT"}, {"path": "/a"}, {"query": "a=b"}, {"body": b"other"}]
)
def test_every_part_is_signed(change):
    request = _received(_signed(auth.SigV4Auth, "POST", body=b"body"))
    with pytest.raises(AwsError, match="SignatureDoesNotMatch"):
        _verify(replace(request, **change))


def test_a_client_cannot_leave_the_body_unsigned():
    headers = {"X-Amz-Content-SHA256": "UNSIGNED-PAYLOAD"}
    with pytest.raises(AwsError, match="SignatureDoesNotMatch"):
        _verify(_received(_signed(auth.SigV4Auth, "POST", body=b"body", headers=headers)))


@pytest.mark.parametrize(
    ("signer", "options", "lasts"),
    [(auth.SigV4Auth, {}, 900), (auth.SigV4QueryAuth, {"expires": 60}, 60)],
)
def test_a_signature_is_current_only_within_its_window(signer, options, lasts):
    request = _received(_signed(signer, **options))
    _verify(request, -900)
    _verify(request, lasts)
    with pytest.raises(AwsError, match="not yet current"):
        _verify(request, -901)
    with pytest.raises(AwsError, match="Signature expired"):
        _verify(request, lasts + 1)


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ("HMAC", "ECDSA", "algorithm"),
        ("Signature=", "Other=", "no Signature"),
        ("/aws4_request", "", "must have the form"),
        ("eu-west-1", "nowhere", "valid region"),
        ("host;", "", "must name host"),
        ("EXAMPLE/2", "EXAMPLE/1", "not that of X-Amz-Date"),
        ("Signature=", "Signature=é", "does not match"),
    ],
)
def test_a_malformed_signature_names_its_fault(old, new, text):
    request = _received(_signed(auth.SigV4Auth))
    request.headers["authorization"] = request.headers["authorization"].replace(old, new)
    with pytest.raises(AwsError, match=text):
        _verify(request)


def test_a_token_opens_only_its_own_cluster_and_lasts_fifteen_minutes():
    for token in (_botocore_token(), make_token(Credentials(*KEYS), "prod", "eu-west-1")):
        signature = _verify(read_token(token, "prod"), 900, lifetime=TOKEN_LIFETIME)
        assert signature.signed_at <= datetime.now(UTC)
        with pytest.raises(AwsError, match="expired"):
            _verify(read_token(token, "prod"), 901, lifetime=TOKEN_LIFETIME)
        with pytest.raises(AwsError, match="SignatureDoesNotMatch"):
            _verify(read_token(token, "test"))


@pytest.mark.parametrize(
    ("token", "text"),
    [
        (lambda: "bearer", "does not start"),
        (lambda: PREFIX + "A" * 4096, "longer than"),
        (lambda: PREFIX + "é", "not a URL"),
        (lambda: _token("https://["), "not a URL"),
        (lambda: _token(STS), "not signed"),
        (lambda: _botocore_token(STS.replace("CallerIdentity", "SessionToken")), "not a call"),
        (lambda: _botocore_token(service="iam"), "not a call"),
        (lambda: _botocore_token(headers={}), "does not sign"),
    ],
)
def test_a_bad_token_names_its_fault(token, text):
    with pytest.raises(AwsError, match=text):
        read_token(token(), "prod")
