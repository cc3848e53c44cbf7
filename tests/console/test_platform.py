import re

from marram.gitops.install.tree import MAX_LEVELS, forest_of
from tests.support.console import MARKUP, words
from tests.support.estate import Applications, deployment
from tests.support.iam import allow, deny, new_user

TREE = "clusters/demo/platform"


def levels(page):
    """Each row's name, after a dot for each level above it."""
    rows = re.findall(r'<tr id="\w+-argocd-(\S+)">(.*?)</tr>', page.text, re.S)
    return ["." * row.count("<i ") + name for name, row in rows]


def test_the_tree_nests_and_begins_with_what_failed_and_then_what_waits(operator, applications):
    assert f'/{TREE}" aria-current="page">Platform' in operator.get(TREE).text
    assert "It has no applications." in operator.read(TREE)
    slow = deployment("web", "Progressing", "0 of 1 are ready.")
    applications.put("web", resources=[deployment("fine", "Healthy"), slow])
    applications.put("billing", operationState={"phase": "Failed", "message": MARKUP})
    applications.put("teams", ["web"], "ApplicationSet")
    applications.put("root", ["teams", "billing", "root"])
    applications.put("alone")
    pod = {"kind": "Pod", "namespace": "web", "name": "web-1"}
    applications.warnings = [{"involvedObject": pod, "message": "Cannot pull."}]
    page = operator.get(TREE)
    assert levels(page) == ["alone", "root", ".teams", "..web", ".billing"]
    waiting = "Deployment web/web is Progressing. 0 of 1 are ready. Pod web-1: Cannot pull."
    assert f"billing Its last sync failed: {MARKUP} web {waiting}" in words(page)
    assert "Up 3 of 5 Not up yet 1 Failed 1" in words(page) and "<img src=x" not in page.text
    one = operator.read(f"{TREE}/argocd/web")
    assert re.search(
        f"{waiting} Resources .* web 0 of 1 are ready. Progressing .* fine Healthy", one
    )
    assert "has no application other/web" in operator.read(f"{TREE}/other/web", 404)


def test_the_tree_needs_the_right_to_read_the_cluster(console, applications, site):
    applications.put("confidential")
    user = console.visitor(new_user(site.iam, allow(), deny("eks:AccessKubernetesApi")))
    for path in (TREE, f"{TREE}/argocd/confidential"):
        said = words(user.get(path))
        assert "eks:AccessKubernetesApi" in said and "confidential" not in said


def test_a_ring_and_a_very_long_chain_show_each_application_once():
    made = Applications()
    for n in range(2000):
        made.put(f"a{n:04}", [f"a{(n + 1) % 2000:04}"])
    walked = [each for tree in forest_of([*made.objects.values()], []) for each in tree.walk()]
    assert [node.name for _, node in walked] == list(made.objects)
    assert max(depth for depth, _ in walked) == MAX_LEVELS
