import grimp

from marram.images import guest


def test_it_has_every_module_that_its_programs_import():
    graph = grimp.build_graph("marram", cache_dir=None)
    programs = ("marram.guest", "marram.gitops.sync")
    needed = set().union(*(graph.find_upstream_modules(each, as_package=True) for each in programs))
    files = (name.removesuffix(".py").removesuffix("/__init__") for name in guest._sources())
    assert needed - {f"marram.{name.replace('/', '.')}" for name in files} == set()
