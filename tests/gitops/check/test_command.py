"""`marram platform check`, as a user runs it."""

import io
import json
import os
import subprocess
import sys

import pytest

from marram.cli.main import main
from marram.images import tools
from marram.images.cache import Cache
from tests.support.platforms import CHART, URL, application, core, using_secret

FAULTY = {
    "root/all.yaml": [application("root"), application("web")],
    "web/it.yaml": [using_secret("it")],
}


@pytest.fixture
def run(bench, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "own"))

    def run(*options):
        monkeypatch.setattr(
            sys, "argv", ["marram", "platform", "check", *options, str(bench.folder)]
        )
        try:
            main()
        except SystemExit as end:
            return end.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return run


def test_findings_come_as_text_json_or_sarif(bench, run):
    bench.write(FAULTY)
    status, text, _ = run()
    assert status == 1
    assert text.startswith("error missing-secret: web: Deployment/shop/web\n")
    assert text.endswith("at web/it.yaml:1\n\n1 error, 0 warnings, 0 unverified\n")

    (finding,) = json.loads(run("--json")[1])["findings"]
    assert list(finding) == ["rule", "severity", "application", "object", "message"]

    (result,) = json.loads(run("--sarif")[1])["runs"][0]["results"]
    assert (result["ruleId"], result["level"]) == ("missing-secret", "error")
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "web/it.yaml"

    status, text, _ = run("--json", "--provides", "secret/shop/it")
    assert (status, json.loads(text)) == (0, {"findings": []})


def test_a_finding_is_waived_with_a_reason(bench, run):
    waiver = '[[waive]]\r\nrule = "missing-secret"\r\nobject = "deployment/shop/*"\r\n'
    bench.write(FAULTY | {"platform.toml": waiver})
    assert run()[0] == 2

    bench.write({"platform.toml": f'{waiver}reason = "Made by hand."'.encode("utf-8-sig")})
    status, text, _ = run()
    assert status == 0
    assert "Made by hand." in text
    assert json.loads(run("--json")[1]) == {"findings": []}
    (result,) = json.loads(run("--sarif")[1])["runs"][0]["results"]
    assert result["suppressions"][0]["justification"] == "Made by hand."

    bench.write({"web/it.yaml": [using_secret("it", "Job")]})
    assert [each["rule"] for each in json.loads(run("--json")[1])["findings"]] == [
        "missing-secret",
        "waiver",
    ]


def test_all_sizes_names_those_that_have_each_fault(bench, run):
    bench.render({"app/Chart.yaml": CHART})  # skips where there is no Helm
    files = {
        "root/Chart.yaml": CHART,
        "root/templates/it.yaml": [application("web", source={"path": "{{ .Values.folder }}"})],
        "root/values_small.yaml": "folder: bare",
        "root/values_medium.yaml": "folder: bare",
        "root/values_large.yaml": "folder: whole",
        "bare/it.yaml": [using_secret("it")],
        "whole/it.yaml": [using_secret("it"), core("Secret", "it")],
        "platform.toml": f'repositories = ["{URL}"]',
    }
    bench.write(files)
    status, text, _ = run("--all-sizes", "--json")
    (finding,) = json.loads(text)["findings"]
    assert status == 1
    assert finding["message"].startswith("In medium and small: ")
    assert run("--size", "large")[0] == 0


def test_a_name_that_the_locale_cannot_write_is_escaped(bench, run, monkeypatch):
    bench.write(FAULTY | {"web/it.yaml": [using_secret("café")]})
    monkeypatch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert run()[0] == 1
    output.seek(0)
    assert r"shop/caf\xe9" in output.read()


def test_a_remote_of_the_checkout_is_read_from_its_folder(bench, run):
    bench.write({"root/it.yaml": [application("web")], "web/it.yaml": [using_secret("it")]})
    for arguments in (
        ["init", "-q"],
        ["remote", "add", "up", "git@git.example.test:team/platform"],
    ):
        subprocess.run(["git", *arguments], cwd=bench.folder, check=True)
    assert "missing-secret" in run()[1]


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        ({}, ["--root", "absent"], "has no folder absent"),
        ({}, ["--root", ".."], "leaves the repository"),
        ({}, ["--size", "huge"], "no values_huge.yaml"),
        ({}, ["--values", "absent.yaml"], "absent.yaml does not exist"),
        ({}, ["--set", "a=b"], "not a Helm chart"),
        ({}, ["--provides", "it"], "KIND/NAMESPACE/NAME"),
        ({}, ["--json", "--sarif"], "do not go together"),
        ({}, ["--all-sizes"], "has no values_SIZE.yaml"),
        ({"root/all.yaml": "", "root/below/it.yaml": [application("web")]}, [], "no objects"),
        ({}, ["--no-such-option"], "--no-such-option"),
        ({"root/all.yaml": "a: ["}, [], "root/all.yaml, line"),
        ({"platform.toml": "\nroot = "}, [], "platform.toml: Invalid value"),
        ({"platform.toml": "provide = []"}, [], "unknown field `provide`"),
        ({"platform.toml": 'waive = [{rule = "typo", reason = "x"}]'}, [], "waives 'typo'"),
    ],
)
def test_a_check_that_cannot_run_says_why(bench, run, files, options, cause):
    bench.write(FAULTY | files)
    status, text, errors = run(*options)
    assert (status, text) == (2, "")
    assert cause in errors


def test_a_user_who_cannot_write_the_shared_cache_fetches_into_their_own(tmp_path, monkeypatch):
    shared, own = Cache(tmp_path / "shared"), Cache(tmp_path / "own")
    assert tools.cache_for(tools.HELM, shared, own) is shared
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK and access(path, mode))
    assert tools.cache_for(tools.HELM, shared, own) is own
    shared.add(tools.HELM, lambda root: None)
    assert tools.cache_for(tools.HELM, shared, own) is shared
