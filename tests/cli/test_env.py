import os
import subprocess

import pytest

REAL = {
    "AWS_ACCESS_KEY_ID": "real",
    "AWS_SECRET_ACCESS_KEY": "real",
    "AWS_SESSION_TOKEN": "real",
    "AWS_PROFILE": "real",
    "AWS_ROLE_ARN": "real",
    "AWS_WEB_IDENTITY_TOKEN_FILE": "real",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI": "real",
    "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "real",
    "AWS_ENDPOINT_URL": "real",
    "AWS_ENDPOINT_URL_EKS": "real",
    "AWS_ENDPOINT_URL_SOME_NEW_SERVICE": "real",
    "AWS_CONFIG_FILE": "real",
    "AWS_SHARED_CREDENTIALS_FILE": "real",
    "KUBECONFIG": "real",
}


def evaluate(lines):
    """Gives `eval`'s status in a POSIX shell, and makes the environment that it leaves ours."""
    script = 'eval "$1"; status=$?; /usr/bin/env -0; exit $status'
    done = subprocess.run(["/bin/sh", "-c", script, "sh", lines], capture_output=True, text=True)
    assert done.stderr == ""
    os.environ.clear()
    os.environ.update(pair.split("=", 1) for pair in done.stdout.split("\0") if pair)
    return done.returncode


def test_it_points_every_client_at_marram(marram, installed, home, cache):
    os.environ.update(REAL, CURL_CA_BUNDLE="real")
    assert evaluate(marram("env").out) == 0
    expected = {
        "AWS_ENDPOINT_URL": installed.endpoint,
        "AWS_ACCESS_KEY_ID": installed.access_key_id,
        "AWS_SECRET_ACCESS_KEY": installed.secret_access_key,
        "AWS_REGION": "eu-west-1",
        "AWS_DEFAULT_REGION": "eu-west-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(home.config),
        "AWS_SHARED_CREDENTIALS_FILE": str(home.credentials),
        "AWS_CA_BUNDLE": str(home.ca_bundle),
        "SSL_CERT_FILE": str(home.ca_bundle),
        "CURL_CA_BUNDLE": str(home.ca_bundle),
        "KUBECONFIG": str(home.kubeconfig),
    }
    assert {name: os.environ.get(name) for name in expected} == expected
    assert "real" not in os.environ.values()
    assert os.environ["PATH"].split(":")[0] == str(cache.kubectl().parent)
    assert os.environ["KUBECACHEDIR"].startswith(str(home.client))


def test_twice_is_the_same_as_once(marram, installed):
    os.environ.update(https_proxy="http://127.0.0.1:1", NO_PROXY="localhost")
    evaluate(marram("env").out)
    once = dict(os.environ)
    evaluate(marram("env").out)
    assert os.environ == once
    assert once["no_proxy"] == once["NO_PROXY"] == "localhost,.marram.internal"


def test_unset_undoes_it_even_with_broken_settings(marram, installed, home):
    path = os.environ["PATH"]
    evaluate(marram("env").out)
    home.settings_file.write_text("[")
    assert evaluate(marram("env", "--unset").out) == 0
    assert os.environ["PATH"] == path
    assert not [name for name in os.environ if name.startswith(("AWS_", "KUBE", "SSL_", "CURL_"))]


def test_a_variables_name_is_never_run(marram, installed, tmp_path):
    os.environ[f"AWS_ENDPOINT_URL_X;>{tmp_path}/ran"] = "1"
    assert evaluate(marram("env").out) == 0
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("arguments", "damage", "cause"),
    [
        ([], lambda home: home.connection_file.unlink(), "sudo marram up"),
        ([], lambda home: home.settings_file.write_text("region = "), "marram.toml"),
        ([], lambda home: os.environ.update(MARRAM_CACHE=str(home.root)), "sudo marram setup"),
        (["--no-such-option"], lambda home: None, "--no-such-option"),
    ],
)
def test_a_failure_leaves_no_way_to_a_real_account(
    marram, installed, home, arguments, damage, cause
):
    os.environ.update(REAL)
    damage(home)
    outcome = marram("env", *arguments)
    assert outcome.code != 0
    assert cause in outcome.err
    assert evaluate(outcome.out) == 1
    assert "real" not in os.environ.values()
    assert os.environ["AWS_ACCESS_KEY_ID"] == "marram-env-failed"
    assert os.environ["AWS_ENDPOINT_URL"].endswith(".invalid")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "KUBECONFIG"):
        assert os.environ[name] == os.devnull
