import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from marram.images import guest
from marram.images.cache import Cache, NotCached
from marram.images.errors import ImageError
from marram.images.recipes import DEBIAN, KUBERNETES, RUNC, SYSTEM, Recipe
from marram.images.releases import RELEASES
from marram.images.setup import setup

RECIPE = Recipe("example", 1, ("an input",))


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "deep/cache")


@pytest.fixture
def strict_umask():
    before = os.umask(0o077)
    yield
    os.umask(before)


def fill(cache, *recipes):
    for recipe in recipes:
        cache.add(recipe, lambda root: None)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_every_release_has_a_recipe_for_its_own_version():
    assert list(KUBERNETES) == list(RELEASES)
    for minor, release in RELEASES.items():
        assert all(f"-{release.version}-" in each.archive for each in KUBERNETES[minor].packages)


def test_a_changed_pin_or_revision_names_another_folder():
    repinned = replace(RUNC, inputs=(replace(RUNC.packages[0], sha256="0"), RUNC.packages[1]))
    recipes = [RUNC, repinned, replace(RUNC, revision=RUNC.revision + 1)]
    assert len({recipe.folder_name for recipe in recipes}) == 3


def test_an_empty_cache_gives_the_command_and_stays_empty(cache):
    assert cache.minors() == []
    with pytest.raises(NotCached, match=r"sudo marram setup --kubernetes 1\.33"):
        cache.layers("1.33")
    assert not cache.root.exists()


def test_a_version_counts_only_when_all_its_layers_are_there(cache):
    fill(cache, KUBERNETES["1.32"], KUBERNETES["1.33"], DEBIAN, SYSTEM)
    assert cache.minors() == []
    fill(cache, RUNC)
    assert cache.minors() == ["1.32", "1.33"]
    assert cache.kubectl() == cache.kubectl("1.33") != cache.kubectl("1.32")


def test_layers_come_top_first(cache):
    fill(cache, guest.guest_recipe(), KUBERNETES["1.34"], SYSTEM, DEBIAN)

    def kinds(minor):
        return [layer.parent.name.split("-")[0] for layer in cache.layers(minor)]

    assert kinds("1.34") == ["guest", "kubernetes", "system", "debian"]
    assert kinds(None) == ["guest", "system", "debian"]


def test_a_failed_build_leaves_no_layer(cache):
    def fail(root):
        (root / "half").touch()
        raise ImageError("no network")

    with pytest.raises(ImageError):
        cache.add(RECIPE, fail)
    assert not cache.has(RECIPE)
    assert not list(cache.root.rglob("half"))


def test_what_a_killed_build_left_is_not_in_the_layer(cache):
    leftover = cache.root / f".{RECIPE.folder_name}.draft/root/half"
    leftover.mkdir(parents=True)
    cache.add(RECIPE, lambda root: (root / "whole").touch())
    assert [path.name for path in cache.tree(RECIPE).iterdir()] == ["whole"]


def test_of_several_builders_one_builds_and_the_others_wait(cache):
    builds, together = [], threading.Barrier(4)

    def build(root):
        builds.append(root)
        (root / "file").write_text("whole")

    def add(_):
        together.wait()
        cache.add(RECIPE, build)
        return (cache.tree(RECIPE) / "file").read_text()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(add, range(4))) == ["whole"] * 4
    assert len(builds) == 1


def test_a_layer_is_for_everyone_to_read_and_never_setuid(cache, strict_umask):
    def build(root):
        (root / "bin").mkdir()
        (root / "bin/program").touch()
        (root / "bin/program").chmod(0o4777)
        (root / "data").touch()

    cache.add(RECIPE, build)
    tree = cache.tree(RECIPE)
    on_the_way = [cache.root.parent, cache.root, tree.parent, tree, tree / "bin"]
    assert {mode(path) for path in [*on_the_way, tree / "bin/program"]} == {0o755}
    assert mode(tree / "data") == 0o644


def test_debian_keeps_its_modes_behind_a_private_folder(cache, strict_umask):
    def build(root):
        (root / "tmp").mkdir()
        (root / "tmp").chmod(0o1777)

    cache.add(DEBIAN, build)
    tree = cache.tree(DEBIAN)
    assert [mode(path) for path in (tree.parent, tree, tree / "tmp")] == [0o700, 0o755, 0o1777]


def test_setup_does_nothing_when_all_is_there(cache, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    fill(cache, DEBIAN, SYSTEM, RUNC, KUBERNETES["1.34"])
    steps = []
    setup(cache, ["1.34"], steps.append)
    assert steps == []


def test_setup_refuses_other_architectures(cache, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    with pytest.raises(ImageError, match="x86_64 only, and this host is aarch64"):
        setup(cache, ["1.34"], print)
    assert not cache.root.exists()
