"""Objects against the tree's own CRDs, and against the kinds that Kubernetes serves."""

from collections.abc import Iterator

from marram.gitops.data import at, dotted, list_at, mapping_at, text_at
from marram.gitops.findings import Finding, some
from marram.gitops.kinds import API_VERSIONS
from marram.gitops.rules.applying import is_server_side
from marram.gitops.rules.structural import validate
from marram.gitops.tree import Resource, Tree

_SHOWN = 5


def misfits(tree: Tree) -> Iterator[Finding]:
    for resource in tree.resources:
        # Where two applications define the kind, either definition may be the one in force.
        crds = tree.crds.get((resource.key.cluster, resource.kind), [])
        verdicts = [list(_against(resource, crd)) for crd in crds]
        yield from min(verdicts, key=len, default=[])


def unserved_kinds(tree: Tree) -> Iterator[Finding]:
    for resource in tree.resources:
        version, kind = resource.object["apiVersion"], resource.key.kind
        is_defined = resource.is_custom or (resource.key.cluster, resource.kind) in tree.crds
        if is_defined or f"{version}/{kind}" in API_VERSIONS:
            continue
        alike = [each for each in API_VERSIONS if each.lower().endswith(f"/{kind.lower()}")]
        fix = "Use {} and {}.".format(*alike[-1].rsplit("/", 1)) if alike else "Correct it."
        # A cluster can be told to serve an API that is not yet stable.
        is_sure = "alpha" not in version and "beta" not in version
        message = f"Kubernetes serves no {kind} in {version}{' by default' * (not is_sure)}. {fix}"
        yield resource.finding("schema", "error" if is_sure else "warning", message)


def _against(resource: Resource, crd: Resource) -> Iterator[Finding]:
    versions = list_at(crd.object, "spec", "versions")
    served = {text_at(each, "name"): each for each in versions if at(each, "served") is not False}
    version = resource.object["apiVersion"].rpartition("/")[2]
    about = f"The CRD {crd.key.name} (from {crd.node.name})"
    if served and version not in served:
        message = f"{about} does not serve {version}, only {some(served)}. Correct its apiVersion."
        yield resource.finding("schema", "error", message)
    if not (schema := mapping_at(served.get(version), "schema", "openAPIV3Schema")):
        return
    found = list(validate(resource.object, schema))
    # The API server drops an unknown field, unless it is applied server-side.
    refused = [each for each in found if not each.is_unknown or is_server_side(resource)]
    causes = [f"{dotted(each.path)} {each.cause}".strip() for each in refused or found]
    if causes:
        more = [f"and {len(causes) - _SHOWN} more"] * (len(causes) > _SHOWN)
        message = (
            f"{about} {'refuses it' if refused else 'will drop part of it'}: "
            f"{'; '.join(causes[:_SHOWN] + more)}. Correct the object, or the values that make it."
        )
        yield resource.finding("schema", "error" if refused else "warning", message)
