"""The tags, labels, finalizers and names, which are upstream's."""

import hashlib
import re
from collections.abc import Mapping
from typing import NamedTuple

from marram.kube.objects import Object

API_GROUP = "elbv2.k8s.aws"
CLUSTER_TAG = f"{API_GROUP}/cluster"
BINDING_FINALIZER = f"{API_GROUP}/resources"
GATE_PREFIX = f"target-health.{API_GROUP}/"
SERVICE_CLASS = "service.k8s.aws/nlb"
INGRESS = "ingress.k8s.aws"
SERVICE = "service.k8s.aws"
GROUP_FINALIZER_PREFIX = f"group.{INGRESS}/"
MOST_LABEL_CHARACTERS = 63


class Stack(NamedTuple):
    """What shares one load balancer: a Service, an Ingress, or a group of Ingresses."""

    domain: str
    name: str
    """`namespace/name`, or a group's name."""

    @classmethod
    def from_key(cls, key: str) -> "Stack":
        return cls(*key.split(" ", 1))

    @property
    def key(self) -> str:
        return f"{self.domain} {self.name}"

    @property
    def is_group(self) -> bool:
        return "/" not in self.name

    @property
    def finalizer(self) -> str:
        return GROUP_FINALIZER_PREFIX + self.name if self.is_group else f"{self.domain}/resources"

    @property
    def mark(self) -> dict[str, str]:
        """A tag in AWS, and an annotation in Kubernetes, where a label may be too short for it."""
        return {f"{self.domain}/stack": self.name}

    @property
    def resource_tag(self) -> str:
        return f"{self.domain}/resource"

    @property
    def labels(self) -> dict[str, str]:
        if self.is_group:
            return self.mark
        namespace, name = self.name.split("/", 1)
        labels = {f"{self.domain}/stack-namespace": namespace, f"{self.domain}/stack-name": name}
        return labels if len(name) <= MOST_LABEL_CHARACTERS else {}


def marked_stack(marks: Mapping[str, str]) -> Stack | None:
    """The stack that some tags, labels or annotations name."""
    for domain in (INGRESS, SERVICE):
        if name := marks.get(f"{domain}/stack"):
            return Stack(domain, name)
        if name := marks.get(f"{domain}/stack-name"):
            return Stack(domain, f"{marks.get(f'{domain}/stack-namespace')}/{name}")
    return None


def stack_of_binding(binding: Object) -> Stack | None:
    metadata = binding["metadata"]
    return marked_stack(metadata.get("labels", {}) | metadata.get("annotations", {}))


def derived_name(subject: str, *identity: str) -> str:
    """At most 32 characters. `subject` is `namespace/name`, or a group's name."""
    parts = [re.sub("[^A-Za-z0-9]", "", part) for part in subject.split("/", 1)]
    width = 17 if len(parts) == 1 else 8
    digest = hashlib.sha256("\n".join(identity).encode()).hexdigest()
    return "-".join(["k8s", *(part[:width] for part in parts), digest[:10]])
