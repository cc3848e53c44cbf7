"""The AWS API from a pod, as whichever role the SDK's own chain of credentials finds."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from marram.wire.errors import AwsError

Shape = dict[str, Any]

NO_ANSWER = "NoAnswer"
"""The code of an AwsError when the call may or may not have happened."""


class Aws:
    """Operations have botocore's names, such as `describe_volumes`. A failure is an AwsError."""

    def __init__(self, clients: dict[str, Any]) -> None:
        self._clients = clients

    async def call(self, service: str, operation: str, /, **request: Any) -> Shape:
        method = getattr(self._clients[service], operation)
        answer: Shape = await _in_thread(lambda: method(**request))
        return answer

    async def list(self, service: str, operation: str, key: str, /, **request: Any) -> list[Shape]:
        """The items under `key`, from every page."""
        pages = self._clients[service].get_paginator(operation).paginate(**request)
        items: list[Shape] = await _in_thread(lambda: pages.build_full_result().get(key, []))
        return items


def aws_from_pod(*services: str) -> Aws:
    """Its pod needs a writable /tmp."""
    bundle = Path(gettempdir(), "aws-ca.crt")
    bundle.write_text(os.environ["AWS_CA_CERTIFICATE"])
    session = botocore.session.get_session()
    # On the session, these also hold for the STS client that trades a web identity token.
    session.set_config_variable("ca_bundle", str(bundle))
    session.set_config_variable("region", os.environ["AWS_REGION"])
    session.set_config_variable("sts_regional_endpoints", "regional")
    # A client that was made with no credentials never looks again, so the pod starts over.
    if session.get_credentials() is None:
        raise SystemExit(
            "No AWS credentials. Give the add-on a role, by serviceAccountRoleArn or a pod "
            "identity, or let pods reach the node's metadata with a hop limit of 2."
        )
    config = Config(
        connect_timeout=5,
        read_timeout=30,
        # The work queue retries, and in the meantime says why.
        retries={"total_max_attempts": 2},
        # The service judges users' values, so that a bad one is a refusal and not a lack of answer.
        parameter_validation=False,
    )
    return Aws({name: session.create_client(name, config=config) for name in services})


async def _in_thread(work: Callable[[], Any]) -> Any:
    try:
        return await asyncio.to_thread(work)
    except ClientError as error:
        said = error.response["Error"]
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        raise AwsError(said.get("Code", ""), said.get("Message", ""), status) from None
    except BotoCoreError as error:
        raise AwsError(NO_ANSWER, str(error), 503) from None
