"""Refusals in the form of the OCI distribution specification, with ECR's messages."""

from marram.web.http import Response
from marram.web.json_bodies import json_response
from marram.wire.errors import AwsError

CODES = {
    "AccessDenied": ("DENIED", 403),
    "ExpiredToken": ("DENIED", 403),
    "InvalidClientTokenId": ("UNAUTHORIZED", 401),
    "RepositoryNotFoundException": ("NAME_UNKNOWN", 404),
    "ImageNotFoundException": ("MANIFEST_UNKNOWN", 404),
    "UploadNotFoundException": ("BLOB_UPLOAD_UNKNOWN", 404),
    "InvalidLayerPartException": ("BLOB_UPLOAD_INVALID", 416),
    "InvalidLayerException": ("DIGEST_INVALID", 400),
    "ImageDigestDoesNotMatchException": ("DIGEST_INVALID", 400),
    "InvalidParameterException": ("MANIFEST_INVALID", 400),
    "LayersNotFoundException": ("MANIFEST_BLOB_UNKNOWN", 400),
    "ReferencedImagesNotFoundException": ("MANIFEST_BLOB_UNKNOWN", 400),
    "ImageTagAlreadyExistsException": ("TAG_INVALID", 400),
    "ImageReferencedByManifestList": ("DENIED", 409),
    # Clients hide the message of a 5xx, and try again.
    "LimitExceededException": ("DENIED", 403),
    "ServerException": ("DENIED", 403),
    "ServiceUnavailable": ("UNAVAILABLE", 503),
}
"""For the codes of ECR's API. What only the registry refuses has its own code already."""


def refusal(error: AwsError, host: str) -> Response:
    code, status = CODES.get(error.code, (error.code, error.status or 400))
    body = {"errors": [{"code": code, "message": error.message}]}
    challenge = f'Basic realm="https://{host}/",service="ecr.amazonaws.com"'
    headers = {"www-authenticate": challenge} if status == 401 else {}
    return json_response(body, status, headers)
