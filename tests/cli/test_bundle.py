"""Bundles of tiny layers. tests/system/test_bundle.py has a real one."""

import hashlib
import io
import json
import os
import pkgutil
import shutil
import tarfile

import pytest

from marram import images
from marram.cli import bundled
from marram.daemon.errors import UserError
from marram.images.bundles import program
from marram.images.bundles.layers import add_layers
from marram.images.bundles.manifest import layer_file, recipes_for
from marram.images.bundles.reading import Bundle
from marram.images.cache import Cache
from marram.images.errors import ImageError
from marram.images.recipes import DEBIAN, KUBERNETES, RUNC, Recipe
from tests.support.archives import old_docker, tar

EVERY_LAYER = recipes_for(KUBERNETES, vm=True)
LAST = KUBERNETES["1.34"]


@pytest.fixture
def maker(tmp_path, monkeypatch):
    """A full cache, a small tree of Marram, and an index of one wheel."""
    cache = Cache(tmp_path / "the cache")
    for recipe in EVERY_LAYER:
        (cache.tree(recipe) / "bin").mkdir(parents=True)
        (cache.tree(recipe) / "bin/name").write_text(recipe.name)
    libraries = bytes(cache.tree(RUNC) / "lib")
    (cache.tree(RUNC) / "bin/runc").write_bytes(b"ELF\0%s\0%s\0libc\0" % (libraries, b"x" * 100))
    system = cache.tree(DEBIAN)
    (system / "bin/name").chmod(0o4755)
    (system / "bin/twin").hardlink_to(system / "bin/name")
    (system / "run").symlink_to("/var/run")

    def download(folder, python, wanted):
        folder.mkdir(exist_ok=True)
        (folder / f"only-{python}.whl").write_text("wheel")

    monkeypatch.setattr(program, "_download", download)
    monkeypatch.setattr(program, "_CARRIED", ("pyproject.toml", "scripts/bootstrap"))
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr("subprocess.run", lambda *_, **__: None)  # `sync`
    return cache


@pytest.fixture
def create(maker, marram, tmp_path):
    def create(*options):
        path = tmp_path / "site.bundle"
        made = marram("bundle", "create", str(path), *map(str, options))
        assert made.out == f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path}\n"
        return path

    return create


@pytest.fixture
def site(tmp_path):
    return Cache(tmp_path / "a site" / "with a longer path")


@pytest.fixture
def install(marram, site):
    def install(path, *options):
        os.environ["MARRAM_CACHE"] = str(site.root)
        return marram("setup", "--from", str(path), *options)

    return install


def files_of(path):
    with tarfile.open(path) as archive:
        return {each.name: archive.extractfile(each).read() for each in archive if each.isreg()}


def rewrite(path, changes, renewing=True, **origin):
    """A change of None removes the file."""
    files = {name: data for name, data in (files_of(path) | changes).items() if data is not None}
    manifest = json.loads(files.pop("bundle.json")) | origin
    if renewing:
        manifest["files"] = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    files["bundle.json"] = json.dumps(manifest).encode()
    path.write_bytes(archive_of(*((name, tarfile.REGTYPE, data) for name, data in files.items())))


