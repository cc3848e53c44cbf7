import gzip

import pytest

from marram.guest.kubelet import merged, with_taints_joined
from marram.guest.user_data import UserData, parse

SCRIPT = b"#!/bin/sh\necho hello\n"
NODE_CONFIG = b"""---
apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  cluster: {name: demo}
  kubelet:
    flags: [--node-labels=a=b]
    config: {maxPods: 7}
"""
MULTIPART = b"""MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="//"

--//
Content-Type: application/node.eks.aws

%s
--//
Content-Type: text/x-shellscript; charset="us-ascii"

%s
--//--
""" % (NODE_CONFIG, SCRIPT)
NODE = {"cluster": "demo", "kubelet_flags": ["--node-labels=a=b"], "kubelet_config": {"maxPods": 7}}

AS_SAVED = {
    "clean": lambda text: text,
    "windows": lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
    "blank first line": lambda text: b"\n" + text,
    "gzip": gzip.compress,
}


@pytest.mark.parametrize("saved", AS_SAVED.values(), ids=AS_SAVED)
def test_each_form_reads_the_same_however_it_was_saved(saved):
    assert parse(saved(b"")) == UserData()
    assert parse(saved(SCRIPT)) == UserData([SCRIPT])
    assert parse(saved(NODE_CONFIG)) == UserData(**NODE)
    assert parse(saved(MULTIPART)) == UserData([SCRIPT], **NODE)


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"#cloud-config\npackages: [git]\n", "no cloud-init"),
        (b"echo no interpreter line", "neither a #! script"),
        (SCRIPT.decode().encode("utf-16"), "neither a #! script"),
        (gzip.compress(SCRIPT, mtime=0)[:15], "not valid gzip"),
        (NODE_CONFIG.replace(b"[--node-labels=a=b]", b"--v=2"), "flags must be a list"),
        (NODE_CONFIG + b"\tbad: [", "malformed"),
        (NODE_CONFIG.replace(b"maxPods", b"2026-01-01"), "keys must be"),
        (NODE_CONFIG.replace(b"{maxPods: 7}", b"&own {again: *own}"), "Circular reference"),
        pytest.param(NODE_CONFIG.replace(b"7", b"[" * 600), "nested too deeply", id="deep YAML"),
        pytest.param(b"Content-Type: message/rfc822\n\n" * 2000, "too deeply", id="deep MIME"),
        (b"apiVersion: node.eks.aws/v1alpha1\nspec:\n  containerd: {}\n", "containerd is not"),
    ],
)
def test_what_is_not_acted_on_is_named(raw, cause):
    data = parse(raw)
    (problem,) = data.problems
    assert cause in problem
    assert (data.scripts, data.cluster) == ([], None)


def test_node_configs_merge_key_by_key_and_their_taints_add_up():
    own = {"evictionHard": {"memory.available": "100Mi", "nodefs.available": "10%"}}
    assert merged(own, {"evictionHard": {"nodefs.available": "1%"}}) == {
        "evictionHard": {"memory.available": "100Mi", "nodefs.available": "1%"}
    }
    flags = ["--register-with-taints=a=:NoSchedule", "-v=2", "--register-with-taints=b=:NoExecute"]
    assert with_taints_joined(flags) == [
        "-v=2",
        "--register-with-taints=a=:NoSchedule,b=:NoExecute",
    ]
