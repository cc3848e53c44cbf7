"""The launch template of a node group, with its user data and what SSH needs."""

import base64
import json
from email.mime.application import MIMEApplication
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from pathlib import Path
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_ssh_public_key

from marram.assembly.clients import listed, tolerating
from marram.assembly.eksctl.config import (
    AdditionalVolume,
    Group,
    SelfManagedGroup,
    Ssh,
    Volume,
)
from marram.assembly.eksctl.parts import Parts, given
from marram.assembly.errors import AssemblyError
from marram.assembly.tags import FROM_FILE, as_pairs, tagged, where
from marram.assembly.waiting import Description

_GROUP_NAME = "alpha.eksctl.io/nodegroup-name"
_LONGEST_KEY = 16 * 1024


def node_labels(parts: Parts, group: Group) -> dict[str, str]:
    return {**group.labels, FROM_FILE: parts.cluster, _GROUP_NAME: group.name}


def group_tags(parts: Parts, group: Group) -> dict[str, str]:
    kind = "unmanaged" if isinstance(group, SelfManagedGroup) else "managed"
    ours = {_GROUP_NAME: group.name, "alpha.eksctl.io/nodegroup-type": kind}
    return {**parts.shared_tags, **group.tags, **ours}


def template_data(parts: Parts, group: Group) -> dict[str, Any]:
    """What the file alone settles."""
    name = group.instance_name or f"{parts.cluster}-{group.name}-Node"
    name = f"{group.instance_prefix}-{name}" if group.instance_prefix else name
    tags = as_pairs({"Name": name, **group_tags(parts, group)})
    needs_tokens = group.disable_imdsv1 or group.disable_pod_imds
    data = given(
        ImageId=group.image_id,
        BlockDeviceMappings=[_mapping(each) for each in (group, *group.additional_volumes)],
        MetadataOptions={
            "HttpTokens": "required" if needs_tokens else "optional",
            "HttpPutResponseHopLimit": 1 if group.disable_pod_imds else 2,
        },
        UserData=base64.b64encode(_user_data(parts, group)).decode(),
        TagSpecifications=[
            {"ResourceType": kind, "Tags": tags}
            for kind in ("instance", "volume", "network-interface")
        ],
        EbsOptimized=group.ebs_optimized,
        Monitoring={"Enabled": group.enable_detailed_monitoring},
    )
    if isinstance(group, SelfManagedGroup):
        credits = group.cpu_credits and {"CpuCredits": group.cpu_credits}
        data |= given(InstanceType=group.types[0], CreditSpecification=credits)
    return data


def public_key(ssh: Ssh) -> bytes:
    path = ssh.public_key_path or "~/.ssh/id_rsa.pub"
    try:
        if ssh.public_key:
            key = ssh.public_key.encode()
        else:
            with Path(path).expanduser().open("rb") as file:
                key = file.read(_LONGEST_KEY)
        load_ssh_public_key(key.strip())
    except (OSError, RuntimeError) as error:
        raise AssemblyError(f"the public key cannot be read: {error}") from None
    except (ValueError, UnsupportedAlgorithm):
        source = "publicKey" if ssh.public_key else path
        raise AssemblyError(f"{source} is not a public key in OpenSSH's format") from None
    return key.strip()


