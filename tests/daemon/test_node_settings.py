import base64
import tomllib

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7

from marram.daemon.errors import UserError
from marram.daemon.node_settings import mirror_urls, no_proxy_entries, proxy_url, read_authorities
from marram.guest.registries import LOADED_IMAGES, hosts_files
from marram.pki.certificates import new_authority

ROOT, OTHER = new_authority("Root"), new_authority("Other")
PEM = ROOT.certificate
PARSED = x509.load_pem_x509_certificate(PEM.encode())
PKCS7 = pkcs7.serialize_certificates([PARSED], Encoding.DER)

SAVED = {
    "windows": PEM.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": PEM.encode("utf-16"),
    "pasted": ("  " + PEM.strip().replace("\n", " \n  ")).encode(),
    "annotated": f"subject=O = Société\n{ROOT.key}{PEM}\n# end".encode("latin-1"),
    "twice": (PEM.strip() + PEM).encode(),
    "der": PARSED.public_bytes(Encoding.DER),
    "p7b": PKCS7,
    "p7b as text": pkcs7.serialize_certificates([PARSED], Encoding.PEM),
    "p7b from a Windows CA": (
        b"-----BEGIN CERTIFICATE-----\n%b-----END CERTIFICATE-----" % base64.encodebytes(PKCS7)
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_an_authority_is_read_as_it_was_saved(tmp_path, form):
    (tmp_path / "first").write_bytes(SAVED[form])
    (tmp_path / "second").write_text(OTHER.certificate)
    assert read_authorities([tmp_path / "first", tmp_path / "second"]) == PEM + OTHER.certificate


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (ROOT.key.encode(), "no certificate"),
        ((OTHER.certificate + PEM[:200]).encode(), "cut short"),
        (SAVED["der"][:-1], "cut short"),
        (bytes(2**20), "over 512 KiB"),
    ],
    ids=range(5),
)
def test_a_file_that_is_no_authority_is_named(tmp_path, content, cause):
    if content:
        (tmp_path / "site.pem").write_bytes(content)
    with pytest.raises(UserError, match=f"site.pem.*{cause}"):
        read_authorities([tmp_path / "site.pem"])


def test_proxies_are_taken_as_shells_have_them():
    assert proxy_url("proxy.test:3128/") == "http://proxy.test:3128"
    for login in (r"CORP\me:5%^p@ss", "CORP%5Cme:5%25%5Ep%40ss"):
        assert proxy_url(f"{login}@proxy.test") == "http://CORP%5Cme:5%25%5Ep%40ss@proxy.test"
    assert no_proxy_entries("a.test, *.b.test,,10.0.0.0/8") == ("a.test", ".b.test", "10.0.0.0/8")


@pytest.mark.parametrize(
    ("check", "value", "cause"),
    [
        (proxy_url, "socks5://proxy.test", "not an http"),
        (proxy_url, "http://me:secret@proxy.test:port", "not an http"),
        (proxy_url, "http://proxy.test\nPATH=/", "not an http"),
        (proxy_url, "http://127.0.0.1:3128", "the node itself"),
        (proxy_url, "http://wpad.test/proxy.pac", "has a path"),
        (no_proxy_entries, ["a;b"], "'a;b'"),
        (mirror_urls, {"../etc": "https://a.test"}, "not a host"),
        (mirror_urls, {"proxy": "http://proxy.test"}, "settings go above"),
        (mirror_urls, {"no_proxy": "a.test"}, "settings go above"),
        (mirror_urls, {"docker.io": "https://me:secret@a.test"}, "has a user"),
        (mirror_urls, {"docker.io": "localhost:5000"}, "the node itself"),
    ],
)
def test_a_mistake_is_named_with_no_password(check, value, cause):
    with pytest.raises(UserError, match=cause) as refusal:
        check(value)
    assert "secret" not in str(refusal.value)


def test_mirrors_follow_the_loaded_images_and_stay_text():
    urls = ("harbor.test/v2/hub/", 'http://b.test/"]')
    files = hosts_files(mirror_urls({"registry-1.docker.io": urls}))
    hosts = {path.parent.name: tomllib.loads(text)["host"] for path, text in files.items()}
    assert list(hosts["_default"]) == [LOADED_IMAGES]
    assert [(url, host["override_path"]) for url, host in hosts["docker.io"].items()] == [
        (LOADED_IMAGES, False),
        ("https://harbor.test/v2/hub", True),
        ('http://b.test/"]', False),
    ]
