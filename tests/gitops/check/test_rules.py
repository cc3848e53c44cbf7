"""Each rule catches its fault, and passes the near miss beside it."""

import pytest

from marram.kube.objects import manifest
from tests.support.platforms import (
    SERVER,
    URL,
    application,
    core,
    crd,
    noted,
    summary,
    using_secret,
    widget,
    workload,
)

RBAC = "rbac.authorization.k8s.io/v1"
OPERATORS = ("crd/*",)
SERVER_SIDE = {"syncOptions": ["ServerSideApply=true"]}


def only(findings, rule, severity, *words):
    assert summary(findings) == [(rule, severity)], findings
    for word in words:
        assert word in f"{findings[0].application} {findings[0].object} {findings[0].message}"


def test_a_hook_job_needs_a_delete_policy(bench):
    helper = noted(core("ServiceAccount", "certs"), helm_hook="pre-install")
    job = noted(workload("Job", "certs"), helm_hook="pre-install, pre-upgrade")
    findings = bench.check_apps(gateway=[helper, job])
    only(findings, "hook-policy", "warning", "gateway", "Job/shop/certs", "hook-succeeded")

    never_run = noted(workload("Job", "probe"), helm_hook="test")
    noted(job, helm_hook_delete_policy="hook-succeeded")
    assert bench.check_apps(gateway=[helper, job, never_run, workload("Job", "plain")]) == []


@pytest.mark.parametrize(
    ("kind", "user"),
    [
        ("Secret", using_secret("it")),
        ("Secret", workload(volumes=[{"secret": {"secretName": "it"}}])),
        (
            "ConfigMap",
            workload(volumes=[{"projected": {"sources": [{"configMap": {"name": "it"}}]}}]),
        ),
        (
            "ConfigMap",
            workload(container={"env": [{"valueFrom": {"configMapKeyRef": {"name": "it"}}}]}),
        ),
        ("ServiceAccount", workload(serviceAccountName="it")),
    ],
)
def test_what_a_pod_needs_may_come_from_any_application(bench, kind, user):
    findings = bench.check_apps(web=[user], base=[core(kind, "it", "elsewhere")])
    provides = f"{kind.lower()}/shop/it"
    only(
        findings, "missing-secret", "error", "web", "Deployment/shop/web", f"--provides {provides}"
    )
    assert (findings[0].file, findings[0].line) == ("web/all.yaml", 1)

    assert bench.check(provides=(provides,)) == []
    assert bench.check_apps(web=[user], base=[core(kind, "it")]) == []


def creator(*names, command="make-keys", namespace="shop"):
    rule = {"resources": ["secrets"], "verbs": ["create"]}
    rules = [rule, {"resources": ["secrets"], "verbs": ["update"], "resourceNames": list(names)}]
    subjects = [{"kind": "ServiceAccount", "name": "keys", "namespace": "shop"}]
    role = {"kind": "Role", "name": "keys"}
    return [
        core("ServiceAccount", "keys"),
        manifest(RBAC, "Role", "keys", namespace, rules=rules),
        manifest(RBAC, "RoleBinding", "keys", namespace, roleRef=role, subjects=subjects),
        workload("Job", "keys", {"command": ["sh", "-c", command]}, serviceAccountName="keys"),
    ]


@pytest.mark.parametrize(
    "maker",
    [
        lambda name: [manifest("external-secrets.io/v1", "ExternalSecret", name, spec={})],
        lambda name: [
            manifest("cert-manager.io/v1", "Certificate", "db", spec={"secretName": name})
        ],
        lambda name: [manifest("postgresql.cnpg.io/v1", "Cluster", name.replace("-app", ""))],
        lambda name: [workload("Job", "keys", {"args": [f"kubectl create secret generic {name}"]})],
        lambda name: creator(name, namespace="shop" if name == "db-app" else "other"),
    ],
)
def test_operators_and_jobs_make_secrets(bench, maker):
    user = [using_secret("db-app")]
    assert bench.check_apps(provides=OPERATORS, web=user, base=maker("db-app")) == []
    findings = bench.check_apps(provides=OPERATORS, web=user, base=maker("db-app-2"))
    only(findings, "missing-secret", "error", "shop/db-app")


def test_a_secret_that_only_may_be_made_is_unverified(bench):
    user = [using_secret("first-login")]
    only(
        bench.check_apps(web=user, base=creator()), "missing-secret", "unverified", "Job/shop/keys"
    )
    findings = bench.check_apps(web=user, base=[crd(), widget()])
    only(findings, "missing-secret", "unverified", "Widget/shop/first")


