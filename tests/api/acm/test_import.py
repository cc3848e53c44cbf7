"""Imported certificates."""

import json
import textwrap
from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat

from marram.api.acm import shapes
from marram.cloud.record import now
from marram.pki.importing import Unusable, read_bundle
from tests.support.certificates import Made, made, rsa_key, shake_hands
from tests.support.cloud import refused

ROOT = made("Root", authority=True)
MIDDLE = made("Middle", by=ROOT, authority=True)
SHOP = made("Shop.example.com", "shop.example.com", "*.shop.example.com", by=MIDDLE)
CHAIN = MIDDLE.pem + ROOT.pem
PARAMETERS = b"-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n"


def imported(acm, item=SHOP, **more):
    return acm.import_certificate(**item.request | more)["CertificateArn"]


def listed(acm, **request):
    pages = acm.get_paginator("list_certificates").paginate(**request)
    return list(pages.search("CertificateSummaryList[].CertificateArn"))


def test_an_imported_certificate_is_described_and_serves(acm, describe, served, tmp_path):
    arn = imported(acm, CertificateChain=CHAIN)
    detail = describe(arn)
    assert detail["SubjectAlternativeNames"] == ["shop.example.com", "*.shop.example.com"]
    members = ("DomainName", "Status", "Type", "Issuer", "KeyAlgorithm", "SignatureAlgorithm")
    assert [detail[each] for each in members] == [
        "shop.example.com",
        "ISSUED",
        "IMPORTED",
        "Middle",
        "EC-prime256v1",
        "SHA256WITHECDSA",
    ]
    assert detail["NotAfter"] == SHOP.certificate.not_valid_after_utc
    assert int(detail["Serial"].replace(":", ""), 16) == SHOP.certificate.serial_number
    shake_hands(tmp_path, served(arn), ROOT.pem.decode(), "a.shop.example.com")


def test_pem_is_taken_as_users_save_it(acm, stored):
    plain = SHOP.request | {"CertificateChain": CHAIN}
    everything = SHOP.key_pem() + SHOP.pem + CHAIN
    savings = [
        lambda pem: pem.replace(b"\n", b"\r\n"),
        lambda pem: b"\xef\xbb\xbf" + pem.strip(),
        lambda pem: pem.decode().encode("utf-16"),
        lambda pem: textwrap.indent(pem.decode(), "    ").encode(),
        lambda pem: textwrap.indent(pem.decode(), "\u00a0").encode(),
        lambda pem: "Bag Attributes\n  friendlyName: caf\u00e9\n".encode() + pem + b"\n# end",
    ]
    for request in (
        *({name: save(pem) for name, pem in plain.items()} for save in savings),
        plain | {"CertificateChain": ROOT.pem + SHOP.pem + MIDDLE.pem + ROOT.pem},
        plain | {"PrivateKey": PARAMETERS + SHOP.key_pem(PrivateFormat.TraditionalOpenSSL)},
        {"Certificate": everything, "PrivateKey": everything},
    ):
        arn = acm.import_certificate(**request)["CertificateArn"]
        got = acm.get_certificate(CertificateArn=arn)
        assert (got["Certificate"] + got["CertificateChain"]).encode() == SHOP.pem + CHAIN
        assert stored(arn).private_key.encode() == SHOP.key_pem(PrivateFormat.TraditionalOpenSSL)


