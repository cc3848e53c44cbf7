"""Manifests of small applications, for tests and benchmarks."""

from marram.kube.objects import manifest
from tests.support.clusters import BUSYBOX

ALB = "alb.ingress.kubernetes.io/"
ANY_NODE = {"tolerations": [{"operator": "Exists"}], "terminationGracePeriodSeconds": 0}


def site(name, namespace, text, replicas=1, linger=0):
    """A Deployment and a Service that answer `text`. A pod serves on for `linger` seconds."""
    container = {
        "name": "web",
        "image": BUSYBOX,
        "command": ["sh", "-c", f"echo {text} >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"],
        "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10},
    }
    if linger:
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": linger}}}
    pod = ANY_NODE | {"containers": [container], "terminationGracePeriodSeconds": linger + 1}
    ports = [{"port": 80, "targetPort": 8080}]
    return [
        manifest("apps/v1", "Deployment", name, namespace, spec=_pods(name, pod, replicas)),
        manifest(
            "v1", "Service", name, namespace, spec={"selector": {"app": name}, "ports": ports}
        ),
    ]


def ingress(name, namespace):
    backend = {"service": {"name": name, "port": {"number": 80}}}
    spec = {"ingressClassName": "alb", "defaultBackend": backend}
    made = manifest("networking.k8s.io/v1", "Ingress", name, namespace, spec=spec)
    made["metadata"]["annotations"] = {ALB + "scheme": "internet-facing", ALB + "target-type": "ip"}
    return made


def storage_class(name):
    settings = {"provisioner": "ebs.csi.aws.com", "volumeBindingMode": "WaitForFirstConsumer"}
    return manifest("storage.k8s.io/v1", "StorageClass", name, **settings)


def keeper(name, namespace, class_name, **pod):
    """A StatefulSet of one idle pod, with a volume at /data."""
    container = {
        "name": "keeper",
        "image": BUSYBOX,
        "command": ["sleep", "inf"],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    claim = {
        "storageClassName": class_name,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    spec = _pods(name, ANY_NODE | {"containers": [container], **pod}, 1)
    spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim}]
    return manifest("apps/v1", "StatefulSet", name, namespace, spec={"serviceName": name, **spec})


def hostname_of(cluster, kind, name, namespace):
    status = cluster.get(kind, name, f"--namespace={namespace}")["status"]
    return status["loadBalancer"].get("ingress", [{}])[0].get("hostname")


def _pods(name, pod, replicas):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod}
    return {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