def test_a_job_cannot_make_the_secret_that_it_starts_from(bench):
    *rights, job = creator("token")
    job["spec"]["template"]["spec"]["volumes"] = [{"secret": {"secretName": "token"}}]
    only(bench.check_apps(web=[*rights, job]), "missing-secret", "error", "shop/token")


def test_what_a_pod_can_start_without_is_no_error(bench):
    assert bench.check_apps(web=[using_secret("extra", optional=True)]) == []
    findings = bench.check_apps(web=[workload(imagePullSecrets=[{"name": "pull"}])])
    only(findings, "missing-secret", "warning", "public images")


def ingress(name, **port):
    backend = {"service": {"name": name, "port": port}}
    rules = [{"http": {"paths": [{"backend": backend}]}}]
    return manifest("networking.k8s.io/v1", "Ingress", "front", spec={"rules": rules})


def policy(name, number):
    spec = {"extAuth": {"grpc": {"backendRefs": [{"name": name, "port": number}]}}}
    return manifest("gateway.envoyproxy.io/v1alpha1", "SecurityPolicy", "login", spec=spec)


def webhook(name, number):
    client = {"service": {"name": name, "namespace": "shop", "port": number}}
    kind = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration")
    return manifest(*kind, "guard", webhooks=[{"clientConfig": client}])


@pytest.mark.parametrize("user", [ingress, policy, webhook])
def test_a_backend_is_a_port_of_a_service(bench, user):
    service = core("Service", "auth", spec={"ports": [{"port": 8081, "targetPort": 9000}]})

    def check(name, number):
        return bench.check_apps(
            provides=OPERATORS, auth=[service], edge=[user(name, number=number)]
        )

    only(check("auth", 8083), "missing-port", "error", "edge", "port 8083", "only 8081")
    only(check("auth", 9000), "missing-port", "error", "name 8081")
    only(check("oauth", 8081), "missing-service", "error", "shop/oauth")
    assert check("auth", 8081) == []


def test_a_named_target_port_is_one_of_the_pods(bench):
    ports = [{"port": 80, "targetPort": "http"}]
    service = core("Service", "web", spec={"selector": {"app": "web"}, "ports": ports})
    findings = bench.check_apps(web=[service, workload(container={"ports": [{"name": "www"}]})])
    only(findings, "missing-port", "warning", "Service/shop/web", "named http")
    assert bench.check_apps(web=[service, workload(container={"ports": [{"name": "http"}]})]) == []


@pytest.mark.parametrize(
    ("corefile", "catches_all"),
    [
        (".:53 {\n  rewrite name regex .*\\. gateway.edge.svc\n}", True),
        (".:53 {\n  rewrite stop {\n    name regex (.*)\\.$ gateway.edge.svc\n  }\n}", True),
        ("rewrite stop name suffix . .edge.svc", True),
        ("- name: rewrite\n  parameters: continue name regex .*\\. gateway.edge.svc", True),
        (".:53 {\n  rewrite name regex .*\\.shop\\.test gateway.edge.svc\n}", False),
        ("shop.test:53 {\n  rewrite name regex .*\\. gateway.edge.svc\n}", False),
        (".:53 {\n  # rewrite name regex .*\\. gateway.edge.svc\n}", False),
    ],
)
def test_a_dns_rewrite_must_not_match_every_name(bench, corefile, catches_all):
    findings = bench.check_apps(dns=[core("ConfigMap", "coredns", data={"Corefile": corefile})])
    assert summary(findings) == [("dns-rewrite", "error")] * catches_all


SCHEMA = {
    "type": "object",
    "required": ["host", "mode"],
    "properties": {
        "host": {"type": "string", "pattern": r"^[a-z]+(\.[a-z]+)*$", "maxLength": 20},
        "mode": {"type": "string", "enum": ["fast", "safe"], "default": "safe"},
        "port": {"x-kubernetes-int-or-string": True},
        "sizes": {"type": "array", "items": {"type": "integer", "minimum": 1}},
        "key": {
            "type": "object",
            "additionalProperties": {"type": "string"},
            "oneOf": [{"required": ["a"]}, {"required": ["b"]}],
        },
        "slow": {"type": "string", "pattern": "^(a+)+$"},
    },
}


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (widget(host="shop."), 'spec.host is "shop.", and must match'),
        (widget(host="a" * 21), "at most 20"),
        (widget(host=None), "spec.host is required"),
        (widget(host="a", mode="slow"), "one of"),
        (widget(host="a", port=True), "integer or string"),
        (widget(host="a", sizes=[1, 0]), "spec.sizes[1] is 0"),
        (widget(host="a", key={"a": "", "b": ""}), "oneOf"),
        (widget("v2", host="a"), "does not serve v2"),
    ],
)
def test_an_object_must_fit_its_crd(bench, wrong, cause):
    only(bench.check_apps(crds=[crd(SCHEMA)], web=[wrong]), "schema", "error", "Widget/shop", cause)


