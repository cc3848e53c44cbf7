import pytest

from marram.gitops.errors import RenderError
from marram.kube.documents import read_documents
from tests.support.platforms import CHART, application, core, summary, using_secret

BROKEN = [("render", "error"), ("render", "unverified")]
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
CLEAN = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: it\n\ndata:\n  sign: =\n"
UNTIDY = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "tabs": lambda text: text.replace("\n", "\t\n").encode(),
    "empty documents": lambda text: f"---\n# nothing\n---\n{text}---\n---\n".encode(),
}


@pytest.mark.parametrize("untidy", UNTIDY.values(), ids=UNTIDY)
def test_untidy_manifests_read_like_clean_ones(bench, untidy):
    rendered = bench.render({"app/it.yaml": untidy(CLEAN)})
    assert rendered.objects == [core("ConfigMap", "it", data={"sign": "="})]


def test_an_untidy_chart_and_kustomization_read_like_clean_ones(bench):
    def untidy(text):
        text = UNTIDY["empty documents"](text).decode()
        return text.replace("\n", "\t\r\n").encode("utf-8-sig")

    template = CLEAN.replace("name: it", "name: {{ .Values.a }}{{ .Values.b }}")
    files = {
        "app/Chart.yaml": untidy("apiVersion: v2\n\nname: app\nversion: 1.0.0\n"),
        "app/values.yaml": untidy("a: i\n\nb: x\n"),
        "app/more.yaml": untidy("b: t\n\nc: x\n"),
        "app/templates/it.yaml": untidy(template),
        "base/kustomization.yaml": untidy("resources:\n\n- it.yaml\n"),
        "base/it.yaml": untidy(CLEAN),
    }
    clean = [core("ConfigMap", "it", data={"sign": "="})]
    assert bench.render(files, {"helm": {"valueFiles": ["more.yaml"]}}).objects == clean
    assert bench.render(source={"path": "base"}).objects == clean


def test_scalars_have_the_types_that_kubernetes_gives_them():
    text = "[yes, Off, ~, 0644, 0x1f, 1e3, 1_0, 1.2.3, 12:30, 2026-01-01, '1', !!str 2, {1: a}]"
    expected = [True, False, None, 420, 31, 1e3, 10, "1.2.3", "12:30", "2026-01-01", "1", "2"]
    assert read_documents(text, 99) == [[*expected, {"1": "a"}]]
    (merged,) = read_documents("a: &a {p: [1], q: 1}\nb: {q: 2, <<: *a}", 99)
    assert merged["b"] == {"p": [1], "q": 2}
    assert merged["b"]["p"] is not merged["a"]["p"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"app/it.yaml": CLEAN + " key: [\n"}, "app/it.yaml, line 8"),
        ({"app/it.yaml": CLEAN.encode() + b"  caf\xe9: x\n"}, "app/it.yaml, line 8: it is not UTF"),
        ({"app/it.yaml": CLEAN + "  a: \0\n"}, "app/it.yaml, line 8"),
        (
            {"app/it.yaml": CLEAN.replace("name: it", "name: 7")},
            "line 1: the object has no metadata",
        ),
        ({"app/it.yaml": "a: " + "[" * 100_000}, "line 1: .*nest"),
        ({"app/it.yaml": BOMB}, r"app/it.yaml, line \d+: .* with its aliases expanded"),
        (
            {"app/Chart.yaml": CHART, "app/values.yaml": "a: 1\nb: c: d\n"},
            "app/values.yaml, line 2",
        ),
        ({"app/Chart.yaml": CHART, "app/values.yaml": BOMB}, "app/values.yaml, .* aliases"),
        ({"app/Chart.yaml": CHART, "app/templates/it.yaml": "a: 1\nb: c: d"}, "it.yaml.* line 2"),
        ({"app/kustomization.yaml": "resources: [it.yaml]", "app/it.yaml": BOMB}, "aliases"),
        ({"app/kustomization.yaml": "resources: [it.txt]", "app/it.txt": BOMB}, "it.txt.*aliases"),
        ({"app/kustomization.yaml": [{"patches": [{"patch": BOMB}]}]}, "A patch in .*aliases"),
        (
            {"app/kustomization.yaml": "resources: [it.yaml]", "app/it.yaml": "a: ["},
            "it.yaml, line",
        ),
    ],
)
def test_a_broken_file_is_named_with_its_line(bench, files, cause):
    with pytest.raises(RenderError, match=cause):
        bench.render(files)


