import pytest

from marram.gitops.application_sets import generate
from marram.gitops.errors import RenderError, Unavailable
from marram.kube.objects import manifest
from tests.support.platforms import URL, application, summary, using_secret

FILES = {
    "apps/Web_1/it.yaml": "",
    "apps/db/it.yaml": "",
    "apps/db/deeper/it.yaml": "",
    "apps/old/it.yaml": "",
    "apps/.hidden/it.yaml": "",
    "sites/east/site.json": '{"site": {"name": "east"}}',
    "sites/far/west/site.json": "- site: {name: west}\n- site: {name: north}",
}
FOLDERS = {
    "git": {
        "repoURL": URL,
        "directories": [{"path": "apps/*"}, {"path": "apps/old", "exclude": True}],
    }
}
SITES = {"git": {"repoURL": URL, "files": [{"path": "sites/**/site.json"}]}}


def listing(*elements):
    return {"list": {"elements": list(elements)}}


def application_set(name, *generators, **spec):
    template = application(name)
    template = {"metadata": {"name": name}, "spec": template["spec"]}
    spec |= {"generators": list(generators), "template": template}
    return manifest("argoproj.io/v1alpha1", "ApplicationSet", "set", "argocd", spec=spec)


@pytest.mark.parametrize(
    ("name", "generator", "expected"),
    [
        ("{{ a }}-{{b}}", listing({"a": "x"}), ["x-{{b}}"]),
        ("{{path[0]}}-{{path.basenameNormalized}}", FOLDERS, ["apps-web-1", "apps-db"]),
        ("{{site.name}}-{{path.basename}}", SITES, ["east-east", "west-west", "north-west"]),
        (
            "{{a}}",
            listing({"a": "x"}, {"a": "y"}) | {"selector": {"matchLabels": {"a": "y"}}},
            ["y"],
        ),
        (
            "{{a}}-{{name}}",
            {"matrix": {"generators": [listing({"a": "x"}), {"clusters": {}}]}},
            ["x-in-cluster"],
        ),
        ("{{.path.basename | normalize}}", FOLDERS, ["web-1", "db"]),
        ("{{ .site.name }}", SITES, ["east", "west", "north"]),
        (
            "{{ .a }}{{ .b }}",
            {
                "merge": {
                    "mergeKeys": ["a"],
                    "generators": [
                        listing({"a": "x", "b": 1}, {"a": "y", "b": 1}),
                        listing({"a": "y", "b": 2}),
                    ],
                }
            },
            ["x1", "y2"],
        ),
    ],
)
def test_generators_fill_the_template(bench, name, generator, expected):
    bench.write(FILES)
    is_go = name.replace(" ", "").startswith("{{.")
    made = generate(application_set(name, generator, goTemplate=is_go), bench.renderer)
    assert [each["metadata"] for each in made] == [
        {"name": n, "namespace": "argocd"} for n in expected
    ]
    assert [each["spec"]["source"]["path"] for each in made] == expected


def test_a_faulty_set_says_why(bench):
    strict = {"goTemplate": True, "goTemplateOptions": ["missingkey=error"]}
    for faulty, error, cause in [
        (application_set("one", listing({}, {})), RenderError, "two Applications named one"),
        (
            application_set("{{.b}}", listing({"a": "x"}), **strict),
            RenderError,
            "no generator gives",
        ),
        (application_set("one", {"pullRequest": {}}), Unavailable, "not pullRequest"),
    ]:
        with pytest.raises(error, match=cause):
            generate(faulty, bench.renderer)


def test_generated_and_nested_applications_are_checked(bench):
    files = {
        "root/set.yaml": [application_set("{{team}}", listing({"team": "shop"}))],
        "shop/child.yaml": [application("web")],
        "web/it.yaml": [using_secret("it")],
    }
    findings = bench.check(files)
    assert summary(findings) == [("missing-secret", "error")]
    assert findings[0].application == "web"
