"""What falls due with time: images, uploads, keys, certificates and logs."""

import hashlib
import json
from datetime import timedelta

from marram.cloud.acm.certificates import Certificate
from marram.cloud.ecr.records import Blob
from marram.cloud.installation import installation_of
from marram.cloud.kms.records import Key
from marram.cloud.logs.groups import LogGroup

REPOSITORY = {"repositoryName": "app"}


async def registry_story(world):
    ecr = world.aws.ecr
    await ecr.CreateRepository(**REPOSITORY)
    config = await _upload(world, b"{}")
    await ecr.CompleteLayerUpload(**REPOSITORY, uploadId=config, layerDigests=[_digest(b"{}")])
    await ecr.PutImage(**REPOSITORY, imageManifest=_manifest(b"{}"))
    await _upload(world, b"abandoned")
    selection = {"tagStatus": "any", "countType": "sinceImagePushed", "countUnit": "days"}
    rule = {"rulePriority": 1, "selection": selection | {"countNumber": 1}}
    policy = json.dumps({"rules": [rule | {"action": {"type": "expire"}}]})
    await ecr.PutLifecyclePolicy(**REPOSITORY, lifecyclePolicyText=policy)
    async with world.workflow("expire an image and an abandoned upload"):
        await world.restart_after(timedelta(days=7))
        await world.until(lambda tx: not tx.all(Blob))


async def keys_and_logs_story(world):
    aws = world.aws
    rotating, doomed = [(await aws.kms.CreateKey())["KeyMetadata"]["KeyId"] for _ in range(2)]
    await aws.kms.EnableKeyRotation(KeyId=rotating)
    await aws.kms.ScheduleKeyDeletion(KeyId=doomed)
    name = f"shop.{installation_of(world.service.records).domain}"
    await aws.acm.RequestCertificate(DomainName=name, KeyAlgorithm="EC_prime256v1")
    await aws.logs.CreateLogGroup(logGroupName="app")
    await aws.logs.PutRetentionPolicy(logGroupName="app", retentionInDays=1)
    async with world.workflow("rotate a key, delete one, and renew a certificate"):
        await world.restart_after(timedelta(days=366))
        await world.until(lambda tx: tx.find(Certificate).renewed and not tx.get(Key, doomed))
    async with world.workflow("delete a log group"):
        await aws.logs.DeleteLogGroup(logGroupName="app")
        await world.until(lambda tx: not tx.all(LogGroup))


async def _upload(world, data):
    id = (await world.aws.ecr.InitiateLayerUpload(**REPOSITORY))["uploadId"]
    await world.aws.ecr.UploadLayerPart(
        **REPOSITORY, uploadId=id, partFirstByte=0, partLastByte=len(data) - 1, layerPartBlob=data
    )
    return id


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def _manifest(config):
    kind = "application/vnd.oci.image"
    return json.dumps(
        {
            "schemaVersion": 2,
            "mediaType": f"{kind}.manifest.v1+json",
            "config": {
                "mediaType": f"{kind}.config.v1+json",
                "digest": _digest(config),
                "size": len(config),
            },
            "layers": [],
        }
    )