@pytest.mark.parametrize(
    ("files", "source"),
    [
        ({}, {"path": "../outside"}),
        ({}, {"path": "/etc"}),
        ({}, {"path": "link"}),
        ({}, {"path": "linked"}),
        ({"linked/Chart.yaml": CHART}, {"path": "linked"}),
        ({"app/Chart.yaml": CHART}, {"helm": {"valueFiles": ["../../outside/it.yaml"]}}),
        ({"app/Chart.yaml": CHART}, {"helm": {"valueFiles": ["/link/it.yaml"]}}),
        ({"app/Chart.yaml": "dependencies: [{repository: 'file://../../outside'}]"}, {}),
        ({"app/kustomization.yaml": "resources: [../../outside]"}, {}),
        ({"app/kustomization.yaml": "resources: [/etc]"}, {}),
        ({"app/kustomization.yaml": "resources: [../link]"}, {}),
    ],
)
def test_nothing_outside_the_repository_is_read(bench, files, source):
    bench.write({"../outside/it.yaml": CLEAN, "linked/other.yaml": CLEAN})
    (bench.folder / "link").symlink_to("../outside")
    (bench.folder / "linked/it.yaml").symlink_to("../../outside/it.yaml")
    with pytest.raises(RenderError, match="leaves the repository"):
        bench.render(files, source)
    assert bench.runs == []


def test_a_file_that_kustomize_only_copies_need_not_be_yaml(bench):
    text = "{% for each in all %}\nkey: &each: [\n"
    kustomization = "configMapGenerator: [{name: it, files: [jinja.yaml]}]"
    (made,) = bench.render(
        {"app/kustomization.yaml": kustomization, "app/jinja.yaml": text}
    ).objects
    assert made["data"] == {"jinja.yaml": text}


def test_a_link_within_the_repository_is_followed_but_not_for_ever(bench):
    bench.write({"common/it.yaml": CLEAN, "app/readme.txt": ""})
    (bench.folder / "app/shared").symlink_to("../common")
    assert len(bench.render(source={"directory": {"recurse": True}}).objects) == 1
    (bench.folder / "common/back").symlink_to("../app")
    with pytest.raises(RenderError, match="leads to a folder that contains it"):
        bench.render(source={"directory": {"recurse": True}})


def test_applications_that_create_each_other_are_refused(bench):
    files = {
        "root/all.yaml": [application("root"), application("one")],
        "one/all.yaml": [application("two")],
        "two/all.yaml": [application("one")],
    }
    (cycle,) = (each for each in bench.check(files) if each.rule == "cycle")
    assert cycle.stops
    assert "one -> two -> one" in cycle.message
    assert bench.check({"two/all.yaml": [core("Secret", "it")]}) == []


def test_a_chart_that_creates_itself_under_ever_new_names_is_refused(bench):
    child = application("{{ .Release.Name }}x", source={"path": "loop"})
    files = {"root/all.yaml": [application("loop")], "loop/Chart.yaml": CHART}
    (finding,) = bench.check(files | {"loop/templates/it.yaml": [child]})
    assert (finding.rule, finding.severity) == ("cycle", "error")
    assert "loop -> loopx -> loopxx" in finding.message


def test_an_application_that_does_not_render_hides_no_other(bench):
    root = [application("gone"), application("odd", source={"targetRevision": 1.5})]
    findings = bench.check_apps(root, broken="a: [", web=[using_secret("it")])
    for name in ("broken", "gone", "odd"):
        assert summary(each for each in findings if each.application == name) == BROKEN
    assert summary(each for each in findings if each.application == "web") == [
        ("missing-secret", "error")
    ]


def test_what_needs_more_than_is_here_is_unverified_and_casts_doubt(bench):
    root = [application("made", source={"plugin": {"name": "sops"}})]
    findings = bench.check_apps(root, made=[], web=[using_secret("it")])
    assert summary(findings) == [("render", "unverified"), ("missing-secret", "unverified")]
    assert "may come from made" in findings[1].message


@pytest.mark.parametrize("odd", [None, 7, "text", [None, 7, "text", []], {"name": [], "spec": 7}])
def test_a_member_of_the_wrong_type_never_crashes_a_rule(bench, odd):
    kinds = """v1:Pod v1:Service v1:PersistentVolumeClaim apps/v1:Deployment batch/v1:Job
        networking.k8s.io/v1:Ingress rbac.authorization.k8s.io/v1:RoleBinding
        apiextensions.k8s.io/v1:CustomResourceDefinition gateway.networking.k8s.io/v1:Gateway
        argoproj.io/v1alpha1:Application argoproj.io/v1alpha1:ApplicationSet
        argoproj.io/v1alpha1:AppProject cert-manager.io/v1:Certificate"""
    names = "template containers volumes ports rules tls listeners versions generators selector"
    spec = dict.fromkeys([*names.split(), "source", "sources", "syncPolicy", "backendRefs"], odd)
    objects = [
        dict(zip(("apiVersion", "kind"), kind.split(":"), strict=True))
        | {"metadata": {"name": f"it{index}", "annotations": odd}, "spec": each, "subjects": odd}
        for kind in kinds.split()
        for index, each in enumerate((odd, spec))
    ]
    assert ("render", "error") in summary(bench.check_apps(web=objects))
