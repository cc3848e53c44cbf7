"""The parts of marram-sync that need no cluster."""

from types import SimpleNamespace

import pytest

from marram.gitops.applications import read_application
from marram.gitops.sync.differences import with_ignored_fields
from marram.gitops.sync.health import health_of, worst
from marram.gitops.sync.operation import seconds_in
from marram.gitops.sync.placing import place
from marram.gitops.sync.tracking import owner_of, tracked
from marram.gitops.sync.unsupported import ignored_in_application
from marram.kube.objects import manifest

ROLLING = {"replicas": 2, "updateStrategy": {"type": "RollingUpdate"}}


def live(kind, spec, **status):
    version, _, name = kind.rpartition("/")
    made = manifest(version, name, "x", spec=spec, status={"observedGeneration": 1} | status)
    made["metadata"]["generation"] = 1
    return made


def holding(type, status="True", **more):
    return [{"type": type, "status": status, "message": "why"} | more]


@pytest.mark.parametrize(
    ("word", "kind", "spec", "status"),
    [
        ("Progressing", "apps/v1/Deployment", {"replicas": 0}, {"observedGeneration": 0}),
        ("Suspended", "apps/v1/Deployment", {"paused": True}, {}),
        (
            "Degraded",
            "apps/v1/Deployment",
            ROLLING,
            {"conditions": holding("Progressing", "False", reason="ProgressDeadlineExceeded")},
        ),
        (
            "Progressing",
            "apps/v1/Deployment",
            ROLLING,
            {"replicas": 3, "updatedReplicas": 2, "availableReplicas": 3},
        ),
        ("Progressing", "apps/v1/StatefulSet", ROLLING, {"readyReplicas": 2, "updatedReplicas": 1}),
        ("Healthy", "apps/v1/StatefulSet", ROLLING, {"readyReplicas": 2, "updatedReplicas": 2}),
        ("Progressing", "apps/v1/DaemonSet", ROLLING, {"desiredNumberScheduled": 1}),
        ("Healthy", "apps/v1/DaemonSet", ROLLING, {"desiredNumberScheduled": 0}),
        ("Degraded", "v1/PersistentVolumeClaim", {}, {"phase": "Lost"}),
        ("Progressing", "v1/Service", {"type": "LoadBalancer"}, {"loadBalancer": {}}),
        ("Progressing", "v1/Pod", {"restartPolicy": "Never"}, {"conditions": holding("Ready")}),
        ("Healthy", "v1/Pod", {"restartPolicy": "Always"}, {"conditions": holding("Ready")}),
        (
            "Degraded",
            "autoscaling/v2/HorizontalPodAutoscaler",
            {},
            {"conditions": holding("ScalingActive", "False", reason="FailedGetResourceMetric")},
        ),
        ("Progressing", "cert-manager.io/v1/Certificate", {}, {}),
    ],
)
def test_health(word, kind, spec, status):
    assert health_of(live(kind, spec, **status)).status == word


def test_an_application_has_no_health_so_its_parent_never_waits_for_it():
    child = live("argoproj.io/v1alpha1/Application", {}, health={"status": "Degraded"})
    assert (health_of(child), worst([None])) == (None, "Healthy")


def test_a_tracking_id_that_was_copied_to_another_object_does_not_count():
    deployment = tracked(manifest("apps/v1", "Deployment", "web", "shop"), "store", "shop")
    role = tracked(manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "a:b"), "store", "shop")
    assert (owner_of(deployment), owner_of(role)) == ("store", "store")
    assert owner_of(deployment | {"kind": "ReplicaSet"}) is None
    assert owner_of(deployment | {"metadata": deployment["metadata"] | {"namespace": "x"}}) is None


@pytest.mark.parametrize(
    ("pointer", "wanted", "found", "result"),
    [
        ("/spec/a", {"a": 1, "b": 1}, {"a": 2, "b": 2}, {"a": 2, "b": 1}),
        ("/spec/a", {"a": 1}, {}, {}),
        ("/spec/a/b~1c", {"a": None}, {"a": {"b/c": 2, "d": 2}}, {"a": {"b/c": 2}}),
        ("/spec/a/0", {"a": [1, 1]}, {"a": [2, 2]}, {"a": [2, 1]}),
        ("/spec/a/1/b", {"a": [{}]}, {"a": [{}, {"b": 2}]}, {"a": [{}]}),
        ("/spec/a/b", {"a": "text"}, {"a": {"b": 2}}, {"a": "text"}),
        ("", {"a": 1}, {"a": 2}, {"a": 1}),
    ],
)
async def test_an_ignored_field_is_wanted_as_it_is(pointer, wanted, found, result):
    rules = [{"kind": "Thing", "jsonPointers": [pointer]}]
    spec = {"source": {"repoURL": "x"}, "destination": {}, "ignoreDifferences": rules}
    app = read_application({"metadata": {"name": "app"}, "spec": spec})
    desired, present = (manifest("v1", "Thing", "x", spec=each) for each in (wanted, found))
    assert (await with_ignored_fields(app, desired, present))["spec"] == result


async def test_a_rule_names_kinds_with_the_wildcards_that_the_check_takes():
    rules = [{"kind": "{Thing,Other}", "jsonPointers": ["/spec"]}]
    spec = {"source": {"repoURL": "x"}, "destination": {}, "ignoreDifferences": rules}
    app = read_application({"metadata": {"name": "app"}, "spec": spec})
    for kind, result in (("Thing", "found"), ("Third", "wanted")):
        desired, present = (manifest("v1", kind, "x", spec=each) for each in ("wanted", "found"))
        assert (await with_ignored_fields(app, desired, present))["spec"] == result


@pytest.mark.parametrize("phase", ["PreDelete", "PostDelete"])
async def test_a_deletion_hook_is_not_dropped_in_silence(phase):
    spec = {"source": {"repoURL": "x"}, "destination": {"namespace": "shop"}}
    application = {"metadata": {"name": "app"}, "spec": spec}
    hook = manifest("batch/v1", "Job", "bye")
    hook["metadata"]["annotations"] = {"argocd.argoproj.io/hook": phase}
    cluster = SimpleNamespace(serves=lambda _: True, kind_of=lambda _: None)
    objects = await place(cluster, read_application(application), [hook])
    assert list(ignored_in_application(application, objects)) == [
        "marram-sync does not support the deletion hook Job shop/bye."
    ]


def test_durations():
    texts = ("90", "5s", "1m30s", "1.5h", "250ms", "soon", "5 s", "", None, "9" * 500)
    assert list(map(seconds_in, texts)) == [90, 5, 90, 5400, 0.25, *[None] * 5]