def test_defaults_nulls_and_a_pattern_that_never_ends_are_no_misfit(bench):
    right = widget(host="shop.test", port="http", sizes=None, key={"a": ""}, slow="a" * 99 + "b")
    assert bench.check_apps(crds=[crd(SCHEMA)], web=[right]) == []


def test_an_unknown_field_is_dropped_unless_it_is_applied_server_side(bench):
    objects = {"crds": [crd(SCHEMA)], "web": [widget(host="a", hots="b")]}
    only(bench.check_apps(**objects), "schema", "warning", "spec.hots is not a known field")
    root = [application("web", syncPolicy=SERVER_SIDE)]
    only(bench.check_apps(root, **objects), "schema", "error", "spec.hots")


def test_a_built_in_kind_must_be_served(bench):
    findings = bench.check_apps(web=[manifest("apps/v1", "DEPLOYMENT", "web")])
    only(findings, "schema", "error", "Use apps/v1 and Deployment")
    findings = bench.check_apps(web=[manifest("policy/v1beta1", "PodDisruptionBudget", "web")])
    only(findings, "schema", "warning", "Use policy/v1")


def test_a_misspelt_field_of_an_application_does_nothing(bench):
    def check(**spec):
        return bench.check_apps([application("web", **spec)], web=[])

    findings = check(source={"helm": {"valuesFiles": []}})
    only(findings, "schema", "warning", "spec.source.helm.valuesFiles", "Write valueFiles.")
    only(check(syncOptions=["Prune=false"]), "schema", "warning", "spec.syncOptions", "Move it")
    source = {"repoURL": URL, "path": "web", "name": "it", "helm": {"valueFiles": []}}
    assert check(sources=[source], info=[{"name": "a", "value": "b"}]) == []


def test_a_wave_is_a_whole_number_in_quotes(bench):
    def check(wave):
        object = core("ConfigMap", "it")
        object["metadata"]["annotations"] = {"argocd.argoproj.io/sync-wave": wave}
        return bench.check_apps(web=[object])

    only(check(1), "schema", "error", "ConfigMap/shop/it", "sync-wave", "quotes")
    only(check("1.5"), "schema", "warning", "'1.5'", "whole number")
    assert check("-1") == []


def test_a_hook_of_no_known_phase_never_runs(bench):
    def check(phase):
        job = noted(workload("Job"), hook=phase, hook_delete_policy="HookSucceeded")
        return bench.check_apps(web=[job])

    only(check("Presync"), "hook-policy", "warning", "Job/shop/web", "'Presync'", "PreSync")
    assert check("PreSync, PostSync") == check("Skip") == []


def test_a_kind_comes_no_earlier_than_its_crd(bench):
    def check(wave):
        return bench.check_apps(
            [noted(application("crds"), wave=wave)], crds=[crd()], web=[widget()]
        )

    only(check(1), "kind-before-crd", "warning", "web", "defined by crds, in wave 1")
    assert check(0) == check(-1) == []
    assert bench.check_apps(web=[widget(), noted(crd(), wave=5)]) == []
    only(bench.check_apps(web=[widget()]), "kind-before-crd", "warning", "no CRD")
    assert bench.check(provides=("crd/widgets.example.test",)) == []


def test_a_parent_cannot_use_a_kind_that_its_child_defines(bench):
    only(bench.check_apps([widget()], crds=[crd()]), "kind-before-crd", "error", "yet to create")
    patient = noted(widget(), wave=1, sync_options="SkipDryRunOnMissingResource=true")
    assert bench.check_apps([patient], crds=[crd()]) == []


