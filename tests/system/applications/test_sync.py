"""The sync controller runs in this process, against a real API server with no nodes."""

import asyncio
import json
import re
import secrets

import pytest

from marram.gitops.install.installing import define_kinds
from marram.gitops.sync.cluster import Cluster
from marram.gitops.sync.definitions import API_VERSION, APPLICATIONS
from marram.kube.contexts import access_to
from marram.kube.objects import manifest
from tests.support.bare_kubernetes import bare_kubernetes
from tests.support.installation import Installation
from tests.support.syncing import (
    ARGO,
    HERE,
    App,
    RunningController,
    argo_cd,
    commit,
    config,
    deployment,
    git,
    job,
    noted,
    private_server,
    soon,
)


async def _define_kinds(api):
    cluster = Cluster(*access_to(api.kubeconfig, "only"))
    await cluster.discover()
    await define_kinds(cluster)
    await cluster.close()


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with bare_kubernetes(tmp_path_factory.mktemp("kubernetes")) as made:
        asyncio.run(_define_kinds(made))
        made.start_collector()
        yield made


@pytest.fixture(scope="module")
def controller(api, tmp_path_factory):
    running = RunningController(api, tmp_path_factory.mktemp("controller"))
    running.start()
    yield running
    running.stop()


@pytest.fixture
def new_app(api, controller, tmp_path):
    yield lambda: App(api, tmp_path, f"app-{secrets.token_hex(4)}")
    api.forget(APPLICATIONS)


@pytest.fixture
def app(new_app):
    return new_app()


def uid(live):
    return live["metadata"]["uid"]


def test_phases_and_waves_wait_their_turn_across_restarts(app, controller):
    before = job("before", "PreSync", hook_delete_policy="HookSucceeded")
    after, web, late = job("after", "PostSync"), deployment("web"), config("late", sync_wave=1)
    after["spec"]["ttlSecondsAfterFinished"] = 0
    app.commit(late, after, web, before, config("never", hook="Skip")).create()
    app.says(f"the PreSync hook Job {app.name}/before")
    first = uid(app.live(before))
    controller.stop()
    # As if it had died between making the hook and writing that down.
    app.api.patch(app.object, {"status": {"operationState": {"syncResult": {"resources": []}}}})
    controller.start()
    soon(lambda: app.status("operationState", "syncResult", "resources"))
    assert (uid(app.live(before)), app.live(web)) == (first, None)

    app.finish(before)
    app.says(f"Deployment {app.name}/web")
    controller.stop()
    assert app.live(late) is None
    app.roll_out(web)
    controller.start()
    app.says("the PostSync hook")
    assert uid(app.live(before)) == first
    assert "ttlSecondsAfterFinished" not in app.live(after)["spec"]
    app.finish(after)
    app.synced()

    assert (app.live(before), app.live(config("never"))) == (None, None)
    assert app.live(after)["spec"]["ttlSecondsAfterFinished"] == 0
    tracking = app.live(late)["metadata"]["annotations"][f"{ARGO}tracking-id"]
    assert tracking == f"{app.name}:/ConfigMap:{app.name}/late"
    status = app.status()
    assert (status["health"]["status"], status["sourceType"]) == ("Healthy", "Directory")
    assert [each["revision"] for each in status["history"]] == [app.revision]
    assert status["operationState"]["phase"] == "Succeeded"


def test_a_running_hook_is_never_deleted_and_one_that_vanishes_is_an_error(app):
    hook = job("hook", "PreSync")
    app.commit(hook, config("a")).create()
    first = uid(soon(lambda: app.live(hook)))
    app.commit(hook, config("a", "2"))
    app.says("of an earlier sync to finish")
    app.api.patch(app.object, {"status": {"operationState": {"phase": "Terminating"}}})
    assert app.ended()["phase"] == "Failed"
    app.sync()
    app.says("of an earlier sync to finish")
    assert uid(app.live(hook)) == first

    app.finish(hook)
    app.says("the PreSync hook")
    assert uid(app.live(hook)) != first
    app.api.delete(app.placed(hook))
    state = app.ended()
    assert (state["phase"], app.live(config("a"))) == ("Error", None)
    assert "vanished" in state["message"]
    assert "vanished" in app.condition("SyncError")

    app.sync()
    app.says("the PreSync hook")
    app.api.delete(app.object)
    assert "hook Job" in app.condition("DeletionWarning")
    app.finish(hook)
    soon(lambda: not app.api.get(app.object))
    assert app.live(hook) is None