def test_what_tls_could_not_use_is_refused_with_the_cause(acm, cloud):
    before = cloud.records()
    lapsed = made("Lapsed", authority=True, days=(-9, -1))
    weak = made("Weak", authority=True, key=ec.generate_private_key(ec.SECP192R1()))
    for change, cause in [
        ({"PrivateKey": ROOT.key_pem()}, "does not match the certificate 'CN=Shop.example.com'"),
        ({"PrivateKey": Made(None, rsa_key()).key_pem()}, "does not match"),
        ({"PrivateKey": SHOP.key_pem(password=b"x")}, "is encrypted"),
        ({"PrivateKey": SHOP.key_pem(PrivateFormat.TraditionalOpenSSL, b"x")}, "is encrypted"),
        ({"PrivateKey": SHOP.pem}, "one PRIVATE KEY, and has 0"),
        ({"PrivateKey": SHOP.pem.replace(b"CERTIFICATE", b"PRIVATE KEY")}, "cannot be parsed"),
        ({"Certificate": SHOP.certificate.public_bytes(Encoding.DER)}, "is not PEM"),
        ({"Certificate": SHOP.pem[:-40]}, "cut short"),
        ({"Certificate": SHOP.pem[:100] + SHOP.pem[165:]}, "cannot be parsed"),
        (made("old.example.com", days=(-9, -1)).request, "'CN=old.example.com' expired at"),
        (made("new.example.com", days=(1, 9)).request, "is not valid until"),
        (made("a.example.com", key=rsa_key(1024)).request, "RSA 1024"),
        (made("a", by=ROOT, key=ed25519.Ed25519PrivateKey.generate()).request, "Ed25519"),
        ({"CertificateChain": ROOT.pem}, "needs the 'CN=Middle' that signed"),
        ({"CertificateChain": made("Middle", authority=True).pem}, "The chain is broken"),
        (made("a", by=lapsed).request | {"CertificateChain": lapsed.pem}, "'CN=Lapsed' expired"),
        (made("a", by=weak).request | {"CertificateChain": weak.pem}, "OpenSSL refuses"),
        ({"CertificateChain": ROOT.pem * 100}, "more than 16"),
    ]:
        with refused("ValidationException", cause):
            acm.import_certificate(**SHOP.request | change)
    assert cloud.records() == before


@pytest.mark.parametrize("wrong", ["d", "dmp1", "dmq1", "iqmp"])
def test_a_damaged_rsa_key_is_refused(wrong):
    good = rsa_key().private_numbers()
    numbers = {name: getattr(good, name) for name in ("p", "q", "d", "dmp1", "dmq1", "iqmp")}
    numbers[wrong] -= 2
    damaged = rsa.RSAPrivateNumbers(**numbers, public_numbers=good.public_numbers)
    key = Made(None, damaged.private_key(unsafe_skip_rsa_key_validation=True))
    with pytest.raises(Unusable, match="is damaged"):
        read_bundle(made("a.io", key=rsa_key()).pem, key.key_pem(), None)


def test_only_host_names_are_taken_for_names(acm, stored):
    odd = made("a.example.com\n[x] b", "198.18.0.1", 'x" y.example.com', "ok.example.com")
    assert stored(imported(acm, odd)).names == ("ok.example.com",)


def test_another_import_keeps_the_arn_and_the_tags(acm, describe):
    tags = [{"Key": "team", "Value": "shop"}]
    arn = imported(acm, CertificateChain=CHAIN, Tags=tags)
    assert imported(acm, made("next.example.com"), CertificateArn=arn) == arn
    assert describe(arn)["DomainName"] == "next.example.com"
    assert "CertificateChain" not in acm.get_certificate(CertificateArn=arn)
    assert acm.list_tags_for_certificate(CertificateArn=arn)["Tags"] == tags
    with refused("ValidationException", "Tagging is not permitted"):
        imported(acm, CertificateArn=arn, Tags=tags)
    with refused("ValidationException", "this is RSA_2048"):
        imported(acm, made("a.example.com", key=rsa_key()), CertificateArn=arn)
    with refused("ValidationException", "was imported"):
        acm.renew_certificate(CertificateArn=arn)


def test_a_list_has_only_rsa_2048_with_a_name_unless_it_is_told_otherwise(acm, monkeypatch):
    curve = imported(acm)
    brief = imported(acm, made("a.example.com", key=rsa_key(), days=(-1, 1)))
    nameless = imported(acm, made("No name", key=rsa_key()))
    both = {"keyTypes": ["RSA_2048", "EC_prime256v1"]}
    assert listed(acm) == [brief]
    assert listed(acm, Includes=both) == [curve, brief, nameless]
    order = {"SortBy": "CREATED_AT", "SortOrder": "DESCENDING"}
    paged = listed(acm, Includes=both, PaginationConfig={"PageSize": 1}, **order)
    assert paged == [nameless, brief, curve]
    assert listed(acm, Includes=both | {"extendedKeyUsage": ["CODE_SIGNING"]}) == []
    assert listed(acm, CertificateKeyPairOrigins=["AWS_MANAGED"]) == []
    with refused("InvalidArgsException", "together"):
        listed(acm, SortBy="CREATED_AT")
    monkeypatch.setattr(shapes, "now", lambda: now() + timedelta(days=2))
    assert listed(acm, Includes=both, CertificateStatuses=["EXPIRED"]) == [brief]