def archive_of(*members, mode="w"):
    """Each is a name, a type, and its content or what it links to."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, kind, content in members:
            member = tarfile.TarInfo(name)
            member.type, member.mode, member.uid, member.gid = kind, 0o755, os.getuid(), os.getgid()
            if kind == tarfile.REGTYPE:
                member.size = len(content)
            else:
                member.linkname, content = content, b""
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def chart(path, name, version="1.0.0"):
    about = f"apiVersion: v2\nname: '{name}'\nversion: {version}\n".encode()
    path.write_bytes(archive_of(("chart/Chart.yaml", tarfile.REGTYPE, about), mode="w:gz"))
    return path


def test_a_bundle_can_carry_every_layer_that_marram_fetches():
    names = [each.name for each in pkgutil.iter_modules(images.__path__, "marram.images.")]
    values = [value for name in names for value in vars(pkgutil.resolve_name(name)).values()]
    assert {value for value in values if isinstance(value, Recipe)} <= set(EVERY_LAYER)


def test_layers_arrive_whole_in_a_cache_at_another_path(create, install, site, marram):
    path = create("--kubernetes", "1.33", "--python", "3.12", "--python", "3.13")
    assert files_of(path)["marram/wheels/pythons"] == b"3.12\n3.13\n"
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    for _ in range(2):
        assert install(path, "--sha256", digest).out == f"{site.root} has Kubernetes 1.33.\n"
    assert [each for each in EVERY_LAYER if site.has(each)] == recipes_for(["1.33"], vm=False)
    system = site.tree(DEBIAN)
    assert (system / "bin/name").stat().st_mode & 0o7777 == 0o4755
    assert system.parent.stat().st_mode & 0o777 == 0o700
    assert (system / "bin/twin").samefile(system / "bin/name")
    assert str((system / "run").readlink()) == "/var/run"

    def check_runc(cache):
        start, libraries, _, after, _ = cache.runc.read_bytes().split(b"\0")
        assert (start, libraries, after) == (b"ELF", bytes(cache.tree(RUNC) / "lib"), b"libc")
        return cache.runc.stat().st_size

    # A site can pass on what it was given.
    path.unlink()
    onward = Cache(path.with_name("c"))
    with create("--kubernetes", "1.33").open("rb") as file:
        add_layers(onward, Bundle(file), print)
    assert check_runc(onward) == check_runc(site)


def test_all_carries_every_layer(create, install, site):
    install(create("--all"))
    assert all(map(site.has, EVERY_LAYER))


def cut(size):
    return lambda path: path.write_bytes(path.read_bytes()[:size])


def with_layer(*members, recipe=LAST):
    layer = archive_of(("root", tarfile.DIRTYPE, ""), *members, mode="w:gz")
    return lambda path: rewrite(path, {layer_file(recipe): layer})


def appending(*member):
    def append(path):
        plain = ((name, tarfile.REGTYPE, data) for name, data in files_of(path).items())
        path.write_bytes(archive_of(*plain, member))

    return append


FILE, LINK, HARD_LINK = tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE
OUT = "../../../../../outside"
SPOILT = {
    "empty": (cut(0), "not a bundle"),
    "cut in its manifest": (cut(700), "cut short"),
    "cut in the middle": (cut(15_360), "cut short"),
    "another archive": (
        lambda path: path.write_bytes(archive_of(("a", FILE, b""))),
        "not a bundle",
    ),
    "altered layer": (lambda p: rewrite(p, {layer_file(LAST): b"x"}, False), "match its SHA-256"),
    "altered script": (lambda p: rewrite(p, {"marram/scripts/bootstrap": b""}, False), "altered"),
    "missing file": (lambda p: rewrite(p, {layer_file(LAST): None}, False), "it lacks 'layers/"),
    "extra file": (appending("marram/src/x.py", FILE, b""), "has an extra 'marram/src/x.py'"),
    "second copy": (appending("marram/pyproject.toml", FILE, b""), "has an extra"),
    "bad manifest": (lambda p: rewrite(p, {}, False, files=1), "its bundle.json: Expected"),
    "architecture": (lambda p: rewrite(p, {}, architecture="riscv64"), "It is for 'riscv64'"),
    "version": (lambda p: rewrite(p, {}, marram="9.9"), "It is of Marram '9.9'"),
    "format": (lambda p: rewrite(p, {}, False, format=2, files=[]), "(format 2)"),
    "recipe": (lambda p: rewrite(p, {"layers/debian-0.tar.gz": b""}), "another version of Marram"),
    "climbing name": (lambda p: rewrite(p, {"images/../../outside": b""}), "could lead out"),
    "absolute name": (lambda p: rewrite(p, {"/nowhere/outside": b""}), "could lead out"),
    "link": (appending("marram/out", LINK, ".."), "neither a plain file"),
    "layer climbs": (with_layer((f"root/{OUT}", FILE, b"x")), "could lead out"),
    "layer strays": (with_layer(("beside", FILE, b"x")), "could lead out"),
    "through a link": (
        with_layer(("root/l", LINK, f"{OUT}/.."), ("root/l/outside", FILE, b"x")),
        "could lead out",
    ),
    "over a link": (with_layer(("root/l", LINK, OUT), ("root/l", FILE, b"x")), "could lead out"),
    "hard link": (with_layer(("root/l", HARD_LINK, OUT[3:])), "could lead out"),
    "device": (with_layer(("root/null", tarfile.CHRTYPE, "")), "special file"),
    "linked runc": (
        with_layer(
            ("root/bin", tarfile.DIRTYPE, ""), ("root/bin/runc", LINK, f"../{OUT}"), recipe=RUNC
        ),
        "Its runc is not",
    ),
    "layer is no archive": (lambda p: rewrite(p, {layer_file(LAST): b"x"}), "cannot be unpacked"),
}


@pytest.mark.parametrize("fault", SPOILT)
def test_a_bad_bundle_is_refused_and_changes_nothing(create, install, site, home, tmp_path, fault):
    spoil, cause = SPOILT[fault]
    path = create("--chart", chart(tmp_path / "own.tgz", "own"))
    spoil(path)
    outside = tmp_path / "outside"
    outside.write_bytes(b"\0/%s/root/lib\0%s" % (RUNC.folder_name.encode(), b"x" * 300))
    site.tree(DEBIAN).mkdir(parents=True)

    def everything():
        return {each: each.is_file() and each.read_bytes() for each in tmp_path.rglob("*")}

    before = everything()
    outcome = install(path)
    assert (outcome.code, cause in outcome.err) == (1, True), outcome.err
    assert everything() == before
    shutil.rmtree(site.root)
    assert install(path).code == 1
    assert not site.root.exists()


@pytest.mark.parametrize("name", ["a:b", "long" * 50], ids=["colon", "too long"])
def test_a_cache_where_runc_could_not_find_its_libraries_is_refused(create, tmp_path, name):
    cache = Cache(tmp_path / name)
    with create().open("rb") as file, pytest.raises(ImageError, match="short and have no colon"):
        add_layers(cache, Bundle(file), print)
    assert not cache.root.exists()


def test_only_the_whole_hash_shows_a_change_with_a_renewed_manifest(create, install, site):
    path = create()
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    rewrite(path, {"marram/scripts/bootstrap": b"other"})
    assert f"not {digest}" in install(path, "--sha256", digest).err
    assert "64 hexadecimal digits" in install(path, "--sha256", "").err
    assert not site.root.exists()


def test_a_bundle_that_changes_after_its_check_adds_nothing(create, site):
    path = create()
    with tarfile.open(path) as archive:
        in_gzips_header = archive.getmember(layer_file(LAST)).offset_data + 9
    with path.open("rb+") as file:
        bundle = Bundle(file)
        os.pwrite(file.fileno(), b"\x07", in_gzips_header)
        with pytest.raises(ImageError, match="does not match its SHA-256"):
            add_layers(site, bundle, print)
    assert not site.root.exists()


def test_images_and_charts_wait_for_the_service(
    create, install, home, tmp_path, monkeypatch, capsys
):
    image = tmp_path / "nginx.tar"
    image.write_bytes(tar(old_docker()))
    charts = [chart(tmp_path / f"{name}.tgz", name) for name in ("own", "argo-cd")]
    path = create("--image", image, "--chart", charts[0], "--chart", charts[1])
    assert "will be loaded by `sudo marram up`" in install(path).out
    assert home.bundled.stat().st_mode & 0o777 == 0o700
    path.unlink()

    given = []

    def refuse(chart):
        raise UserError("Helm cannot render it.")

    monkeypatch.setattr(bundled.image, "load", lambda file: given.append(file.read_bytes()))
    monkeypatch.setattr(bundled.addon, "fetch", lambda name, source: given.append(name))
    monkeypatch.setattr(bundled.addon, "register", refuse)
    assert not bundled.load_bundled(home)
    assert given == ["argocd", image.read_bytes()]
    assert "Helm cannot render it.\nTo give up on that, delete" in capsys.readouterr().err
    monkeypatch.setattr(bundled.addon, "register", lambda file: given.append(file.read_bytes()))
    assert bundled.load_bundled(home)
    assert given[2:] == [charts[0].read_bytes()]
    assert not home.bundled.exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--kubernetes 1.2", "There is no Kubernetes '1.2'"),
        ("--python 2.7", "from 3.11 on"),
        ("--image nginx:1.27", "docker save -o FILE nginx:1.27"),
        ("--image own.tgz", "Cannot carry own.tgz. It has neither index.json"),
        ("--chart text", "Cannot carry text."),
        ("--chart climbing.tgz", "must be 1 to 53 lower-case"),
        ("--chart coredns.tgz", "coredns is built in"),
        ("--chart own.tgz --chart own.tgz", "Another --chart is own-v1.0.0.tgz"),
    ],
)
def test_what_a_site_could_not_use_is_refused(maker, marram, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_text("text")
    for file, name in {"own": "own", "climbing": "../up", "coredns": "coredns"}.items():
        chart(tmp_path / f"{file}.tgz", name)
    before = set(tmp_path.iterdir())
    assert cause in marram("bundle", "create", "site.bundle", *options.split()).err
    assert set(tmp_path.iterdir()) == before


def test_options_that_could_have_no_effect_are_refused(create, install, marram):
    path = create()
    assert "exists. Remove it" in marram("bundle", "create", str(path)).err
    assert "Choose with `marram bundle create`" in install(path, "--all").err
    assert "needs --from" in marram("setup", "--sha256", "0" * 64).err
