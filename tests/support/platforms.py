"""Small trees of Argo CD applications, written by the tests that check them."""

import yaml

from marram.kube.objects import manifest

URL = "https://git.example.test/team/platform.git"
SERVER = "https://kubernetes.default.svc"
CHART = "{apiVersion: v2, name: chart, version: 1.0.0}"


def write(folder, files):
    """A list stands for its YAML documents."""
    for name, content in files.items():
        if isinstance(content, list):
            content = yaml.dump_all(content, Dumper=yaml.CSafeDumper)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def noted(object, **annotations):
    """`wave` and the like are Argo CD's annotations, and `helm_hook` and the like are Helm's."""
    for key, value in annotations.items():
        name = {"wave": "sync-wave"}.get(key, key).replace("_", "-")
        name = f"helm.sh/{name[5:]}" if name.startswith("helm-") else f"argocd.argoproj.io/{name}"
        object["metadata"].setdefault("annotations", {})[name] = str(value)
    return object


def application(name, namespace="shop", source=(), **spec):
    spec = {
        "project": "default",
        "source": {"repoURL": URL, "path": name} | dict(source),
        "destination": {"server": SERVER, "namespace": namespace},
    } | spec
    return manifest("argoproj.io/v1alpha1", "Application", name, "argocd", spec=spec)


def core(kind, name, namespace=None, **body):
    return manifest("v1", kind, name, namespace, **body)


def workload(kind="Deployment", name="web", container=(), **pod):
    containers = [{"name": "main", "image": "busybox"} | dict(container)]
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": containers, **pod}}
    version = "batch/v1" if kind == "Job" else "apps/v1"
    return manifest(version, kind, name, spec={"template": template})


def using_secret(name, kind="Deployment", **reference):
    return workload(kind, container={"envFrom": [{"secretRef": {"name": name, **reference}}]})


def crd(spec_schema=None, **more):
    properties = {"spec": spec_schema or {"x-kubernetes-preserve-unknown-fields": True}}
    schema = {"openAPIV3Schema": {"type": "object", "properties": properties, **more}}
    spec = {
        "group": "example.test",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": "v1", "served": True, "schema": schema}],
    }
    kind = ("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    return manifest(*kind, "widgets.example.test", spec=spec)


def widget(version="v1", **spec):
    return manifest(f"example.test/{version}", "Widget", "first", spec=spec)


def summary(findings):
    return [(each.rule, each.severity) for each in findings]