def test_a_failed_sync_runs_its_hook_and_is_retried_as_often_as_it_says(app):
    hook, alarm = job("hook", "Sync", hook_delete_policy="HookFailed"), config("x", hook="SyncFail")
    alarm["metadata"] |= {"generateName": "alarm-", "name": None}
    late = config("late", sync_wave=1)
    app.commit(hook, alarm, late).create(retry={"limit": 1, "backoff": {"duration": "10ms"}})
    first = uid(soon(lambda: app.live(hook)))
    app.finish(hook, well=False)
    soon(lambda: (live := app.live(hook)) and uid(live) != first)
    app.finish(hook, well=False)
    state = app.ended()
    assert (state["phase"], state["retryCount"]) == ("Failed", 1)
    assert f"Job {app.name}/hook: It ended" in state["message"]
    made = app.api.http.get(f"/api/v1/namespaces/{app.name}/configmaps").json()["items"]
    assert [each["metadata"]["name"][:6] for each in made] == ["alarm-"] * 2
    assert app.live(hook) is None
    app.commit(late).synced()


def test_a_kind_is_defined_before_its_users_and_waited_for_by_other_applications(app, new_app):
    group, schema = f"{app.name}.test", {"openAPIV3Schema": {"type": "object"}}
    spec = {"group": group, "scope": "Cluster", "names": {"kind": "Thing", "plural": "things"}}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    kind = "CustomResourceDefinition"
    definition = manifest("apiextensions.k8s.io/v1", kind, f"things.{group}", spec=spec)
    mine, theirs = (manifest(f"{group}/v1", "Thing", name) for name in ("mine", "theirs"))
    retry = {"limit": -1, "backoff": {"duration": "1s", "factor": 1}}
    other = new_app().commit(theirs, config("a")).create(retry=retry)
    other.says("does not serve Thing")
    assert other.live(config("a")) is None
    app.commit(mine, noted(definition, sync_wave=5)).create().synced()
    other.synced()
    assert app.api.get(mine)
    app.commit(mine).synced()
    assert app.api.get(definition)


def test_drift_is_healed_without_hooks_and_ignored_fields_are_left(app):
    web, hook = deployment("web"), config("hook", hook="PreSync")
    secret = manifest("v1", "Secret", "keys", stringData={"a": "1", "b": "2"})
    image = '.spec.template.spec.containers[] | select(.name == "main") | .image'
    ignored = [
        {"group": "apps", "kind": "*", "jsonPointers": ["/spec/replicas"]},
        {"group": "apps", "kind": "Deployment", "jqPathExpressions": [image]},
        {"kind": "ConfigMap", "name": "theirs", "managedFieldsManagers": ["by-hand"]},
    ]
    rest = hook, config("ours"), config("theirs")
    app.commit(web, secret, *rest).create(
        "RespectIgnoreDifferences=true", ignoreDifferences=ignored
    )
    app.synced()
    ran, edited = uid(app.live(hook)), app.live(web)["spec"] | {"replicas": 7}
    edited["template"]["spec"]["containers"][0]["image"] = "other"
    app.api.patch(app.placed(web), {"spec": edited})
    for name in ("theirs", "ours"):
        app.api.patch(app.placed(config(name)), {"data": {"value": "edited", "added": "1"}})
    soon(lambda: app.live(config("ours"))["data"] == {"value": "1", "added": "1"})
    app.api.delete(app.placed(secret))
    soon(lambda: app.live(secret))
    app.synced()
    assert (uid(app.live(hook)), len(app.status("history"))) == (ran, 1)

    web["spec"]["minReadySeconds"], secret["stringData"] = 3, {"a": "1"}
    app.commit(web, secret, *rest).synced()
    assert app.live(web)["spec"] == edited | {"minReadySeconds": 3}
    assert app.live(config("theirs"))["data"]["value"] == "edited"
    assert app.live(secret)["data"].keys() == {"a"}