def test_a_tag_given_with_a_value_goes_only_if_it_has_it(acm):
    on = {"CertificateArn": imported(acm)}
    acm.add_tags_to_certificate(**on, Tags=[{"Key": key, "Value": "1"} for key in "abc"])
    unwanted = [{"Key": "a"}, {"Key": "b", "Value": "1"}, {"Key": "c", "Value": "2"}]
    acm.remove_tags_from_certificate(**on, Tags=unwanted)
    assert acm.list_tags_for_certificate(**on)["Tags"] == [{"Key": "c", "Value": "1"}]
    with refused("TooManyTagsException", "51"):
        acm.add_tags_to_certificate(**on, Tags=[{"Key": str(n)} for n in range(50)])
    with refused("InvalidTagException", "reserved"):
        acm.add_tags_to_certificate(**on, Tags=[{"Key": "aws:x"}])


def test_a_certificate_is_found_only_in_its_account_and_region_until_it_is_deleted(
    acm, cloud, describe, other
):
    arn = imported(acm)
    with refused("ResourceNotFoundException"):
        imported(other("acm"), CertificateArn=arn)
    assert listed(other("acm"), Includes={"keyTypes": ["EC_prime256v1"]}) == []
    with refused("ResourceNotFoundException", "eu-west-1"):
        cloud.client("acm", "eu-west-1").get_certificate(CertificateArn=arn)
    with refused("ResourceNotFoundException"):
        describe(arn.replace(cloud.account, "210987654321"))
    acm.delete_certificate(CertificateArn=arn)
    with refused("ResourceNotFoundException", arn):
        describe(arn)
    assert listed(acm, Includes={"keyTypes": ["EC_prime256v1"]}) == []


@pytest.fixture
def user(cloud):
    iam = cloud.client("iam")
    iam.create_user(UserName="u")
    return iam, cloud.client("acm", credentials=iam.create_access_key(UserName="u")["AccessKey"])


def test_policies_decide_by_names_and_tags(acm, user):
    iam, limited = user
    managed = "arn:aws:iam::aws:policy/AWSCertificateManagerReadOnly"
    iam.attach_user_policy(UserName="u", PolicyArn=managed)
    conditions = {
        "acm:RequestCertificate": {"ForAllValues:StringLike": {"acm:DomainNames": "*.example.com"}},
        "acm:DeleteCertificate": {"StringEquals": {"aws:ResourceTag/team": "shop"}},
    }
    statements = [
        {"Effect": "Allow", "Action": action, "Resource": "*", "Condition": condition}
        for action, condition in conditions.items()
    ]
    document = json.dumps({"Version": "2012-10-17", "Statement": statements})
    iam.put_user_policy(UserName="u", PolicyName="own", PolicyDocument=document)
    request = {"DomainName": "a.example.com", "KeyAlgorithm": "EC_prime256v1"}
    on = {"CertificateArn": limited.request_certificate(**request)["CertificateArn"]}
    assert limited.get_certificate(**on)["Certificate"]
    tags = [{"Key": "team", "Value": "shop"}]
    with refused("AccessDeniedException", "acm:RequestCertificate"):
        limited.request_certificate(**request, SubjectAlternativeNames=["example.org"])
    with refused("AccessDeniedException", "acm:AddTagsToCertificate"):
        limited.request_certificate(**request, Tags=tags)
    with refused("AccessDeniedException", "acm:DeleteCertificate"):
        limited.delete_certificate(**on)
    acm.add_tags_to_certificate(**on, Tags=tags)
    limited.delete_certificate(**on)
