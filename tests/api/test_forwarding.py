"""Calls to services that Marram lacks, passed to an emulator on loopback."""

import gzip
import http.client
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest
from botocore.auth import S3SigV4Auth, S3SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials as BotocoreCredentials

from marram.api.dispatch import load_operations
from marram.api.operation import OPERATIONS
from marram.cloud.iam.operator import create_operator
from marram.cloud.installation import installation_of
from marram.wire.model import signing_name
from marram.wire.sigv4 import Credentials
from tests.support.cloud import botocore_session, refused

STORED = gzip.compress(b"stored")


class Emulator(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append((self.command, self.path, self.headers, body))
        status, headers, content = self.server.answer
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def emulator(cloud):
    with HTTPServer(("127.0.0.1", 0), Emulator) as server:
        server.seen, server.answer = [], (200, {}, b"")
        server.url = f"http://127.0.0.1:{server.server_port}"
        emulators = dict.fromkeys(("s3", "sqs", "sts"), server.url)
        cloud.transact(lambda tx: tx.update(installation_of(tx), emulators=emulators))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def send(cloud, signer, method, url, body=b"", *, sent=None):
    """Signs for `url`, whatever its host, and sends the request to the gateway."""
    keys = BotocoreCredentials(cloud.credentials.access_key_id, cloud.credentials.secret_access_key)
    request = AWSRequest(method, url, data=body)
    signer(keys, "s3", cloud.region).add_auth(request)
    parts = urlsplit(request.url)
    tls = ssl.create_default_context(cafile=cloud.ca_bundle)
    connection = http.client.HTTPSConnection(urlsplit(cloud.endpoint).netloc, context=tls)
    target = request.url.partition(parts.netloc)[2]
    connection.request(method, target, sent or body, {**request.headers, "Host": parts.netloc})
    status = connection.getresponse().status
    connection.close()
    return status


def test_a_missing_service_points_to_the_docs(cloud):
    with refused("UnsupportedOperationException", "docs/api.md"):
        cloud.client("sqs").list_queues()


def test_answers_and_errors_come_back_as_they_were_given(cloud, emulator):
    sqs = cloud.client("sqs")
    emulator.answer = 200, {"Content-Type": "application/x-amz-json-1.0"}, b'{"QueueUrl": "q"}'
    assert sqs.create_queue(QueueName="jobs")["QueueUrl"] == "q"
    ((_, _, headers, body),) = emulator.seen
    assert (headers["x-amz-target"], body) == ("AmazonSQS.CreateQueue", b'{"QueueName": "jobs"}')
    assert "/sqs/aws4_request" in headers["authorization"]
    emulator.answer = 400, {}, b'{"__type": "QueueDoesNotExist", "message": "gone"}'
    with refused("QueueDoesNotExist", "gone", 400):
        sqs.get_queue_url(QueueName="jobs")
    assert cloud.client("sts").get_caller_identity()["Account"] == cloud.account
    assert len(emulator.seen) == 2


def test_s3_keys_and_bodies_pass_unchanged(cloud, emulator, monkeypatch):
    s3, where = cloud.client("s3"), {"Bucket": "data", "Key": "a//../b c+é"}
    s3.put_object(**where, Body=b"hello")
    ((method, path, headers, body),) = emulator.seen
    assert (method, path) == ("PUT", "/data/a//../b%20c%2B%C3%A9")
    assert headers["content-encoding"] == "aws-chunked"
    assert body.startswith(b"5\r\nhello\r\n0\r\nx-amz-checksum-")
    s3.put_object(**where, Body=bytes(2 * 1024 * 1024))
    assert len(emulator.seen[-1][3]) > 2 * 1024 * 1024
    emulator.answer = 200, {"Content-Encoding": "gzip", "x-amz-meta-team": "blue"}, STORED
    found = s3.get_object(**where)
    assert (found["Body"].read(), found["Metadata"]) == (STORED, {"team": "blue"})
    assert s3.head_object(**where)["ContentLength"] == len(STORED)
    monkeypatch.setattr("marram.web.gateway.MAX_FORWARDED_BYTES", 1024)
    with refused("EntityTooLarge", "at most 1024 bytes"):
        s3.put_object(**where, Body=bytes(1024))


def test_a_bucket_in_the_host_name_moves_to_the_path(cloud, emulator):
    assert send(cloud, S3SigV4Auth, "GET", "https://a.b.s3.amazonaws.com/?list-type=2") == 200
    assert send(cloud, S3SigV4QueryAuth, "GET", "https://data.s3.eu-west-1.amazonaws.com/k") == 200
    listing, presigned = (path for _, path, _, _ in emulator.seen)
    assert listing == "/a.b?list-type=2"
    assert presigned.startswith("/data/k?X-Amz-Algorithm=")


def test_only_the_operators_verified_callers_reach_the_emulator(cloud, emulator):
    wrong = Credentials(cloud.credentials.access_key_id, "wrong")
    other = cloud.transact(lambda tx: create_operator(tx, "210987654321"))
    for keys, code in [
        (wrong, "SignatureDoesNotMatch"),
        (Credentials("AKIANOBODY", "wrong"), "InvalidAccessKeyId"),
        (other, "AccessDenied"),
    ]:
        with refused(code, status=403):
            cloud.client("s3", credentials=keys).list_buckets()
    url = "https://s3.amazonaws.com/data/k"
    assert send(cloud, S3SigV4Auth, "PUT", url, b"signed", sent=b"another") == 403
    assert emulator.seen == []
    assert send(cloud, S3SigV4Auth, "PUT", url, b"signed") == 200


def test_an_emulator_that_fails_is_a_502_that_names_it(cloud, emulator, monkeypatch):
    monkeypatch.setattr("marram.web.forwarding.MAX_ANSWER_BYTES", 4)
    emulator.answer = 200, {}, b"12345"
    with refused("BadGateway", "over the limit of 4 bytes", 502):
        cloud.client("sqs").list_queues()
    emulator.shutdown()
    emulator.server_close()
    with refused("BadGateway", f"forwards s3 to the emulator at {emulator.url}", 502):
        cloud.client("s3").list_buckets()


def test_signing_names_are_the_models():
    load_operations()
    for service in {"elbv2"} | {service for service, _ in OPERATIONS}:
        assert signing_name(service) == botocore_session().get_service_model(service).signing_name
