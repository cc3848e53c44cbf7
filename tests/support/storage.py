"""The EBS CSI add-on on a cluster, and the objects that use it."""

import json
import secrets
from contextlib import suppress

import pytest

from marram.kube.objects import manifest
from tests.support.addons import Addons
from tests.support.clusters import BUSYBOX
from tests.support.iam import new_role, trust
from tests.support.installation import until

ADDON = "aws-ebs-csi-driver"
DRIVER = "ebs.csi.aws.com"
POLICY = "arn:aws:iam::aws:policy/service-role/AmazonEBSCSIDriverPolicy"
SNAPSHOTS = "snapshot.storage.k8s.io/v1"
VALUES = {"defaultStorageClass": {"enabled": True}, "controller": {"extraVolumeTags": {"a": "$b"}}}


def driver_role(cluster):
    iam, issuer = cluster.marram.client("iam"), cluster.describe()["identity"]["oidc"]["issuer"]
    with suppress(iam.exceptions.EntityAlreadyExistsException):
        iam.create_open_id_connect_provider(Url=issuer, ClientIDList=["sts.amazonaws.com"])
    name, account = issuer.removeprefix("https://"), cluster.node_role["Arn"].split(":")[4]
    subject = "system:serviceaccount:kube-system:ebs-csi-controller-sa"
    federated = trust(
        {"Federated": f"arn:aws:iam::{account}:oidc-provider/{name}"},
        Action="sts:AssumeRoleWithWebIdentity",
        Condition={"StringEquals": {f"{name}:sub": subject}},
    )
    role = new_role(iam, f"ebs-{secrets.token_hex(4)}", federated)
    iam.attach_role_policy(RoleName=role["RoleName"], PolicyArn=POLICY)
    return role["Arn"]


def install_driver(cluster):
    """The add-on under an IRSA role, with its default class, `ebs-csi-default-sc`."""
    return Addons(cluster.eks, cluster.name, until).add(
        ADDON, serviceAccountRoleArn=driver_role(cluster), configurationValues=json.dumps(VALUES)
    )


@pytest.fixture(scope="session")
def ebs_driver(cluster):
    return install_driver(cluster)


def storage_class(name, parameters=None, **fields):
    fields = {"volumeBindingMode": "WaitForFirstConsumer", "allowVolumeExpansion": True} | fields
    body = {"provisioner": DRIVER, "parameters": parameters or {}, **fields}
    return manifest("storage.k8s.io/v1", "StorageClass", name, **body)


def claim(name, storage_class=None, size="1Gi", **spec):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}} | spec
    named = {} if storage_class is None else {"storageClassName": storage_class}
    return manifest("v1", "PersistentVolumeClaim", name, spec=spec | named)


def pod_with(name, node, *, mounts=(), devices=(), **spec):
    """Each claim is at /NAME, or if it is a raw device at /dev/NAME."""
    container = {
        "name": "main",
        "image": BUSYBOX,
        "command": ["sh", "-c", "trap exit TERM; sleep 9999 & wait"],
        "volumeMounts": [{"name": each, "mountPath": f"/{each}"} for each in mounts],
        "volumeDevices": [{"name": each, "devicePath": f"/dev/{each}"} for each in devices],
    }
    spec |= {
        "nodeSelector": {"kubernetes.io/hostname": node},
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
        "volumes": [
            {"name": each, "persistentVolumeClaim": {"claimName": each}}
            for each in (*mounts, *devices)
        ],
    }
    return manifest("v1", "Pod", name, spec=spec)
