import pytest

from marram.gitops.errors import RenderError
from marram.gitops.platform import Settings, read_platform
from marram.gitops.root import bootstrap_source
from tests.support.platforms import CHART, application, core, summary

OWN_URL = "https://git.example.test/known/only/from/the/root"
DOMAIN = {"name": "domain", "value": "{{ .Values.domain }}"}
COREFILE = "rewrite name regex .*\\.{{ .Values.domain }} gateway.edge.svc"


def tree(own_helm, **own):
    root = application("root", "argocd", {"repoURL": OWN_URL, "helm": own_helm}, **own)
    dns = application("dns", source={"repoURL": OWN_URL, "helm": {"parameters": [DOMAIN]}})
    extra = application("extra", source={"repoURL": OWN_URL})
    return {
        "root/Chart.yaml": CHART,
        "root/values.yaml": "{domain: '', extra: false}",
        "root/values_large.yaml": "extra: true",
        "root/templates/always.yaml": [root, dns],
        "root/templates/extra.yaml": f"{{{{ if .Values.extra }}}}\n{extra}\n{{{{ end }}}}",
        "dns/Chart.yaml": CHART,
        "dns/templates/it.yaml": [core("ConfigMap", "dns", data={"Corefile": COREFILE})],
        "extra/it.yaml": [core("Secret", "extra")],
    }


def test_each_value_that_matters_and_is_lost_is_an_error_and_what_it_breaks_a_warning(bench):
    given = {"size": "large", "set": ("domain=shop.test,unused=1",)}
    domain, size, rewrite = findings = bench.check(tree({}), **given)
    assert summary(findings) == [("lost-value", "error")] * 2 + [("dns-rewrite", "warning")]
    assert (domain.application, domain.object) == ("root", "Application/argocd/root")
    assert "domain=shop.test" in domain.message
    assert "It decides dns." in domain.message
    assert "values_large.yaml (with extra)" in size.message
    assert "changes 1 and removes 1" in size.message
    assert rewrite.message.startswith("Once the root's values are lost")

    assert bench.check(installing=True, **given) == []
    repeated = tree({"parameters": [DOMAIN], "valueFiles": ["values_large.yaml"]})
    assert bench.check(repeated, **given) == []


def test_a_render_that_differs_only_in_nulls_loses_nothing(bench):
    files = tree({"parameters": [DOMAIN], "valueFiles": ["values.yaml"]}) | {
        "root/values.yaml": "{domain: '', extra: false, site: {name: null}}",
        "root/templates/site.yaml": [
            core("ConfigMap", "site", data={"it": "{{ toJson .Values.site }}"})
        ],
    }
    assert bench.check(files, set=("domain=shop.test",)) == []


def test_a_value_that_only_the_roots_own_application_gives_is_a_warning(bench):
    files = tree({"parameters": [DOMAIN], "valueFiles": ["values_large.yaml"]})
    (finding,) = findings = bench.check(files, set=("domain=shop.test",))
    assert summary(findings) == [("lost-value", "warning")]
    assert finding.message.endswith("own Application, for extra.")


def test_a_value_that_the_root_requires_is_lost_too(bench):
    files = tree({}) | {
        "root/templates/guard.yaml": '{{ $_ := required "no token" .Values.token }}'
    }
    (lost,) = (f for f in bench.check(files, set=("token=hunter2",)) if f.rule == "lost-value")
    assert lost.stops
    assert "no token" in lost.message
    assert "hunter2" not in lost.message


def test_values_in_a_repository_out_of_reach_are_unverified(bench):
    sources = [
        {"repoURL": OWN_URL, "path": "root", "helm": {"valueFiles": ["$site/values.yaml"]}},
        {"repoURL": "https://127.0.0.1:1/site.git", "ref": "site"},
    ]
    findings = bench.check(tree({}, sources=sources), set=("domain=shop.test",))
    assert summary(findings) == [("lost-value", "unverified")]


def test_a_root_folder_is_rendered_as_its_own_application_says(bench):
    own = application("root", source={"directory": {"recurse": True}})
    findings = bench.check({"root/own.yaml": [own], "root/more/it.yaml": [application("gone")]})
    assert {each.application for each in findings} == {"gone"}


@pytest.mark.parametrize("assignment", ["a=b,c", "a", "=b", ""])
def test_an_assignment_must_be_one(bench, assignment):
    with pytest.raises(RenderError, match="is not KEY=VALUE"):
        bench.check(tree({}), set=(assignment,))


def test_every_bootstrap_value_can_be_written_into_an_application(bench):
    settings = """
        size = "large"
        set = {domain = "shop.test", tls.on = true}
        sizes.large.values = ["site.yaml"]
    """
    bench.write(tree({}) | {"platform.toml": settings, "site.yaml": "a: 1", "../own.yaml": "b: 2"})
    given = Settings(values=(str(bench.folder / "../own.yaml"),), set=(r"domain=a\,$b,c={d,e}",))
    assert bootstrap_source(read_platform(bench.folder, given))["helm"] == {
        "valueFiles": ["values_large.yaml", "../site.yaml"],
        "valuesObject": {"b": 2},
        "parameters": [
            {"name": "domain", "value": r"a\,$$b"},
            {"name": "tls.on", "value": "true"},
            {"name": "c", "value": "{d,e}"},
        ],
    }
