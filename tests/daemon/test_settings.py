import os

import pytest

from marram.daemon import node_settings
from marram.daemon.errors import UserError
from marram.daemon.settings import Settings, load_settings
from marram.daemon.site_identity import site_authority, site_domain


@pytest.fixture
def file(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("MARRAM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MARRAM_HOME", str(tmp_path))
    return tmp_path / "marram.toml"


def test_a_variable_overrides_a_file_saved_on_windows(file, monkeypatch):
    file.write_bytes(b'\xef\xbb\xbfregion = "eu-west-1"\r\nmemory_mib = 1\r\ncache = "images"\r\n')
    monkeypatch.setenv("MARRAM_MEMORY_MIB", "2048")
    settings = load_settings()
    assert (settings.region, settings.memory_mib) == ("eu-west-1", 2048)
    assert settings.cache == file.parent / "images"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('regoin = "eu-west-1"', "unknown field `regoin`"),
        ("\nregion = eu-west-1", "line 2"),
        ('region = "Ireland"', "region = 'Ireland'"),
        ("reserved_fraction = 2", "reserved_fraction = 2"),
        ('public_cidr = "10.0.0.1/20"', "host bits"),
        ('public_cidr = "10.0.0.0/30"', "/16 to /24"),
        ("cache = 1", "cache = 1"),
        ('cache = "/a:b"', "overlay"),
        ('home = "/x"', "MARRAM_HOME"),
    ],
)
def test_a_mistake_names_its_cause(file, text, cause):
    file.write_text(text)
    with pytest.raises(UserError, match=cause):
        load_settings()


@pytest.mark.parametrize(
    "wrong", ['endpoint = "s3.example"', 'endpoint = "https://a", prefix = "../b"', "typo = 1"]
)
def test_a_wrong_object_storage_does_not_show_its_secret(wrong, tmp_path, monkeypatch):
    table = f'bucket = "bucket", access_key_id = "id", secret_access_key = "hunter2", {wrong}'
    monkeypatch.setenv("MARRAM_HOME", str(tmp_path))
    monkeypatch.setenv("MARRAM_OBJECT_STORAGE", f"{{{table}}}")
    with pytest.raises(UserError, match="object_storage is not valid") as refusal:
        load_settings()
    assert "hunter2" not in str(refusal.value)


