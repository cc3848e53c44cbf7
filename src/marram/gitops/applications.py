"""Argo CD's Application, as far as rendering and syncing read it."""

from typing import Any

import msgspec

from marram.gitops.data import at, mapping_at, text_at, typed
from marram.gitops.errors import RenderError
from marram.gitops.globs import matches
from marram.gitops.kinds import group_of
from marram.gitops.sync.definitions import GROUP as GROUP
from marram.kube.objects import Object

IN_CLUSTER_SERVER = "https://kubernetes.default.svc"
IN_CLUSTER_NAME = "in-cluster"


class Part(msgspec.Struct, frozen=True, rename="camel"):
    """A part of one of Argo CD's resources."""


class Parameter(Part, frozen=True):
    name: str
    value: str = ""
    force_string: bool = False


class FileParameter(Part, frozen=True):
    name: str
    path: str


class HelmOptions(Part, frozen=True):
    release_name: str = ""
    namespace: str = ""
    value_files: tuple[str, ...] = ()
    ignore_missing_value_files: bool = False
    values: str = ""
    values_object: dict[str, Any] | None = None
    parameters: tuple[Parameter, ...] = ()
    file_parameters: tuple[FileParameter, ...] = ()
    skip_crds: bool = False
    skip_tests: bool = False
    skip_schema_validation: bool = False
    pass_credentials: bool = False
    version: str = ""
    kube_version: str = ""
    api_versions: tuple[str, ...] = ()


class Replicas(Part, frozen=True):
    name: str
    count: int | str


class KustomizeOptions(Part, frozen=True):
    name_prefix: str = ""
    name_suffix: str = ""
    namespace: str = ""
    images: tuple[str, ...] = ()
    replicas: tuple[Replicas, ...] = ()
    common_labels: dict[str, str] = {}
    label_without_selector: bool = False
    label_include_templates: bool = False
    force_common_labels: bool = False
    common_annotations: dict[str, str] = {}
    common_annotations_envsubst: bool = False
    force_common_annotations: bool = False
    patches: tuple[dict[str, Any], ...] = ()
    components: tuple[str, ...] = ()
    ignore_missing_components: bool = False
    version: str = ""


class DirectoryOptions(Part, frozen=True):
    recurse: bool = False
    include: str = ""
    exclude: str = ""


class Source(Part, frozen=True):
    repo_url: str = msgspec.field(name="repoURL")
    path: str = ""
    chart: str = ""
    target_revision: str = ""
    ref: str = ""
    helm: HelmOptions | None = None
    kustomize: KustomizeOptions | None = None
    directory: DirectoryOptions | None = None
    plugin: dict[str, Any] | None = None


class Destination(Part, frozen=True):
    server: str = ""
    name: str = ""
    namespace: str = ""

    @property
    def is_in_cluster(self) -> bool:
        server = self.server.rstrip("/").removesuffix(":443").removesuffix(".cluster.local")
        return server == IN_CLUSTER_SERVER or self.name == IN_CLUSTER_NAME


class Automated(Part, frozen=True):
    enabled: bool = True
    prune: bool = False
    self_heal: bool = False
    allow_empty: bool = False


class Backoff(Part, frozen=True):
    duration: str = "5s"
    factor: int = 2
    max_duration: str = "3m"


class Retry(Part, frozen=True):
    limit: int = 0
    backoff: Backoff = Backoff()


class NamespaceMetadata(Part, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class SyncPolicy(Part, frozen=True):
    automated: Automated | None = None
    retry: Retry | None = None
    sync_options: tuple[str, ...] = ()
    managed_namespace_metadata: NamespaceMetadata | None = None


class IgnoredDifference(Part, frozen=True):
    kind: str
    group: str = ""
    name: str = ""
    namespace: str = ""
    json_pointers: tuple[str, ...] = ()
    jq_path_expressions: tuple[str, ...] = ()
    managed_fields_managers: tuple[str, ...] = ()

    def covers(self, group: str, kind: str, namespace: str, name: str) -> bool:
        is_of_kind = matches(self.group, group) and matches(self.kind, kind)
        return is_of_kind and self.name in ("", name) and self.namespace in ("", namespace)


class Application(Part, frozen=True):
    name: str
    namespace: str
    destination: Destination
    project: str = "default"
    sources: tuple[Source, ...] = ()
    sync_policy: SyncPolicy = SyncPolicy()
    ignore_differences: tuple[IgnoredDifference, ...] = ()

    def has_option(self, option: str) -> bool:
        return option in self.sync_policy.sync_options


def read_application(object: Object) -> Application:
    """`sources` overrides `source`, and `automated` that is not enabled reads as absent."""
    spec, name = mapping_at(object, "spec"), text_at(object, "metadata", "name")
    sources = spec.get("sources") or ([spec["source"]] if spec.get("source") else [])
    if not sources:
        raise RenderError(f"Application {name} has no source. Give it spec.source.")
    namespace = text_at(object, "metadata", "namespace")
    members = spec | {"name": name, "namespace": namespace, "sources": sources}
    members["project"] = spec.get("project") or None
    if at(spec, "syncPolicy", "automated", "enabled") is False:
        members["syncPolicy"] = spec["syncPolicy"] | {"automated": None}
    return typed(members, Application, f"The spec of Application {name}")


def is_application(object: Object) -> bool:
    return _is(object, "Application")


def is_application_set(object: Object) -> bool:
    return _is(object, "ApplicationSet")


def is_project(object: Object) -> bool:
    return _is(object, "AppProject")


def _is(object: Object, kind: str) -> bool:
    return object.get("kind") == kind and group_of(object) == GROUP