def test_nothing_is_synced_healed_or_pruned_unless_that_is_asked_for(app):
    a, b = config("a"), config("b")
    app.commit(a, b).create(automated=False)
    soon(lambda: app.status("health", "status") == "Missing")
    app.sync(dryRun=True)
    assert "dryRun" in app.ended()["message"]
    assert app.live(a) is None
    app.create(automated={}).sync()
    app.synced()
    app.commit(config("a", "2"))
    app.ended()
    app.api.patch(app.placed(a), {"data": {"value": "edited"}})
    app.refresh()
    assert app.ended()["phase"] == "Succeeded"
    assert (app.live(a)["data"], bool(app.live(b))) == ({"value": "edited"}, True)
    assert [each.get("requiresPruning") for each in app.status("resources")] == [None, True]
    app.sync(prune=True)
    app.synced()
    assert app.live(b) is None


def test_pruning_and_deleting_go_last_wave_first_and_spare_what_is_kept(app, new_app):
    def held(name, wave):
        made = config(name, sync_wave=wave)
        return made | {"metadata": made["metadata"] | {"finalizers": ["example.test/held"]}}

    def release(object):
        app.api.patch(app.placed(object), {"metadata": {"finalizers": None}})

    kept = config(
        "kept", sync_options="Prune=false,Delete=false", compare_options="IgnoreExtraneous"
    )
    rest = config("c"), held("d", 1)
    app.commit(config("a"), held("b", 1), kept, *rest).create("PrunePropagationPolicy=background")
    app.synced()
    app.commit()
    assert "allowEmpty" in app.condition("SyncError")
    app.commit(*rest).says(f"ConfigMap {app.name}/b. It is being deleted")
    assert app.live(config("a"))
    release(config("b"))
    app.synced()
    assert app.live(config("a")) is None

    app.api.delete(app.object)
    assert f"ConfigMap {app.name}/d" in app.condition("DeletionWarning")
    assert app.live(config("c"))
    release(config("d"))
    soon(lambda: not app.api.get(app.object))
    assert (app.live(config("c")), bool(app.live(kept))) == (None, True)

    other = new_app().commit(config("a")).create()
    other.synced()
    other.api.patch(other.object, {"metadata": {"finalizers": None}})
    other.api.delete(other.object)
    assert other.live(config("a"))


def test_a_refused_object_is_named_and_force_makes_it_anew(app):
    app.commit(deployment("web")).create().synced()
    app.commit(deployment("web", "renamed"))
    assert "immutable" in app.condition("SyncError")
    app.commit(deployment("web", "renamed", sync_options="Force=true")).synced()
    app.api.patch(app.placed(deployment("web")), {"spec": {"minReadySeconds": 9}})
    replaced = deployment("web", "renamed", sync_options="Replace=true")
    app.commit(replaced).synced()
    assert "minReadySeconds" not in app.live(replaced)["spec"]


def test_a_project_limits_repositories_namespaces_and_kinds(app):
    def project(**spec):
        app.api.apply(manifest(API_VERSION, "AppProject", app.name, "argocd", spec=spec))

    def is_invalid(words):
        soon(lambda: words in app.condition("InvalidSpecError"))

    role = manifest("rbac.authorization.k8s.io/v1", "ClusterRole", app.name)
    stray = manifest("v1", "ConfigMap", "stray", "kube-system")
    app.commit(config("a"), role, stray).create(project=app.name)
    is_invalid("does not exist")
    allowed = {"sourceRepos": [app.url], "destinations": [{"server": HERE, "namespace": "app-*"}]}
    project(**allowed | {"sourceRepos": ["https://*"]})
    is_invalid("sourceRepos")
    project(**allowed | {"destinations": []})
    is_invalid("destinations")
    project(**allowed, syncWindows=[{"kind": "deny"}])
    is_invalid("does not support syncWindows")
    project(**allowed)
    failure = app.condition("SyncError")
    assert "the kind ClusterRole" in failure
    assert "the namespace 'kube-system'" in failure
    assert not any(map(app.api.get, (role, stray, app.placed(config("a")))))
    project(**allowed, clusterResourceWhitelist=[{"group": "", "kind": "Namespace"}])
    app.commit(config("a")).synced()


