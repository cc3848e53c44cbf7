"""The load balancer controller on the shared cluster, and the objects that it serves."""

from importlib.resources import files

import pytest

from marram.kube.objects import manifest
from tests.support.addons import Addons
from tests.support.iam import new_role, trust
from tests.support.installation import until

ADDON = "aws-load-balancer-controller"
POLICY = files("marram.assembly").joinpath("load_balancer_policy.json").read_text()
ALB = "alb.ingress.kubernetes.io/"
NLB = "service.beta.kubernetes.io/aws-load-balancer-"
PUBLIC_TAG = {"Key": "kubernetes.io/role/elb", "Value": "1"}


@pytest.fixture(scope="session")
def ingress_controller(cluster):
    return install_controller(cluster)


def install_controller(cluster):
    """The add-on, under an IRSA role. The cluster's subnets are tagged for public balancers."""
    iam, ec2 = cluster.marram.client("iam"), cluster.marram.client("ec2")
    addons = Addons(cluster.eks, cluster.name, until)
    issuer = cluster.describe()["identity"]["oidc"]["issuer"]
    host = issuer.removeprefix("https://")
    listed = iam.list_open_id_connect_providers()["OpenIDConnectProviderList"]
    existing = next((each["Arn"] for each in listed if each["Arn"].endswith(host)), None)
    provider = existing or iam.create_open_id_connect_provider(
        Url=issuer, ClientIDList=["sts.amazonaws.com"]
    ).get("OpenIDConnectProviderArn")
    federated = trust(
        {"Federated": provider},
        Action="sts:AssumeRoleWithWebIdentity",
        Condition={"StringEquals": {f"{host}:sub": f"system:serviceaccount:kube-system:{ADDON}"}},
    )
    role = new_role(iam, f"balancers-{cluster.name}", federated)
    iam.put_role_policy(RoleName=role["RoleName"], PolicyName=ADDON, PolicyDocument=POLICY)
    ec2.create_tags(Resources=cluster.network.subnets, Tags=[PUBLIC_TAG])
    addons.add(ADDON, serviceAccountRoleArn=role["Arn"])
    return role


def annotated(object, prefix, annotations):
    object["metadata"]["annotations"] = {prefix + k: v for k, v in (annotations or {}).items()}
    return object


def backend(service, port=80):
    return {
        "service": {"name": service, "port": {"name" if isinstance(port, str) else "number": port}}
    }


def route(path, service="web", port=80, type="Prefix", host=None):
    paths = [{"path": path, "pathType": type, "backend": backend(service, port)}]
    return {"http": {"paths": paths}} | ({"host": host} if host else {})


def ingress(name, *rules, annotations=None, namespace="shop", **spec):
    """Public, and with pods as its targets, unless `annotations` say otherwise."""
    spec = {"ingressClassName": "alb", "rules": list(rules), **spec}
    made = manifest("networking.k8s.io/v1", "Ingress", name, namespace, spec=spec)
    usual = {"scheme": "internet-facing", "target-type": "ip"}
    return annotated(made, ALB, usual | (annotations or {}))


def service(name="web", *ports, annotations=None, namespace="shop", **spec):
    ports = ports or [{"name": "http", "port": 80, "targetPort": 8080}]
    ports = [{"protocol": "TCP"} | port for port in ports]
    spec = {"type": "ClusterIP", "selector": {"app": "web"}, "ports": ports, **spec}
    return annotated(manifest("v1", "Service", name, namespace, spec=spec), NLB, annotations)
