"""The pieces of a CustomResourceDefinition."""

from marram.kube.objects import Object, manifest


def fields(*required: str, **properties: Object) -> Object:
    needs = {"required": list(required)} if required else {}
    return {"type": "object", "properties": properties, **needs}


def checked(schema: Object, rules: dict[str, str]) -> Object:
    """`rules` has a message for each CEL expression."""
    checks = [{"rule": rule, "message": message} for rule, message in rules.items()]
    return schema | {"x-kubernetes-validations": checks}


def definition(
    api_version: str, names: Object, scope: str, schema: Object, **more: object
) -> Object:
    """With one version, of which `more` are further fields."""
    group, name = api_version.split("/")
    version = {"name": name, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    spec = {"group": group, "scope": scope, "names": names, "versions": [version | more]}
    api = "apiextensions.k8s.io/v1"
    return manifest(api, "CustomResourceDefinition", f"{names['plural']}.{group}", spec=spec)
