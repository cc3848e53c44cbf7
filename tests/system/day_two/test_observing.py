"""The real service's audit log, events and metrics, through a `kill -9`."""

import json
import os
import signal
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import httpx
from botocore.exceptions import BotoCoreError

from tests.support.ec2 import instances, run
from tests.support.installation import is_alive, until


def test_every_answered_call_is_audited_and_explained_after_a_kill(marram, ec2):
    (instance,) = run(ec2, InstanceType="t3.nano")
    id, answered = instance["InstanceId"], []

    def tag_until_cut_off(worker):
        with suppress(BotoCoreError):
            for number in count():
                tags = [{"Key": f"worker-{worker}", "Value": str(number)}]
                answer = ec2.create_tags(Resources=[id], Tags=tags)
                answered.append(answer["ResponseMetadata"]["RequestId"])

    def explain():
        return json.loads(marram.marram("explain", id, "--json"))

    try:
        until(lambda: explain()["resource"]["state"] == "running")
        assert any(event["source"] == f"machine/{id}" for event in explain()["events"])
        pid = marram.status()["pid"]
        with ThreadPoolExecutor(3) as pool:
            workers = [pool.submit(tag_until_cut_off, worker) for worker in range(3)]
            try:
                until(lambda: len(answered) > 30)
            finally:
                os.kill(pid, signal.SIGKILL)
        until(lambda: not is_alive(pid))
        marram.marram("up")
        for worker in workers:
            worker.result()

        files = (marram.home.state / "audit").glob("*/changes*.jsonl")
        entries = [json.loads(line) for file in files for line in file.read_text().splitlines()]
        assert set(answered) <= {entry.get("requestID") for entry in entries}
        assert "ec2:CreateTags by arn:aws:iam::" in marram.marram("explain", id)

        target = marram.home.connection()
        tls = ssl.create_default_context(cafile=marram.home.ca_certificate)
        with httpx.Client(base_url=target.endpoint, verify=tls, trust_env=False, timeout=60) as web:
            assert web.get("/marram/admin/metrics").status_code == 403
            web.auth = target.access_key_id, target.secret_access_key
            figures = web.get("/marram/admin/metrics").text
        assert 'marram_resources{kind="instance",state="running"}' in figures
        assert 'marram_reconcile_passes_total{reconciler="machines"}' in figures
    finally:
        marram.marram("up")
        ec2.terminate_instances(InstanceIds=[id])
    until(lambda: instances(ec2, InstanceIds=[id])[0]["State"]["Name"] == "terminated")
