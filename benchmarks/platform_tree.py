"""A platform of about a real one's size: 40 charts and 800 objects, and 8 MB of CRDs."""

import yaml

CHARTS = 40
COMPONENTS = 4
FIELDS = 7

ROOT = """
{{- range $name := prepend .Values.charts "root" }}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: {{ $name }}, namespace: argocd}
spec:
  project: default
  destination: {server: https://kubernetes.default.svc, namespace: {{ $name }}}
  syncPolicy: {automated: {}, syncOptions: [ServerSideApply=true]}
  source:
    repoURL: https://git.example.com/platform.git
    path: {{ $name }}
    helm:
      parameters: [{name: domain, value: {{ quote $.Values.domain }}}]
{{- end }}
"""
COMPONENT = """
{{- range $name, $settings := .Values.components }}
{{- $metadata := dict "name" $name "labels" (dict "app" $name "release" $.Release.Name) }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $metadata }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ toJson $metadata }}
data: {url: "https://{{ $name }}.{{ $.Values.domain }}"}
---
apiVersion: v1
kind: Service
metadata: {{ toJson $metadata }}
spec:
  selector: {app: {{ $name }}}
  ports: [{port: 80, targetPort: http}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{ toJson $metadata }}
spec:
  defaultBackend: {service: {name: {{ $name }}, port: {number: 80}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ toJson $metadata }}
spec:
  replicas: {{ $settings.replicas }}
  selector: {matchLabels: {app: {{ $name }}}}
  template:
    metadata: {labels: {app: {{ $name }}}}
    spec:
      serviceAccountName: {{ $name }}
      containers:
        - name: main
          image: marram.internal/busybox:1
          ports: [{name: http, containerPort: 8080}]
          envFrom: [{configMapRef: {name: {{ $name }}}}]
{{- end }}
"""


def generate_tree(folder):
    names = [f"part{number}" for number in range(CHARTS)]
    _chart(folder / "root", {"charts": names, "domain": ""}, {"applications": ROOT})
    (folder / "platform.toml").write_text('set = ["domain=example.com"]\n')
    schema = _dumped({"type": "object", "properties": {"spec": _schema(4)}})
    for number, name in enumerate(names):
        templates = {"components": COMPONENT}
        if number % 3 == 0:
            templates["operator"] = _operator(f"{name}.example.com", schema)
        components = {f"{name}-{each}": {"replicas": 1} for each in range(COMPONENTS)}
        _chart(folder / name, {"components": components}, templates)


def _chart(folder, values, templates):
    (folder / "templates").mkdir(parents=True)
    about = {"apiVersion": "v2", "name": folder.name, "version": "1.0.0"}
    (folder / "Chart.yaml").write_text(_dumped(about))
    (folder / "values.yaml").write_text(_dumped(values))
    for name, text in templates.items():
        (folder / f"templates/{name}.yaml").write_text(text)


def _schema(depth):
    if not depth:
        description = "What this field is for, in about as many words as the authors of a real CRD "
        return {"type": "string", "description": description + "would spend on it."}
    return {
        "type": "object",
        "properties": {f"field{n}": _schema(depth - 1) for n in range(FIELDS)},
    }


def _operator(group, schema):
    indented = schema.replace("\n", "\n          ")
    return f"""
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{name: widgets.{group}}}
spec:
  group: {group}
  scope: Namespaced
  names: {{kind: Widget, plural: widgets}}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          {indented}
---
apiVersion: {group}/v1
kind: Widget
metadata: {{name: first}}
spec: {{field0: {{field1: {{field2: {{field3: set}}}}}}}}
"""


def _dumped(value):
    return yaml.dump(value, Dumper=yaml.CSafeDumper, width=200)