def test_an_object_belongs_to_one_application(bench):
    def settings(colour, namespace=None):
        return [core("ConfigMap", "settings", namespace, data={"colour": colour})]

    findings = bench.check_apps(one=settings("red"), two=settings("blue", "shop"))
    only(findings, "shared-object", "error", "ConfigMap/shop/settings", "one and two")
    only(bench.check_apps(one=settings("red"), two=settings("red")), "shared-object", "warning")
    assert bench.check_apps(one=settings("red"), two=settings("blue", "other")) == []
    far = application("two", destination={"name": "other-cluster", "namespace": "shop"})
    assert bench.check_apps([far], one=settings("red"), two=settings("blue")) == []


def test_a_large_object_needs_server_side_apply(bench):
    large = [crd(description="x" * (256 << 10))]
    only(bench.check_apps(crds=large), "too-large", "error", "ServerSideApply=true")
    assert bench.check_apps([application("crds", syncPolicy=SERVER_SIDE)], crds=large) == []
    assert bench.check_apps(crds=[crd(description="x" * (255 << 10))]) == []


def hook(object, phase, **annotations):
    return noted(object, hook=phase, hook_delete_policy="BeforeHookCreation", **annotations)


def test_a_presync_job_cannot_use_an_account_of_the_sync_phase(bench):
    job = hook(workload("Job", "migrate", serviceAccountName="db"), "PreSync")
    findings = bench.check_apps(web=[job, core("ServiceAccount", "db")])
    only(findings, "hook-order", "error", "Job/shop/migrate", "ServiceAccount shop/db", "of Sync")
    assert bench.check_apps(web=[job, hook(core("ServiceAccount", "db"), "PreSync")]) == []
    assert bench.check_apps(web=[job], base=[core("ServiceAccount", "db")]) == []


def test_a_workload_cannot_wait_for_a_postsync_hook(bench):
    def check(phase):
        job = workload("Job", "keys", {"args": ["kubectl create secret generic keys"]})
        return bench.check_apps(web=[using_secret("keys"), hook(job, phase)])

    only(check("PostSync"), "hook-order", "error", "Deployment/shop/web", "Job/shop/keys")
    assert check("PreSync") == []


def test_a_workload_cannot_wait_for_a_later_wave(bench):
    def check(wave):
        return bench.check_apps(
            web=[using_secret("keys"), noted(core("Secret", "keys"), wave=wave)]
        )

    only(check(1), "wave-order", "error", "sync-wave of 0 or less")
    assert check(0) == []


def test_a_claim_that_waits_for_its_pod_is_in_its_wave(bench):
    def check(wave, mode):
        claim = core("PersistentVolumeClaim", "data", spec={"storageClassName": "disk"})
        pod = workload(volumes=[{"persistentVolumeClaim": {"claimName": "data"}}])
        disk = manifest("storage.k8s.io/v1", "StorageClass", "disk", volumeBindingMode=mode)
        return bench.check_apps(web=[noted(claim, wave=wave), pod], base=[disk] if mode else [])

    only(check(-1, "WaitForFirstConsumer"), "claim-order", "error", "Deployment/shop/web")
    only(check(-1, None), "claim-order", "warning", "not in the tree")
    assert check(0, "WaitForFirstConsumer") == check(-1, "Immediate") == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({}, None),
        ({"destinations": [{"name": "in-cluster", "namespace": "!kube-*"}]}, None),
        ({"destinations": [{"server": SERVER, "namespace": "shop-*"}]}, "namespace 'shop'"),
        ({"destinations": [{"server": "*", "namespace": n} for n in ("*", "!shop")]}, "'shop'"),
        ({"sourceRepos": ["https://git.example.test/*"]}, "repository"),
        ({"sourceRepos": ["*", f"!{URL}"]}, "repository"),
        ({"clusterResourceWhitelist": []}, "kind Namespace"),
        ({"namespaceResourceBlacklist": [{"group": "apps", "kind": "*"}]}, "kind Deployment"),
    ],
)
def test_a_project_must_permit_its_applications(bench, change, cause):
    spec = {
        "sourceRepos": ["https://git.example.test/team/*"],
        "destinations": [{"server": SERVER, "namespace": "sh*"}],
        "clusterResourceWhitelist": [{"group": "", "kind": "Namespace"}],
    }
    project = manifest("argoproj.io/v1alpha1", "AppProject", "team", "argocd", spec=spec | change)
    root = [project, application("web", project="team")]
    findings = bench.check_apps(root, web=[core("Namespace", "shop"), workload()])
    if cause:
        only(findings, "project", "error", "web", cause)
    else:
        assert findings == []