def make_template(
    parts: Parts, cluster: Description, vpc_cidr: str, group: Group, more: dict[str, Any]
) -> tuple[str, str]:
    """Returns its id and its version. `more` has further members of its data."""
    ec2, name = parts.aws.ec2, parts.name("nodes", group.name)
    network = cluster["resourcesVpcConfig"]
    group_ids = [network["clusterSecurityGroupId"], *group.security_groups.attach_ids]
    data: Any = template_data(parts, group) | more | {"SecurityGroupIds": group_ids}
    if group.ssh.is_on:
        group_ids.append(_ssh_group(parts, name, network["vpcId"], vpc_cidr, group))
        data["KeyName"] = group.ssh.public_key_name or _import_key(parts, name, group.ssh)
    named = [where("launch-template-name", name)]
    # One that is left from a run that failed may have what the file no longer does.
    for left in listed(ec2.describe_launch_templates, "LaunchTemplates", Filters=named):
        id = left["LaunchTemplateId"]
        newer = ec2.create_launch_template_version(LaunchTemplateId=id, LaunchTemplateData=data)
        return id, str(newer["LaunchTemplateVersion"]["VersionNumber"])
    tags = tagged("launch-template", parts.cluster, parts.tags)
    made = ec2.create_launch_template(
        LaunchTemplateName=name, LaunchTemplateData=data, TagSpecifications=tags
    )
    return made["LaunchTemplate"]["LaunchTemplateId"], "1"


def _mapping(volume: Volume) -> dict[str, Any]:
    ebs = given(
        VolumeSize=volume.volume_size,
        VolumeType=volume.volume_type,
        Encrypted=volume.volume_encrypted,
        KmsKeyId=volume.volume_kms_key_id,
        Iops=volume.volume_iops,
        Throughput=volume.volume_throughput,
        SnapshotId=volume.snapshot_id if isinstance(volume, AdditionalVolume) else None,
    )
    return {"DeviceName": volume.volume_name or "/dev/xvda", "Ebs": ebs}


def _user_data(parts: Parts, group: Group) -> bytes:
    """EKS adds a managed group's labels and taints by itself."""
    config: dict[str, Any] = given(maxPods=group.max_pods_per_node or None)
    flags = []
    if isinstance(group, SelfManagedGroup):
        config |= given(clusterDNS=group.cluster_dns and [group.cluster_dns])
        config |= group.kubelet_extra_config
        labels = (f"{key}={value}" for key, value in node_labels(parts, group).items())
        flags.append(f"--node-labels={','.join(labels)}")
        if taints := [f"{each.key}={each.value}:{each.effect}" for each in group.taints]:
            flags.append(f"--register-with-taints={','.join(taints)}")
    spec = {"cluster": {"name": parts.cluster}, "kubelet": given(config=config, flags=flags)}
    node_config = {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec}
    # No part can hold the boundary, since all are in base64.
    message = MIMEMultipart(boundary="=marram=")
    for command in group.pre_bootstrap_commands:
        message.attach(MIMEText(f"#!/bin/bash\n{command}\n", "x-shellscript", "utf-8"))
    message.attach(MIMEApplication(json.dumps(node_config).encode(), "node.eks.aws"))
    return message.as_bytes()


def _import_key(parts: Parts, name: str, ssh: Ssh) -> str:
    tags = tagged("key-pair", parts.cluster, parts.tags)
    with tolerating("InvalidKeyPair.Duplicate"):
        parts.aws.ec2.import_key_pair(
            KeyName=name, PublicKeyMaterial=public_key(ssh), TagSpecifications=tags
        )
    return name


def _ssh_group(parts: Parts, name: str, vpc_id: str, vpc_cidr: str, group: Group) -> str:
    ec2, this_one = parts.aws.ec2, [where("vpc-id", vpc_id), where("group-name", name)]
    found: list[Any] = ec2.describe_security_groups(Filters=this_one)["SecurityGroups"] or [
        ec2.create_security_group(
            GroupName=name,
            Description=f"SSH to the nodes of {group.name}",
            VpcId=vpc_id,
            TagSpecifications=tagged("security-group", parts.cluster, parts.tags),
        )
    ]
    rule: Any = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22}
    if sources := group.ssh.source_security_group_ids:
        rule["UserIdGroupPairs"] = [{"GroupId": each} for each in sources]
    else:
        rule["IpRanges"] = [{"CidrIp": vpc_cidr if group.private_networking else "0.0.0.0/0"}]
    group_id: str = found[0]["GroupId"]
    with tolerating("InvalidPermission.Duplicate"):
        ec2.authorize_security_group_ingress(GroupId=group_id, IpPermissions=[rule])
    return group_id
