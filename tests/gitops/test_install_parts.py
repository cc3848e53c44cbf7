"""The parts of `marram platform install` that need no cluster."""

import json
from unittest import mock

import httpx
import pytest

from marram.cli.platform_install_view import lines_of
from marram.gitops.install.checkout import pack_checkout
from marram.gitops.install.following import follow
from marram.gitops.install.root_application import root_application
from marram.gitops.install.tree import tree_of
from marram.gitops.sync.checkouts import _unpack, pack
from marram.kube.contexts import ContextError, access_to
from marram.kube.kubeconfig import kubeconfig
from marram.kube.objects import KubeError, manifest
from tests.support.syncing import commit

BOOTSTRAP = {"path": "root", "helm": {"parameters": [{"name": "domain", "value": "x.test"}]}}
WEB = {"group": "apps", "kind": "Deployment", "namespace": "shop", "name": "web"}


def application(name, automated=True, **status):
    spec = {"syncPolicy": {"automated": {}} if automated else {}}
    fine = {"sync": {"status": "Synced"}, "health": {"status": "Healthy"}}
    return manifest("argoproj.io/v1alpha1", "Application", name, "argocd", spec=spec) | {
        "status": fine | status
    }


async def test_an_application_that_is_pruned_at_the_deadline_is_no_error():
    root = application("top")
    cluster = mock.AsyncMock(serves=lambda _: False)
    cluster.items.side_effect = [[root], []]
    cluster.patch.side_effect = KubeError("It is gone.", 404)
    assert (await follow(cluster, root, 0, lambda _: None)).state == "coming"


def test_a_root_keeps_its_other_sources_and_cannot_undo_its_values():
    helm = {"releaseName": "r", "valueFiles": ["values_.yaml", "$site/values.yaml"], "values": "x"}
    own = application("top")
    own["spec"]["sources"] = [{"ref": "site"}, {"path": "./root/", "helm": helm}]
    spec = root_application(own, BOOTSTRAP, "unused", "argocd")["spec"]
    kept = {"releaseName": "r", "valueFiles": ["$site/values.yaml"]}
    assert [each.get("helm") for each in spec["sources"]] == [None, kept | BOOTSTRAP["helm"]]
    assert "/spec/sources/1/helm" in spec["ignoreDifferences"][0]["jsonPointers"]
    assert spec["syncPolicy"]["syncOptions"] == ["RespectIgnoreDifferences=true"]


def test_a_tree_with_no_root_of_its_own_gets_one():
    source = root_application(None, BOOTSTRAP, "https://git.test/x", "argocd")["spec"]["source"]
    assert source == {"repoURL": "https://git.test/x", "targetRevision": "HEAD"} | BOOTSTRAP


def test_each_application_that_is_not_up_has_its_reason():
    behind = {"sync": {"status": "OutOfSync"}, "resources": [WEB | {"status": "OutOfSync"}]}
    children = [
        application("fine"),
        application("manual", automated=False, **behind),
        application("slow", resources=[WEB | {"health": {"status": "Progressing"}}]),
        application("invalid", conditions=[{"type": "InvalidSpecError", "message": "No\x1b way."}]),
        application("failed", operationState={"phase": "Failed", "message": "Refused."}),
    ]
    names = ["root", *(each["metadata"]["name"] for each in children)]
    kind = {"group": "argoproj.io", "kind": "Application", "namespace": "argocd"}
    root = application("root", resources=[kind | {"name": name} for name in names])
    pod = {"kind": "Pod", "namespace": "shop", "name": "web-1"}
    warnings = [
        {"involvedObject": pod, "message": "Cannot pull.", "lastTimestamp": "1"},
        {"involvedObject": pod | {"name": "webhook"}, "message": "Other.", "lastTimestamp": "2"},
    ]
    lines = lines_of(tree_of(root, [root, *children], warnings))
    assert [(node.state, line[35:]) for node, line in lines] == [
        ("up", ""),
        ("up", ""),
        ("up", "It has no automated sync policy, so it is left as it is."),
        ("coming", "Deployment shop/web is Progressing. Pod web-1: Cannot pull."),
        ("failed", "No way."),
        ("failed", "Its last sync failed: Refused."),
    ]


def test_a_copy_has_what_git_does_not_ignore_and_names_its_commit_only_if_unchanged(tmp_path):
    (top := tmp_path / "top").mkdir()
    (top / ".gitignore").write_text("private")
    (top / "private").write_text("1")
    (top / "link").symlink_to("new.yaml")
    assert commit(top) == pack_checkout(top).commit
    (top / "new.yaml").write_text("2")
    packed = pack_checkout(top)
    _unpack(packed.content, tmp_path / "copy")
    assert packed.commit is None
    assert {each.name for each in (tmp_path / "copy").iterdir()} == {
        ".gitignore",
        "link",
        "new.yaml",
    }
    assert (tmp_path / "copy/link").read_text() == "2"


def test_a_copy_writes_nothing_outside_its_folder(tmp_path):
    for files in ({"../out": b""}, {"link": tmp_path, "link/out": b""}):
        with pytest.raises((ValueError, OSError)):
            _unpack(pack(files), tmp_path / "copy")
    assert not (tmp_path / "out").exists()


def test_a_context_may_sign_in_by_a_plugin_and_what_is_unsupported_is_named(tmp_path):
    def access(user, name="only"):
        (tmp_path / "config").write_text(kubeconfig({"server": "https://127.0.0.1:1"}, user))
        return access_to(tmp_path / "config", name)

    answer = json.dumps({"status": {"token": "given"}})
    _, _, auth = access({"exec": {"apiVersion": "v1", "command": "echo", "args": [answer]}})
    request = next(auth.auth_flow(httpx.Request("GET", "https://127.0.0.1:1")))
    assert request.headers["authorization"] == "Bearer given"
    for user, name, words in [
        ({}, "other", "no context other"),
        ({"as": "admin"}, "only", "does not support as"),
        ({"exec": {"apiVersion": "v1", "command": "false"}}, "only", "plugin false failed"),
        ({"exec": 5}, "only", "not a whole kubeconfig"),
    ]:
        with pytest.raises(ContextError, match=words):
            access(user, name)
