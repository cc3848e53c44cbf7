"""The parts of an API server's configuration that depend on its cluster's settings."""

import base64
import json
import ssl
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from marram.cloud.eks.kubernetes_apis import DEPRECATIONS
from marram.cloud.eks.records import ClusterKeys, IdentityProvider
from marram.cloud.installation import WEBHOOK_PORT, Installation
from marram.kube.kubeconfig import kubeconfig

CONFIG = "/mnt"
AUDIT_LOG = "/var/log/audit.log"
# How long a deleted key or access entry may still be honoured.
IAM_CACHE = "10s"


@dataclass(frozen=True)
class Option:
    flags: list[str]
    files: dict[str, str] = field(default_factory=dict)
    """For `CONFIG`."""


WITHOUT_IAM = Option(["--authorization-mode=Node,RBAC"])


def iam(installation: Installation, keys: ClusterKeys) -> Option:
    files = {"marram-ca.crt": installation.ca_certificate, "authorization.json": _authorizers()}
    for hook in ("authenticate", "authorize"):
        server = {
            "server": f"https://{installation.api_name}:{WEBHOOK_PORT}/clusters/{keys.id}/{hook}",
            "certificate-authority": f"{CONFIG}/marram-ca.crt",
        }
        files[f"{hook}.kubeconfig"] = kubeconfig(server, {"token": keys.webhook_token})
    flags = [
        f"--authentication-token-webhook-config-file={CONFIG}/authenticate.kubeconfig",
        "--authentication-token-webhook-version=v1",
        f"--authentication-token-webhook-cache-ttl={IAM_CACHE}",
        f"--authorization-config={CONFIG}/authorization.json",
    ]
    return Option(flags, files)


def encryption(data_key: bytes) -> Option:
    key = {"name": "kms", "secret": base64.b64encode(data_key).decode()}
    # `identity` reads the Secrets from before the key was associated, until they are rewritten.
    providers = [{"secretbox": {"keys": [key]}}, {"identity": {}}]
    config = {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": providers}],
    }
    flag = f"--encryption-provider-config={CONFIG}/encryption.json"
    return Option([flag], {"encryption.json": json.dumps(config)})


def audit() -> Option:
    """Changes in full, reads and anything that may hold a secret by their metadata, no noise."""
    sensitive = [
        {"resources": ["secrets", "configmaps", "serviceaccounts/token"]},
        {"group": "authentication.k8s.io", "resources": ["tokenreviews"]},
    ]
    noise = [
        {"resources": ["events"]},
        {"group": "events.k8s.io"},
        {"group": "coordination.k8s.io", "resources": ["leases"]},
    ]
    return _auditing(
        [
            {"level": "None", "users": ["system:apiserver"]},
            {"level": "None", "nonResourceURLs": ["/healthz*", "/livez*", "/readyz*", "/version"]},
            {"level": "None", "resources": noise},
            {"level": "Metadata", "resources": sensitive},
            {"level": "Metadata", "verbs": ["get", "list", "watch"]},
            {"level": "RequestResponse"},
        ]
    )


def audit_of_deprecations() -> Option:
    """For insights alone. A policy can name the resources, but not their deprecated versions."""
    resources = [{"group": each.group, "resources": [each.resource]} for each in DEPRECATIONS]
    own = ["system:apiserver", "system:kube-controller-manager"]
    return _auditing(
        [{"level": "None", "users": own}, {"level": "Metadata", "resources": resources}]
    )


def more_apis(api_versions: Iterable[str]) -> Option:
    return Option([f"--runtime-config={each}=true" for each in api_versions])


def _auditing(rules: Sequence[object]) -> Option:
    policy = {
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "omitManagedFields": True,
        "rules": rules,
    }
    flags = [
        f"--audit-policy-file={CONFIG}/audit.json",
        f"--audit-log-path={AUDIT_LOG}",
        "--audit-log-maxsize=16",
        "--audit-log-maxbackup=1",
    ]
    return Option(flags, {"audit.json": json.dumps(policy)})


def outside_identity(provider: IdentityProvider) -> Option:
    values = {
        "issuer-url": provider.issuer_url,
        "client-id": provider.client_id,
        "username-claim": provider.username_claim,
        "username-prefix": provider.username_prefix,
        "groups-claim": provider.groups_claim,
        "groups-prefix": provider.groups_prefix,
        "signing-algs": "RS256,ES256",
    }
    flags = [f"--oidc-{name}={value}" for name, value in values.items() if value]
    flags += [f"--oidc-required-claim={k}={v}" for k, v in provider.required_claims.items()]
    # A site's own provider has the site's CA, which the host trusts and the node image does not.
    if roots := ssl.get_default_verify_paths().cafile:
        flags.append(f"--oidc-ca-file={CONFIG}/host-roots.crt")
        return Option(flags, {"host-roots.crt": Path(roots).read_text()})
    return Option(flags)


def _authorizers() -> str:
    webhook = {
        "connectionInfo": {
            "type": "KubeConfigFile",
            "kubeConfigFile": f"{CONFIG}/authorize.kubeconfig",
        },
        "subjectAccessReviewVersion": "v1",
        "matchConditionSubjectAccessReviewVersion": "v1",
        # Nodes and service accounts never wait on the Marram service.
        "matchConditions": [{"expression": "!request.user.startsWith('system:')"}],
        "failurePolicy": "NoOpinion",
        "timeout": "5s",
        "authorizedTTL": IAM_CACHE,
        "unauthorizedTTL": "1s",
    }
    return json.dumps(
        {
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "AuthorizationConfiguration",
            "authorizers": [
                {"type": "Node", "name": "node"},
                {"type": "RBAC", "name": "rbac"},
                {"type": "Webhook", "name": "iam", "webhook": webhook},
            ],
        }
    )
