"""For what runs on nodes: drivers, agents and the pulling of images."""

from typing import Any

from marram.cloud.iam.aws_managed.writing import PULL, allow, linked_roles_for, policy, tagging_on

READ_IMAGES = f"""
    {PULL} BatchCheckLayerAvailability DescribeImageScanFindings DescribeImages
    DescribeRepositories GetLifecyclePolicy GetLifecyclePolicyPreview GetRepositoryPolicy
    ListImages ListTagsForResource
"""
WRITE_TRACES = """
    GetSamplingRules GetSamplingStatisticSummaries GetSamplingTargets PutTelemetryRecords
    PutTraceSegments
"""
INSTANCES, SNAPSHOTS, VOLUMES = (
    f"arn:aws:ec2:*:*:{kind}/*" for kind in ("instance", "snapshot", "volume")
)
VOLUME_MARKS = {"ebs.csi.aws.com/cluster": "true", "CSIVolumeName": "*"}
SNAPSHOT_MARKS = {"ebs.csi.aws.com/cluster": "true", "CSIVolumeSnapshotName": "*"}
EFS_MARK = "efs.csi.aws.com/cluster"


def _if_marked(action: str, on: str, tags: str, marks: dict[str, str]) -> list[dict[str, Any]]:
    """Any one of the marks is enough."""
    return [
        allow(ec2=action, on=on, when={"StringLike": {f"{tags}/{key}": value}})
        for key, value in marks.items()
    ]


POLICIES = [
    policy(
        "AmazonEC2ContainerRegistryReadOnly",
        "Pull images, and read everything about repositories.",
        allow(ecr=READ_IMAGES),
    ),
    policy(
        "AmazonEC2ContainerRegistryPullOnly",
        "Pull images.",
        allow(ecr=f"{PULL} BatchImportUpstreamImage"),
    ),
    policy(
        "AmazonEC2ContainerRegistryPowerUser",
        "Push and pull images.",
        allow(
            ecr=f"{READ_IMAGES} CompleteLayerUpload InitiateLayerUpload PutImage UploadLayerPart"
        ),
    ),
    policy(
        "AmazonEC2ContainerRegistryFullAccess",
        "Do anything in ECR.",
        allow(cloudtrail="LookupEvents", ecr="*"),
        linked_roles_for("replication.ecr"),
    ),
    policy(
        "AmazonElasticContainerRegistryPublicReadOnly",
        "Pull public images.",
        allow(ecr_public="BatchCheckLayerAvailability Describe* Get*", sts="GetServiceBearerToken"),
    ),
    policy(
        "AmazonEBSCSIDriverPolicy",
        "For the EBS CSI driver: attach volumes, and make and delete those that bear its tags.",
        allow(
            ec2="""
                DescribeAvailabilityZones DescribeInstanceTypes DescribeInstances DescribeSnapshots
                DescribeTags DescribeVolumeStatus DescribeVolumes DescribeVolumesModifications
            """
        ),
        allow(ec2="AttachVolume DetachVolume", on=INSTANCES),
        allow(ec2="AttachVolume CreateSnapshot DeleteTags DetachVolume ModifyVolume", on=VOLUMES),
        allow(ec2="CreateVolume DeleteTags EnableFastSnapshotRestores", on=SNAPSHOTS),
        tagging_on("CreateSnapshot CreateVolume") | {"Resource": [SNAPSHOTS, VOLUMES]},
        *_if_marked("CreateVolume", VOLUMES, "aws:RequestTag", VOLUME_MARKS),
        *_if_marked("CreateSnapshot", SNAPSHOTS, "aws:RequestTag", SNAPSHOT_MARKS),
        *_if_marked("DeleteSnapshot", SNAPSHOTS, "ec2:ResourceTag", SNAPSHOT_MARKS),
        *_if_marked(
            "DeleteVolume",
            VOLUMES,
            "ec2:ResourceTag",
            VOLUME_MARKS | {"kubernetes.io/created-for/pvc/name": "*"},
        ),
        path="/service-role/",
    ),
    policy(
        "AmazonEFSCSIDriverPolicy",
        "For the EFS CSI driver: make and delete the access points that bear its tag.",
        allow(
            ec2="DescribeAvailabilityZones",
            elasticfilesystem="DescribeAccessPoints DescribeFileSystems DescribeMountTargets",
        ),
        allow(
            elasticfilesystem="CreateAccessPoint TagResource",
            when={"Null": {f"aws:RequestTag/{EFS_MARK}": "false"}},
        ),
        allow(
            elasticfilesystem="DeleteAccessPoint",
            when={"Null": {f"aws:ResourceTag/{EFS_MARK}": "false"}},
        ),
        path="/service-role/",
    ),
    policy(
        "AmazonSSMManagedInstanceCore",
        "For an instance's role: be managed by Systems Manager, and read parameters.",
        allow(
            ec2messages="""
                AcknowledgeMessage DeleteMessage FailMessage GetEndpoint GetMessages SendReply
            """,
            ssm="""
                DescribeAssociation DescribeDocument GetDeployablePatchSnapshotForInstance
                GetDocument GetManifest GetParameter GetParameters ListAssociations
                ListInstanceAssociations PutComplianceItems PutConfigurePackageResult PutInventory
                UpdateAssociationStatus UpdateInstanceAssociationStatus UpdateInstanceInformation
            """,
            ssmmessages="CreateControlChannel CreateDataChannel OpenControlChannel OpenDataChannel",
        ),
    ),
    policy(
        "CloudWatchAgentServerPolicy",
        "For the CloudWatch agent: send metrics, logs and traces.",
        allow(
            cloudwatch="PutMetricData",
            ec2="DescribeTags DescribeVolumes",
            logs="""
                CreateLogGroup CreateLogStream DescribeLogGroups DescribeLogStreams PutLogEvents
                PutRetentionPolicy
            """,
            xray=WRITE_TRACES,
        ),
        allow(ssm="GetParameter", on="arn:aws:ssm:*:*:parameter/AmazonCloudWatch-*"),
    ),
    policy("AWSXrayWriteOnlyAccess", "Send traces.", allow(xray=WRITE_TRACES)),
    policy("AWSXRayDaemonWriteAccess", "Send traces.", allow(xray=WRITE_TRACES)),
    policy("AmazonPrometheusRemoteWriteAccess", "Send metrics.", allow(aps="RemoteWrite")),
]
