"""aws-load-balancer-controller."""

from marram.controllers.manifests.parts import Target
from marram.kube.objects import Object


def manifests(target: Target) -> list[Object]:
    return []
