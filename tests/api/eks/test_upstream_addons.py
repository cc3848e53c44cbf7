"""An upstream chart's values, and how its objects take over from the built-in add-on's."""

import asyncio

import pytest

from marram.cloud.eks.addon_catalogue import Chart
from marram.cloud.eks.addon_upstream import SYSTEM_TOLERATIONS
from marram.cloud.eks.addon_values import chart_values
from marram.controllers.addon_apply import apply, rehearse
from marram.kube.objects import KubeError, manifest, path_of

DEPLOYMENT = manifest("apps/v1", "Deployment", "controller", "kube-system")
PATH = path_of(DEPLOYMENT)
WEBHOOK = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/old"


def values_of(name, own):
    chart = Chart(
        id="chart",
        name=name,
        version="v1.0.0",
        namespace="kube-system",
        kubernetes=(),
        schema={},
        defaults={},
        requires_configuration=False,
        archive=b"",
        upstream=True,
    )
    return chart_values(chart, "dev", "eu-west-1", "vpc-1", own)


def test_the_users_values_are_laid_over_those_that_marram_needs():
    own = {"controllerConfig": {"featureGates": {"Own": True}}, "enableWaf": True}
    assert values_of("aws-load-balancer-controller", own) == {
        "clusterName": "dev",
        "region": "eu-west-1",
        "vpcId": "vpc-1",
        "enableShield": False,
        "enableWaf": True,
        "enableWafv2": False,
        "controllerConfig": {"featureGates": {"ALBSingleSubnet": True, "Own": True}},
        "tolerations": SYSTEM_TOLERATIONS,
    }
    driver = values_of("aws-ebs-csi-driver", {"controller": {"tolerations": None}})
    assert driver["controller"] == {"region": "eu-west-1", "k8sTagClusterId": "dev"}
    assert values_of("argocd", {}) == {"global": {"tolerations": SYSTEM_TOLERATIONS}}


class Occupied:
    """A cluster whose Deployment has another selector."""

    def __init__(self):
        self.changes = []

    async def apply_at(self, path, object, force, dry_run):
        if path == PATH and ("removed", PATH) not in self.changes:
            raise KubeError("spec.selector: field is immutable", 422)
        if not dry_run:
            self.changes.append(("applied", path))

    async def remove_at(self, path):
        self.changes.append(("removed", path))


def test_only_the_outgoing_programs_objects_are_made_anew_and_after_its_webhooks_go():
    kube, objects, outgoing = Occupied(), {PATH: DEPLOYMENT}, (PATH, WEBHOOK)
    for step in (rehearse, apply):
        with pytest.raises(KubeError, match="immutable"):
            asyncio.run(step(kube, objects, "NONE"))
    asyncio.run(rehearse(kube, objects, "NONE", outgoing))
    assert kube.changes == []
    asyncio.run(apply(kube, objects, "NONE", outgoing))
    assert kube.changes == [("removed", WEBHOOK), ("removed", PATH), ("applied", PATH)]