PREAMBLE = '# region = "x"\nno_proxy = [\n  "a.test",  # memory_mib\n]\n\n'
STORAGE = (
    '[object_storage]\nbucket = "bucket"\naccess_key_id = "id"\nsecret_access_key = "hunter2"\n'
)
MISTAKES = [
    ("region = eu-west-1", 1, "region is not written as TOML", "in straight quotes"),
    ("region: eu-west-1", 1, "region is not written as TOML", "Expected '='"),
    ('proxy = "http://me:hunter2@a.test', 1, "proxy is not written as TOML", ""),
    ('gpus = [\n"a",\n\naudit_mib = 1', 1, "gpus is not written as TOML", "Invalid value"),
    ('gpus = [\n"a",', 1, "gpus is not written as TOML", "end of document"),
    ("audit_mib = 1\naudit_mib = 2", 2, "audit_mib is not written as TOML", "overwrite"),
    ('region =\u00a0"eu-west-1"', 1, "region is not written as TOML", "invisible character U+00A0"),
    ("[emulators", 1, "[emulators is not written as TOML", ""),
    ('regoin = "eu-west-1"', 1, "unknown field `regoin`", "Did you mean `region`?"),
    ("MARRAM_AUDIT_MIB = 1", 1, "unknown field", "Did you mean `audit_mib`?"),
    ("[objectstorage]\na = 1", 1, "unknown field", "Did you mean `object_storage`?"),
    ('memory_mib = "8 GiB"', 1, "memory_mib = '8 GiB'", "a whole number, above 0."),
    ("rack_port = 80", 1, "rack_port = 80", "at least 1024 and at most 65000."),
    ('driver = "qemu"', 1, "driver = 'qemu'", 'It must be "container" or "vm".'),
    ('container_machines = "no"', 1, "container_machines = 'no'", "true or false"),
    ('proxy = ["me:hunter2@a.test"]', 1, "proxy is not valid", "text, in quotes"),
    ('let_through = "s3"', 1, "let_through = 's3'", "a list in brackets"),
    ('let_through = [\n"s3",\n"S Q S",\n]', 3, "let_through = ", "let_through[1] must be the name"),
    ('public_cidr = "10.0.0.0/30"', 1, "public_cidr must", "/16 to /24"),
    ('cache = "/a:b"', 1, "The cache /a:b", "overlay"),
    ('[emulators]\ns3 = "http://a"\nsqs = "a"', 3, "emulators is", "emulators.sqs must be an http"),
    ('[emulators]\ns3 = "http://a"\nSQS = "http://a"', 3, "emulators is", "Its key 'SQS' must"),
    ('[emulators]\ndriver = "vm"', 2, "emulators is", "Other settings go above [emulators]."),
    ('[emulators]\nproxy = "http://a"', 2, "proxy is not a service", "go above [emulators]."),
    ('[registry_mirrors]\ndocker.io = "a.test"', 2, "registry_mirrors is", "a dot goes in quotes"),
    ('[registry_mirrors]\n"a.io" = [\n"b",\n1]', 4, "registry_mirrors is", "a.io[1] must be text"),
    (STORAGE, 1, "object_storage is not valid", "It needs endpoint."),
    (STORAGE + 'endpoint = "a"', 5, "object_storage is", "object_storage.endpoint must be an http"),
    (STORAGE + "prefx = 1", 5, "object_storage is", "`prefx`. Did you mean `prefix`?"),
    (STORAGE + "audit_mib = 1", 5, "object_storage is", "go above [object_storage]."),
    ('object_storage = "hunter2@s3"', 1, "object_storage is", "It must be a table."),
    # The service finds these when it starts.
    ('proxy = "socks5://me:hunter2@a.test"', 1, "proxy is not an http", ""),
    ('extra_cas = "gone.pem"', 1, "extra_cas: ", "No such file"),
    ('[registry_mirrors]\n"a.io" = "b.test"\n"c.io" = "localhost"', 3, "The mirror of c.io", ""),
    ('domain = "a_b"', 1, "domain = 'a_b' is not a name", ""),
    ('ca_key = "key"', 1, "A site's CA takes", "ca_key"),
]


@pytest.mark.parametrize(("text", "line", "start", "advice"), MISTAKES)
@pytest.mark.parametrize("is_from_windows", [False, True])
def test_a_mistake_names_the_key_and_the_line(file, text, line, start, advice, is_from_windows):
    saved = {"encoding": "utf-8-sig", "newline": "\r\n"} if is_from_windows else {}
    file.write_text(f"{PREAMBLE}{text}\n# The end.\n", **saved)
    with pytest.raises(UserError) as refusal:
        node_settings.checked(settings := load_settings())
        site_authority(settings, site_domain(settings))
    message = str(refusal.value)
    assert message.startswith(f"{file}, line {PREAMBLE.count(chr(10)) + line}: {start}")
    assert advice in message
    assert "hunter2" not in message


@pytest.mark.parametrize("name", sorted(set(Settings.__struct_fields__) - {"home"}))
def test_every_setting_says_what_it_takes(file, name):
    file.write_text(f"{name} = 2026-01-01")
    with pytest.raises(UserError, match=rf"line 1: {name} = .* is not valid\. It must be \S"):
        load_settings()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n# Société\n".encode("latin-1"), "line 2: this is not UTF-8"),
        ("audit_mib = 1".encode("utf-16"), "line 1: this is not UTF-8"),
        (b"#" * 70_000, "over 64 KiB"),
        (b"gpus = " + b"[" * 5000, "too deeply"),
        (b"gpus = [\n" + b"1,\n" * 300 + b"oops]", "line 302: oops"),
    ],
    ids=range(5),
)
def test_a_file_that_cannot_be_read_is_named(file, content, cause):
    file.write_bytes(content)
    with pytest.raises(UserError, match=cause):
        load_settings()


def test_a_variable_is_blamed_and_not_the_line_that_it_overrides(file, monkeypatch):
    file.write_text('driver = "vm"')
    monkeypatch.setenv("MARRAM_DRIVER", "qemu")
    with pytest.raises(UserError, match=r"^MARRAM_DRIVER: driver = 'qemu' is not valid"):
        load_settings()