def test_what_cannot_be_honoured_is_a_condition(app, new_app):
    settings = manifest("v1", "ConfigMap", "argocd-cm", "argocd", data={"resource.exclusions": "x"})
    app.api.apply(settings)
    app.commit(config("a"), config("bye", hook="PostDelete")).create("Validate=false").synced()
    for words in ("Validate=false", "the deletion hook", "resource.exclusions"):
        soon(lambda: words in app.condition("UnsupportedSettingWarning"))  # noqa: B023
    app.api.delete(settings)
    twin = new_app().commit(config("a"))
    twin.create("FailOnSharedResource=true", destination={"server": HERE, "namespace": app.name})
    assert app.name in twin.condition("SharedResourceWarning")
    assert twin.ended()["phase"] == "Failed"

    app.create(source={"repoURL": app.url, "path": ".", "plugin": {"name": "x"}})
    assert "plugin" in app.condition("ComparisonError")
    app.create(destination={"server": "https://other.example.test"})
    assert "other.example.test" in app.condition("InvalidSpecError")
    app.object["metadata"]["namespace"] = "default"
    assert "only the namespace argocd" in app.create().condition("InvalidSpecError")


def test_a_namespace_follows_its_managed_metadata(app):
    def labels():
        return app.api.get(manifest("v1", "Namespace", app.name))["metadata"]["labels"]

    app.commit(config("a")).create().synced()
    policy = {"managedNamespaceMetadata": {"labels": {"team": "blue"}}}
    app.api.patch(app.object, {"spec": {"syncPolicy": policy}})
    soon(lambda: labels().get("team") == "blue")
    app.api.patch(app.object, {"spec": {"syncPolicy": {"managedNamespaceMetadata": None}}})
    soon(lambda: "team" not in labels())


def test_an_application_set_makes_mends_and_removes_its_applications(app):
    def generate(*names):
        spec = {"generators": [{"list": {"elements": [{"name": each} for each in names]}}]}
        spec["template"] = {"metadata": {"name": "{{name}}"}, "spec": template}
        made = manifest(API_VERSION, "ApplicationSet", app.name, "argocd", spec=spec)
        app.api.apply(made)
        return made

    def page(name):
        return app.api.get(manifest("v1", "ConfigMap", "page", name))

    template = app.commit(config("page")).create().object["spec"]
    template = template | {"destination": {"server": HERE, "namespace": "{{name}}"}}
    one, two = f"{app.name}-1", f"{app.name}-2"
    generate(one, two)
    soon(lambda: page(one) and page(two))
    child = manifest(API_VERSION, "Application", one, "argocd")
    app.api.patch(child, {"spec": {"project": "edited"}})
    soon(lambda: app.api.get(child)["spec"]["project"] == "default")
    made = generate(one, app.name)
    soon(lambda: not page(two) and "is not this set's" in str(app.api.get(made).get("status")))
    app.api.delete(made)
    soon(lambda: not page(one))
    assert page(app.name)


def test_it_stands_down_once_a_tree_has_installed_argo_cd(app, new_app, controller):
    theirs = argo_cd()
    app.commit(theirs).create(automated={}).synced()
    app.roll_out(theirs)
    soon(lambda: "marram.internal/took-over" in app.live(theirs)["metadata"]["annotations"])
    counts = {"readyReplicas": 0, "availableReplicas": 0}
    app.api.patch(app.placed(theirs), {"status": counts}, "/status")
    other = new_app().commit(config("a")).create()
    controller.stop()
    controller.start()
    app.api.patch(app.placed(theirs), {"metadata": {"labels": {"seen": "1"}}})
    assert other.status() is None
    app.api.delete(app.placed(theirs))
    other.synced()


