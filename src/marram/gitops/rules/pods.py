"""The pods that an object makes, and what they need before they can start."""

from collections.abc import Iterator
from typing import Any

from marram.gitops.data import at, list_at, mapping_at, text_at
from marram.gitops.tree import Key, Resource
from marram.kube.objects import Object

_FROM_ENVIRONMENT = {
    "secretKeyRef": "Secret",
    "secretRef": "Secret",
    "configMapKeyRef": "ConfigMap",
    "configMapRef": "ConfigMap",
}


def template_of(resource: Resource) -> Object:
    """Empty for an object that makes no pod."""
    if resource.kind == ("", "Pod"):
        return resource.object
    spec = at(resource.object, "spec", "jobTemplate", "spec") or at(resource.object, "spec")
    return mapping_at(spec, "template") if at(spec, "template", "spec", "containers") else {}


def containers_of(resource: Resource) -> list[Any]:
    spec = at(template_of(resource), "spec")
    return list_at(spec, "initContainers") + list_at(spec, "containers")


def account_of(resource: Resource) -> Key:
    spec = at(template_of(resource), "spec")
    name = text_at(spec, "serviceAccountName") or text_at(spec, "serviceAccount") or "default"
    return resource.beside("ServiceAccount", name)


def required_by(resource: Resource) -> list[Key]:
    """Its service account, and the Secrets and ConfigMaps that are not optional."""
    if not template_of(resource):
        return []
    keys = (
        resource.beside(kind, name)
        for kind, reference in _references(resource)
        if (name := text_at(reference, "name") or text_at(reference, "secretName"))
        if at(reference, "optional") is not True
    )
    return list(dict.fromkeys([account_of(resource), *keys]))


def claims_of(resource: Resource) -> list[Key]:
    volumes = list_at(template_of(resource), "spec", "volumes")
    names = (text_at(each, "persistentVolumeClaim", "claimName") for each in volumes)
    return [resource.beside("PersistentVolumeClaim", name) for name in names if name]


def _references(resource: Resource) -> Iterator[tuple[str, Any]]:
    for container in containers_of(resource):
        variables = (at(each, "valueFrom") for each in list_at(container, "env"))
        for source in (*variables, *list_at(container, "envFrom")):
            yield from ((kind, at(source, member)) for member, kind in _FROM_ENVIRONMENT.items())
    for volume in list_at(template_of(resource), "spec", "volumes"):
        yield "Secret", at(volume, "csi", "nodePublishSecretRef")
        for source in (volume, *list_at(volume, "projected", "sources")):
            yield "Secret", at(source, "secret")
            yield "ConfigMap", at(source, "configMap")
