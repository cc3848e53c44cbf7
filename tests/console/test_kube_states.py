import pytest

from marram.web.console.kube_states import node_row, pod_row, workload_row

READY = {"type": "Ready", "status": "True"}


def pod(phase="Running", conditions=(), state=None, last=(), **metadata):
    own = {"name": "c", "ready": False, "restartCount": 2, "state": state, "lastState": dict(last)}
    status = {"phase": phase, "conditions": conditions, "containerStatuses": [own] if state else []}
    return {"metadata": {"name": "p", "namespace": "shop", **metadata}, "status": status}


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


@pytest.mark.parametrize(
    ("given", "state", "reason"),
    [
        (pod(conditions=[READY]), "Running", None),
        (pod("Succeeded"), "Succeeded", None),
        (pod("Pending"), "Pending", ("busy", "It is not ready yet.")),
        (pod(deletionTimestamp="now"), "Terminating", ("busy", "It is being deleted.")),
        (pod(state=waiting("ErrImagePull", "No such.")), "ErrImagePull", ("bad", "No such.")),
        (
            pod("Pending", state=waiting("ContainerCreating")),
            "ContainerCreating",
            ("busy", "The container c is not running yet."),
        ),
        (
            pod(state=waiting("CrashLoopBackOff"), last={"terminated": {"exitCode": 1}}),
            "CrashLoopBackOff",
            ("bad", "The container c keeps ending, last with exit code 1 (Error)."),
        ),
        (
            pod("Failed", state={"terminated": {"exitCode": 137, "reason": "OOMKilled"}}),
            "OOMKilled",
            ("bad", "The container c ended with exit code 137 (OOMKilled)."),
        ),
        (
            pod("Pending", [{"type": "PodScheduled", "status": "False", "message": "0/2 fit."}]),
            "Unschedulable",
            ("bad", "0/2 fit."),
        ),
    ],
)
def test_a_pod(given, state, reason):
    row = pod_row(given)
    assert (row["state"], row["reason"]) == (state, reason)


def test_a_workload_has_the_reason_of_its_own_pod():
    def owned(by, message):
        owner = {"ownerReferences": [{"name": f"{by}-5d"}], "labels": {"pod-template-hash": "5d"}}
        return pod_row(pod(state=waiting("CrashLoopBackOff", message), **owner))

    web = {"metadata": {"name": "web", "namespace": "shop"}, "spec": {"replicas": 2}}
    others, own = owned("web-cache", "Not this."), owned("web", "This.")
    assert workload_row(web, [others, own])["reason"] == ("bad", "This.")
    assert workload_row(web, [others])["state"] == "Progressing"
    assert workload_row(web | {"status": {"readyReplicas": 2}}, [own])["reason"] is None


def test_a_node():
    def row(*conditions, **spec):
        found = node_row({"spec": spec, "status": {"conditions": conditions}})
        return found["state"], found["reason"] and found["reason"].text

    assert row(READY, {"type": "DiskPressure", "status": "False"}) == ("Ready", None)
    assert row(READY, {"type": "DiskPressure", "status": "True"}) == ("Ready", "DiskPressure")
    assert "cordoned" in row(READY, unschedulable=True)[1]
    assert row(READY | {"status": "Unknown", "message": "Silent."}) == ("NotReady", "Silent.")
