"""aws-load-balancer-controller: Marram's own, whose program is `marram.guest.ingress`."""

import json

from marram.cloud.eks.addon_upstream import SYSTEM_TOLERATIONS
from marram.controllers.manifests.load_balancer_controller_kinds import (
    CHECKPOINT_GROUP,
    GROUP,
    definitions,
)
from marram.controllers.manifests.parts import (
    NAMESPACE,
    NOBODY,
    NODE_USR_VOLUME,
    RBAC,
    Target,
    account_subject,
    confined,
    guest_program,
    rbac_rule,
    role_binding,
    service_account,
    variables,
    workload,
)
from marram.kube.objects import Object, manifest

NAME = "aws-load-balancer-controller"
WEBHOOK = "marram-load-balancer-webhook"
WEBHOOK_PORT = 9443
ADMISSION = "admissionregistration.k8s.io"
NETWORKING = "networking.k8s.io"


RULES = [
    rbac_rule("", "namespaces nodes pods", "list watch"),
    rbac_rule("", "services", "list watch patch"),
    rbac_rule("", "pods/status services/status", "patch"),
    rbac_rule("", "events", "create"),
    rbac_rule("discovery.k8s.io", "endpointslices", "list watch"),
    rbac_rule(NETWORKING, "ingressclasses", "list watch"),
    rbac_rule(NETWORKING, "ingresses", "list watch patch"),
    rbac_rule(NETWORKING, "ingresses/status", "patch"),
    rbac_rule(GROUP, "ingressclassparams", "list watch"),
    rbac_rule(GROUP, "targetgroupbindings", "list watch create patch delete"),
    rbac_rule(GROUP, "targetgroupbindings/status", "patch"),
    rbac_rule(CHECKPOINT_GROUP, "loadbalancercheckpoints", "list create patch delete"),
    rbac_rule(ADMISSION, "mutatingwebhookconfigurations", "list watch"),
    rbac_rule(ADMISSION, "mutatingwebhookconfigurations", "patch") | {"resourceNames": [WEBHOOK]},
]


def manifests(target: Target) -> list[Object]:
    values, role = target.values, f"marram:{NAME}"
    service = {"selector": {"k8s-app": NAME}, "ports": [{"port": 443, "targetPort": WEBHOOK_PORT}]}
    # One pod at a time, so that none has to be elected.
    alone = {"replicas": values.get("replicaCount", 1), "strategy": {"type": "Recreate"}}
    return [
        *definitions(),
        service_account(NAME),
        manifest(f"{RBAC}/v1", "ClusterRole", role, rules=RULES),
        role_binding(role, role, account_subject(NAME)),
        *([_ingress_class(values)] if values.get("createIngressClassResource", True) else []),
        manifest("v1", "Service", WEBHOOK, NAMESPACE, spec=service),
        workload("Deployment", NAME, NAME, target, _pod(target), **alone),
        manifest(
            f"{ADMISSION}/v1", "MutatingWebhookConfiguration", WEBHOOK, webhooks=_hooks(values)
        ),
    ]


def _ingress_class(values: Object) -> Object:
    spec = {"controller": "ingress.k8s.aws/alb"}
    made = manifest(f"{NETWORKING}/v1", "IngressClass", "alb", spec=spec)
    if values.get("ingressClassConfig", {}).get("default"):
        made["metadata"]["annotations"] = {"ingressclass.kubernetes.io/is-default-class": "true"}
    return made


def _hooks(values: Object) -> list[Object]:
    def hook(resource: str, operations: list[str], **narrowing: object) -> Object:
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource]}
        return {
            "name": f"{resource}.{CHECKPOINT_GROUP}",
            # The pod adds the caBundle.
            "clientConfig": {"service": {"name": WEBHOOK, "namespace": NAMESPACE}},
            "rules": [rule | {"operations": operations}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
            **narrowing,
        }

    labelled = {"matchLabels": {f"{GROUP}/pod-readiness-gate-inject": "enabled"}}
    hooks = [hook("pods", ["CREATE"], namespaceSelector=labelled)]
    if values.get("enableServiceMutatorWebhook", True):
        plain = "object.spec.type == 'LoadBalancer' && !has(object.spec.loadBalancerClass)"
        only_plain = [{"name": "plain", "expression": plain}]
        hooks.append(hook("services", ["CREATE", "UPDATE"], matchConditions=only_plain))
    return hooks


def _pod(target: Target) -> Object:
    defaults = {name: value for name, value in target.values.items() if name.startswith("default")}
    container = guest_program("controller", "ingress", target)
    container["env"] += variables({"DEFAULTS": json.dumps(defaults, sort_keys=True)})
    container["volumeMounts"].append({"name": "tmp", "mountPath": "/tmp"})
    listening = {"tcpSocket": {"port": WEBHOOK_PORT}, "periodSeconds": 1, "failureThreshold": 300}
    container |= {
        "ports": [{"name": "webhook", "containerPort": WEBHOOK_PORT}],
        "resources": {"requests": {"cpu": "20m", "memory": "100Mi"}},
        "startupProbe": listening,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": confined(user=NOBODY),
    }
    return {
        "dnsPolicy": "Default",
        "enableServiceLinks": False,
        "priorityClassName": "system-cluster-critical",
        "terminationGracePeriodSeconds": 5,
        "tolerations": SYSTEM_TOLERATIONS,
        "containers": [container],
        "volumes": [NODE_USR_VOLUME, {"name": "tmp", "emptyDir": {"medium": "Memory"}}],
    }