def test_a_private_repository_takes_a_secret_and_is_polled(app):
    def publish(value):
        (app.folder / "all.yaml").write_text(json.dumps(config("a", value)))
        app.revision = commit(app.folder)
        git(app.folder, "update-server-info")

    publish("1")
    with private_server(app.folder / ".git", "me", "open sesame") as url:
        app.create(source={"repoURL": url, "path": "."})
        assert "cannot be fetched" in app.condition("ComparisonError")
        login = {"url": url, "username": "me", "password": "open sesame"}
        labels = {f"{ARGO}secret-type": "repository"}
        app.api.apply(manifest("v1", "Secret", app.name, "argocd", labels=labels, stringData=login))
        app.synced()
        often = {"timeout.reconciliation": "1s"}
        app.api.apply(settings := manifest("v1", "ConfigMap", "argocd-cm", "argocd", data=often))
        for value in "23":
            publish(value)
            app.synced()
        app.api.delete(settings)
    assert app.live(config("a"))["data"] == {"value": "3"}
    assert "sesame" not in str(app.status())


@pytest.fixture
def install(api, controller, tmp_path):
    """Installs a root that manages itself and loses its values, on a cluster that is not ours."""
    tree = tmp_path / "tree"
    sync = {"automated": {"selfHeal": True}, "syncOptions": ["CreateNamespace=true"]}

    def application(name, path, **helm):
        source = {"repoURL": "https://git.example.test/tree", "path": path, "helm": helm}
        spec = {"project": "default", "source": source, "syncPolicy": sync}
        spec["destination"] = {"server": HERE, "namespace": "outside"}
        return json.dumps(manifest(API_VERSION, "Application", name, "argocd", spec=spec))

    child = application("child", "child", valuesObject={"word": "{{ .Values.word }}"})
    charts = ("root", "child")
    files = {
        "root/templates/all.yaml": f"{application('top', 'root')}\n---\n{child}",
        "child/templates/all.yaml": json.dumps(config("page", "{{ .Values.word }}")),
        **{f"{n}/Chart.yaml": f"{{apiVersion: v2, name: {n}, version: 1.0.0}}" for n in charts},
    }
    for name, text in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
    marram = Installation(tmp_path).marram
    where = ("--kubeconfig", str(api.kubeconfig), "--context", "only")
    controller.stop()
    yield lambda *more: marram("platform", "install", str(tree), *where, *more, check=False)
    api.forget(APPLICATIONS)
    controller.start()


def test_on_another_cluster_install_itself_syncs_and_no_value_is_lost(api, install, tmp_path):
    top = manifest(API_VERSION, "Application", "top", "argocd")
    page = manifest("v1", "ConfigMap", "page", "outside")
    (broken := tmp_path / "tree/child/templates/broken.yaml").write_text("{{ fail 'no' }")
    assert (install().returncode, api.get(top)) == (1, None)

    broken.unlink()
    result = install("--set=word=kept")
    assert result.returncode == 0, result.stderr
    assert api.get(page)["data"] == {"value": "kept"}
    assert api.get(top)["spec"]["source"]["helm"]["parameters"] == [
        {"name": "word", "value": "kept"}
    ]
    assert api.get(top)["status"]["operationState"]["phase"] == "Succeeded"
    assert re.search(r"^top +Synced +Healthy\n  child +Synced +Healthy$", result.stdout, re.M)
    assert "checkout" not in api.http.get("/api/v1/namespaces/argocd/secrets").text


def test_where_argo_cd_runs_install_only_hands_it_the_root(api, install):
    theirs = argo_cd()
    theirs["metadata"] |= {"namespace": "argocd", "annotations": {"marram.internal/took-over": "1"}}
    api.apply(theirs)
    result = install("--set=word=theirs", "--timeout=0")
    api.delete(theirs)
    assert result.returncode == 1
    assert "Argo CD runs here" in result.stderr
    assert re.search("top .* Waiting for the controller", result.stdout)
    (root,) = api.http.get(APPLICATIONS).json()["items"]
    assert root["spec"]["source"]["helm"]["parameters"] == [{"name": "word", "value": "theirs"}]
    assert "status" not in root
