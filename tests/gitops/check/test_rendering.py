"""Real Helm and Kustomize, given what Argo CD would give them."""

import os

import pytest

from marram.gitops import hooks
from marram.gitops.errors import RenderError, Unavailable
from tests.support.platforms import (
    CHART,
    URL,
    application,
    core,
    crd,
    noted,
    summary,
    widget,
    workload,
)

SHOWING = """
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
data: {{ toJson .Values }}
"""


def names(rendered):
    return [each["metadata"]["name"] for each in rendered.objects]


def test_helms_values_go_from_the_chart_through_files_and_inline_to_parameters(bench):
    files = {
        "app/Chart.yaml": CHART,
        "app/crds/widgets.yaml": [crd()],
        "app/templates/shown.yaml": SHOWING,
        "app/values.yaml": [dict.fromkeys("abcdez", "chart")],
        "app/first.yaml": [dict.fromkeys("bcde", "first")],
        "app/note.txt": "from a file",
        "../other/envs/second.yaml": [dict.fromkeys("cde", "second")],
    }
    other = "https://git.example.test/team/values"
    bench.repositories.local[other] = bench.folder.parent / "other"
    helm = {
        "valueFiles": ["first.yaml", "absent.yaml", "$site-values/envs/second.yaml"],
        "ignoreMissingValueFiles": True,
        "values": "a: replaced by valuesObject",
        "valuesObject": {"d": "inline", "e": "inline", "z": None},
        "parameters": [
            {"name": "e", "value": "$ARGOCD_APP_NAME,$$"},
            {"name": "number", "value": "1"},
            {"name": "text", "value": "1", "forceString": True},
        ],
        "fileParameters": [{"name": "note", "path": "note.txt"}],
    }
    sources = [
        {"repoURL": URL, "path": "app", "helm": helm},
        {"repoURL": other, "ref": "site-values"},
    ]
    rendered = bench.render(files, {"path": "overridden"}, sources=sources)

    data = {"a": "chart", "b": "first", "c": "second", "d": "inline", "e": "app,$"}
    data |= {"number": 1, "text": "1", "note": "from a file"}
    assert rendered.objects == [crd(), core("ConfigMap", "app", "shop", data=data)]
    assert rendered.manifests[1].file == "app/templates/shown.yaml"


def test_a_render_is_cached_by_content(bench):
    files = {
        "app/Chart.yaml": CHART,
        "app/templates/shown.yaml": SHOWING,
        "app/values.yaml": "a: b",
    }
    first = bench.render(files)
    assert bench.render(files | {"unrelated.yaml": "a: c"}) == first
    assert bench.runs == ["helm"]
    assert bench.render({"app/values.yaml": "a: c"}).objects[0]["data"] == {"a": "c"}

    cache = bench.repositories.cache.folder
    for entry in cache.iterdir():
        entry.write_text("")
    assert bench.render(files) == first
    os.utime(next(cache.iterdir()), (0, 0))
    bench.renderer.trim()
    assert len(list(cache.iterdir())) == 1


def test_a_charts_dependencies_are_built_outside_the_checkout(bench):
    dependency = {"name": "chart", "version": "1.0.0", "repository": "file://../library"}
    files = {
        "app/Chart.yaml": [
            {"apiVersion": "v2", "name": "app", "version": "1.0.0", "dependencies": [dependency]}
        ],
        "app/.argocd-source.yaml": "helm: {releaseName: renamed}",
        "library/Chart.yaml": CHART,
        "library/templates/shown.yaml": SHOWING,
    }
    assert names(bench.render(files)) == ["renamed"]
    assert not (bench.folder / "app/charts").exists()


def test_kustomize_takes_bases_and_the_applications_overrides(bench):
    files = {
        "app/Chart.yaml": CHART,
        "app/kustomization.yaml": "resources: [../base]",
        "base/kustomization.yaml": "resources: [web.yaml]",
        "base/web.yaml": [workload()],
    }
    patch = {
        "target": {"kind": "Deployment"},
        "patch": "- {op: add, path: /spec/paused, value: true}",
    }
    options = {
        "namePrefix": "new-",
        "images": ["busybox:2"],
        "replicas": [{"name": "web", "count": 3}],
        "commonLabels": {"owner": "$ARGOCD_APP_NAME"},
        "patches": [patch],
    }
    (web,) = bench.render(files, {"kustomize": options}).objects
    assert web["metadata"] == {"name": "new-web", "labels": {"owner": "app"}}
    assert (web["spec"]["replicas"], web["spec"]["paused"]) == (3, True)
    assert web["spec"]["template"]["spec"]["containers"][0]["image"] == "busybox:2"
    assert (bench.folder / "app/kustomization.yaml").read_text() == "resources: [../base]"

    assert names(bench.render()) == ["web"]
    assert names(bench.render({"base/web.yaml": [workload(name="edited")]})) == ["edited"]


