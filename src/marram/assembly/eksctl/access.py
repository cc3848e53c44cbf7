"""Who gets into a file's cluster, and the roles of its pods."""

from functools import partial
from typing import Any

from marram.assembly.clients import tolerating
from marram.assembly.eksctl import identities
from marram.assembly.eksctl.config import AccessEntry, Association, ObjectMeta, keyed
from marram.assembly.eksctl.faults import making
from marram.assembly.eksctl.kubernetes import Kubernetes, node_mapping
from marram.assembly.eksctl.parts import Parts, given
from marram.assembly.progress import Progress
from marram.assembly.waiting import Description, wait_until_active

_TAKEN = "ResourceInUseException"


def give_roles_to_pods(
    parts: Parts, kubernetes: Kubernetes, provider_arn: str | None
) -> dict[tuple[str, str], str]:
    """Returns the roles of iam.serviceAccounts, by namespace and name."""
    associations = parts.config.iam.pod_identity_associations
    for key, each in keyed("iam.podIdentityAssociations", associations):
        with making(key):
            _associate(parts, kubernetes, each)
    return _make_service_accounts(parts, kubernetes, provider_arn) if provider_arn else {}


def trust_identity_providers(parts: Parts, progress: Progress) -> None:
    for key, asked in keyed("identityProviders", parts.config.identity_providers):
        oidc: Any = given(
            identityProviderConfigName=asked.name,
            issuerUrl=asked.issuer_url,
            clientId=asked.client_id,
            usernameClaim=asked.username_claim,
            usernamePrefix=asked.username_prefix,
            groupsClaim=asked.groups_claim,
            groupsPrefix=asked.groups_prefix,
            requiredClaims=asked.required_claims,
        )
        look = partial(_find_identity_provider, parts, asked.name)
        if not look():
            with making(key):
                parts.aws.eks.associate_identity_provider_config(
                    clusterName=parts.cluster, oidc=oidc, tags=parts.shared_tags | asked.tags
                )
        wait_until_active(f"Identity provider {asked.name}", look, progress)


def give_access(parts: Parts, kubernetes: Kubernetes, node_roles: list[str]) -> None:
    """`node_roles` are those of self-managed nodes, which EKS does not admit by itself."""
    access, mappings = parts.config.access_config, list(parts.config.iam_identity_mappings)
    entries = list(keyed("accessConfig.accessEntries", access.access_entries))
    if access.authentication_mode == "CONFIG_MAP":
        mappings += map(node_mapping, node_roles)
    else:
        entries += [("nodeGroups", AccessEntry(arn, "EC2_LINUX")) for arn in node_roles]
    for key, entry in entries:
        with making(key):
            _make_entry(parts, entry)
    kubernetes.map_identities(mappings)


def _make_service_accounts(
    parts: Parts, kubernetes: Kubernetes, provider_arn: str
) -> dict[tuple[str, str], str]:
    made = {}
    for key, account in keyed("iam.serviceAccounts", parts.config.iam.service_accounts):
        meta = account.metadata
        name = account.role_name or parts.name("account", meta.namespace, meta.name)
        pods = meta.namespace, account.subject_pattern or meta.name
        with making(key):
            arn = account.attach_role_arn or identities.irsa_role(
                parts, name, provider_arn, pods, account
            )
        if not account.role_only:
            kubernetes.make_service_account(meta, arn)
        made[meta.namespace, meta.name] = arn
    return made


def _associate(parts: Parts, kubernetes: Kubernetes, asked: Association) -> None:
    assert asked.namespace
    role_arn = identities.association_role(parts, asked.namespace, asked)
    if asked.create_service_account:
        kubernetes.make_service_account(
            ObjectMeta(asked.service_account_name, asked.namespace), None
        )
    with tolerating(_TAKEN):
        parts.aws.eks.create_pod_identity_association(
            clusterName=parts.cluster,
            namespace=asked.namespace,
            serviceAccount=asked.service_account_name,
            roleArn=role_arn,
            disableSessionTags=asked.disable_session_tags,
            tags={**parts.shared_tags, **asked.tags},
            **given(targetRoleArn=asked.target_role_arn, policy=asked.policy),
        )


def _make_entry(parts: Parts, entry: AccessEntry) -> None:
    client = parts.aws.eks
    named: dict[str, Any] = {"clusterName": parts.cluster, "principalArn": entry.principal_arn}
    names = given(
        kubernetesGroups=list(entry.kubernetes_groups), username=entry.kubernetes_username
    )
    with tolerating(_TAKEN):
        client.create_access_entry(**named, type=entry.type, tags=parts.shared_tags)
    if names:  # Not in the call above, since the cluster's creator has an entry already.
        client.update_access_entry(**named, **names)
    for policy in entry.access_policies:
        scope = policy.access_scope
        client.associate_access_policy(
            **named,
            policyArn=policy.policy_arn,
            accessScope={"type": scope.type, "namespaces": list(scope.namespaces)},
        )


def _find_identity_provider(parts: Parts, name: str) -> Description | None:
    with tolerating("ResourceNotFoundException"):
        return parts.aws.eks.describe_identity_provider_config(
            clusterName=parts.cluster, identityProviderConfig={"type": "oidc", "name": name}
        )["identityProviderConfig"]["oidc"]
    return None
