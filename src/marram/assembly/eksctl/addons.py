"""A file's add-ons, and those that eksctl adds unasked."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from jsonschema import Draft7Validator
from msgspec.structs import replace

from marram.assembly.clients import Aws, listed
from marram.assembly.eksctl import identities
from marram.assembly.eksctl.config import (
    Addon,
    Association,
    ClusterConfig,
    Irsa,
    WellKnownPolicies,
    keyed,
)
from marram.assembly.eksctl.faults import Faults
from marram.assembly.eksctl.parts import Parts, given
from marram.assembly.eksctl.reading import MAX_VALUES
from marram.assembly.eksctl.rules import AGENT
from marram.assembly.errors import AssemblyError
from marram.kube.documents import DocumentError, read_documents

_DEFAULTS = ("vpc-cni", "kube-proxy", "coredns", "metrics-server")
_FOR_GPUS = "gpu-device-plugin"
_RECOMMENDED = {
    "aws-load-balancer-controller": WellKnownPolicies(aws_load_balancer_controller=True),
    "aws-ebs-csi-driver": WellKnownPolicies(ebs_csi_controller=True),
}


@dataclass(frozen=True)
class Planned:
    key: str
    asked: Addon
    name: str
    version: str
    namespace: str
    service_account: str | None
    """A chart's is not known."""

    @property
    def precedes_nodes(self) -> bool:
        return self.name in (*_DEFAULTS, AGENT, _FOR_GPUS)


def plan_addons(
    aws: Aws, config: ClusterConfig, version: str, faults: Faults, *, gpus: bool
) -> list[Planned]:
    usual = [
        *(() if config.addons_config.disable_default_addons else _DEFAULTS),
        *[_FOR_GPUS] * gpus,
    ]
    wanted = {name: (f"the default add-on {name}", Addon(name=name)) for name in usual}
    wanted |= {each.name.lower(): (key, each) for key, each in keyed("addons", config.addons)}
    planned = []
    for name, (key, addon) in wanted.items():
        with faults.about(key):
            planned.append(_plan(aws, key, name, addon, version, faults))
    return planned


def make_addon(
    parts: Parts, addon: Planned, provider_arn: str | None, accounts: Mapping[tuple[str, str], str]
) -> None:
    """`accounts` has the roles of iam.serviceAccounts, by namespace and name."""
    asked, role_arn = addon.asked, None
    associations = _associations(parts.config, addon)
    if provider_arn and not associations:
        role_arn = _irsa_role(parts, addon, provider_arn, accounts)
    parts.aws.eks.create_addon(
        clusterName=parts.cluster,
        addonName=addon.name,
        addonVersion=addon.version,
        tags={**parts.shared_tags, **asked.tags},
        **given(
            configurationValues=asked.configuration_values,
            resolveConflicts=asked.resolve_conflicts and asked.resolve_conflicts.upper(),
            namespaceConfig=given(namespace=asked.namespace_config.namespace),
            serviceAccountRoleArn=role_arn,
            podIdentityAssociations=[
                {
                    "serviceAccount": each.service_account_name,
                    "roleArn": identities.association_role(parts, addon.namespace, each),
                }
                for each in associations
            ],
        ),
    )


def _plan(aws: Aws, key: str, name: str, asked: Addon, minor: str, faults: Faults) -> Planned:
    describe = aws.eks.describe_addon_versions
    offer = next(listed(describe, "addons", addonName=name, kubernetesVersion=minor), None)
    if offer is None:
        raise AssemblyError(f"there is no add-on {name}. See `marram addon list`")
    versions = sorted(
        offer["addonVersions"], key=lambda each: not each["compatibilities"][0]["defaultVersion"]
    )
    part = "" if asked.version in (None, "latest") else asked.version
    version = next((v for each in versions if part in (v := each["addonVersion"])), part or "")
    found = aws.eks.describe_addon_configuration(addonName=name, addonVersion=version)
    # A chart's schema is for its values with its defaults, which only the service has.
    if asked.configuration_values and ("-marram." in version or "eksbuild." in version):
        schema = json.loads(found["configurationSchema"])
        _check_values(f"{key}.configurationValues", asked.configuration_values, schema, faults)
    accounts = [each["serviceAccount"] for each in found["podIdentityConfiguration"]]
    namespace = asked.namespace_config.namespace or offer["defaultNamespace"]
    for at, each in keyed(f"{key}.podIdentityAssociations", asked.pod_identity_associations):
        is_its_own = each.service_account_name in accounts or not accounts
        if not is_its_own or each.namespace not in (None, namespace):
            faults.add(at, f"the add-on runs as {namespace}/{''.join(accounts) or '*'}")
    return Planned(key, asked, name, version, namespace, next(iter(accounts), None))


def _check_values(key: str, text: str, schema: dict[str, object], faults: Faults) -> None:
    try:
        documents = read_documents(text, MAX_VALUES)
    except DocumentError as error:
        faults.add(key, f"is not JSON or YAML: {error}")
        return
    for values in documents:
        for fault in Draft7Validator(schema).iter_errors(values):
            faults.add(key + fault.json_path[1:], fault.message)


def _associations(config: ClusterConfig, addon: Planned) -> tuple[Association, ...]:
    asked, policies = addon.asked, _RECOMMENDED.get(addon.name)
    if asked.pod_identity_associations or asked.has_policies or asked.service_account_role_arn:
        return asked.pod_identity_associations
    everywhere = config.addons_config.auto_apply_pod_identity_associations
    is_wanted = everywhere or asked.use_default_pod_identity_associations
    if is_wanted and policies and addon.service_account:
        usual = Association(addon.service_account, well_known_policies=policies)
        boundary = asked.permissions_boundary
        return (replace(usual, permissions_boundary_arn=boundary, tags=asked.tags),)
    return ()


def _irsa_role(
    parts: Parts, addon: Planned, provider_arn: str, accounts: Mapping[tuple[str, str], str]
) -> str | None:
    asked: Irsa = addon.asked
    pods = addon.namespace, addon.service_account or "*"
    if not asked.has_policies:
        own = addon.asked.service_account_role_arn or accounts.get(pods)
        if own or addon.name not in _RECOMMENDED:
            return own
        asked = replace(asked, well_known_policies=_RECOMMENDED[addon.name])
    return identities.irsa_role(parts, parts.name("addon", addon.name), provider_arn, pods, asked)