def test_a_directory_is_its_top_level_unless_it_recurses(bench):
    listed = {"apiVersion": "v1", "kind": "List", "items": [core("Secret", "listed")]}
    files = {
        "app/a.yaml": [listed],
        "app/b.json": '{"apiVersion": "v1",\t"kind": "Secret", "metadata": {"name": "json"}}',
        "app/settings.yaml": "other: data",
        "app/skipped.yaml": "# +argocd:skip-file-rendering\n{{ broken",
        "app/deep/c.yml": [core("Secret", "deep")],
    }
    assert names(bench.render(files)) == ["listed", "json"]
    options = {"recurse": True, "exclude": "{*.json,none}"}
    assert names(bench.render(source={"directory": options})) == ["listed", "deep"]
    assert "app/e.YAML" in bench.render({"app/e.YAML": ""}).unverified[0]
    with pytest.raises(Unavailable, match="Jsonnet"):
        bench.render({"app/d.jsonnet": "{}"})


def test_the_last_source_wins_and_a_ref_must_exist(bench):
    files = {f"{name}/it.yaml": [core("Secret", "it", type=name)] for name in ("one", "two")}
    sources = [{"repoURL": URL, "path": name} for name in ("one", "two")]
    assert bench.render(files, sources=sources).objects == [core("Secret", "it", type="two")]
    with pytest.raises(RenderError, match="ref: values"):
        bench.render({"app/Chart.yaml": CHART}, {"helm": {"valueFiles": ["$values/it.yaml"]}})


def test_objects_go_by_phase_wave_kind_and_name():
    objects = [
        noted(workload("Job", "last"), helm_hook="post-upgrade"),
        noted(workload("Job", "never"), helm_hook="test"),
        noted(workload("Job", "overridden"), helm_hook="post-install", hook="PreSync"),
        noted(crd(), wave=9),
        noted(core("Namespace", "shop"), wave=9),
        noted(core("Secret", "late"), wave=1, helm_hook_weight=-1),
        noted(core("Secret", "early", "shop"), helm_hook_weight=-1),
        widget(),
        workload(),
        core("Service", "b"),
        core("Service", "a"),
    ]
    order = " ".join(step.object["metadata"]["name"] for step in hooks.plan(objects))
    assert order == "overridden shop early a b web widgets.example.test first late last"


def test_a_chart_sees_the_apis_that_the_tree_defines(bench):
    template = (
        '{{ if .Capabilities.APIVersions.Has "example.test/v1" }}\n{{ toJson .Values }}{{ end }}'
    )
    files = {
        "web/Chart.yaml": CHART,
        "web/values.yaml": [widget("v9")],
        "web/templates/it.yaml": template,
    }
    bench.write(files)
    assert summary(bench.check_apps([application("web")], crds=[crd()])) == [("schema", "error")]


def test_a_schema_that_is_out_of_reach_leaves_only_the_values_unverified(bench):
    schema = '{"$ref": "https://127.0.0.1:1/values.json"}'
    files = {
        "app/Chart.yaml": CHART,
        "app/values.schema.json": schema,
        "app/templates/it.yaml": SHOWING,
    }
    rendered = bench.render(files)
    assert names(rendered) == ["app"]
    assert "127.0.0.1:1/values.json" in rendered.unverified[0]


def test_output_must_not_change_at_each_render(bench):
    def secret(name):
        return core("Secret", name, stringData={"key": "{{ randAlphaNum 20 }}"})

    templates = [secret("varies"), secret("ignored"), noted(secret("hook"), hook="PreSync")]
    ignored = {"kind": "Secret", "name": "ignored", "jsonPointers": ["/stringData"]}
    bench.write({"web/Chart.yaml": CHART, "web/templates/it.yaml": templates})
    (finding,) = bench.check_apps([application("web", ignoreDifferences=[ignored])])
    assert (finding.rule, finding.object) == ("unstable-render", "Secret/shop/varies")
    assert "stringData.key" in finding.message
