"""Real git and Helm, against private repositories that the tests serve on loopback."""

import base64
import gzip
import json
import os
import ssl
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import pytest

from marram.gitops.credentials import SECRET_TYPE, Credentials
from marram.gitops.errors import Unavailable
from marram.gitops.urls import same_repository
from marram.gitops.versions import newest_allowed
from tests.support import certificates, registry
from tests.support.archives import tar
from tests.support.platforms import CHART, core, write

LOGIN = {"username": "reader", "password": "open sesame"}


class Private(SimpleHTTPRequestHandler):
    def send_head(self):
        expected = base64.b64encode(":".join(LOGIN.values()).encode()).decode()
        if self.headers["authorization"] == f"Basic {expected}" or "/public/" in self.path:
            return super().send_head()
        self.send_response(401)
        self.send_header("www-authenticate", 'Basic realm="tests"')
        return self.end_headers()

    def guess_type(self, path):
        return registry.MANIFEST if "/manifests/" in path else "application/octet-stream"

    def log_message(self, *_):
        pass


@pytest.fixture
def host(bench, tmp_path, monkeypatch):
    """Serves tmp_path over TLS, to a renderer that trusts it."""
    made = certificates.made("localhost", "localhost", authority=True)
    write(tmp_path, {"tls.pem": made.pem + made.key_pem()})
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "tls.pem")
    monkeypatch.setenv("HOME", str(tmp_path))
    bench.repositories.credentials = Credentials(authorities={"localhost": made.pem.decode()})
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Private, directory=tmp_path)) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"localhost:{server.server_port}"
        server.shutdown()


def log_in(bench, kind, url):
    data = {key: base64.b64encode(v.encode()).decode() for key, v in (LOGIN | {"url": url}).items()}
    secret = core("Secret", "login", labels={SECRET_TYPE: kind}, data=data)
    authorities = bench.repositories.credentials.authorities
    bench.repositories.credentials = Credentials([secret], authorities=authorities)


def commit(folder, name, *tags):
    def git(*arguments):
        who = ("-c", "user.name=Tests", "-c", "user.email=tests@example.test")
        environment = {"PATH": os.environ["PATH"]}
        return subprocess.check_output(
            ["git", *who, *arguments], cwd=folder, env=environment, text=True
        )

    write(folder, {"app/it.yaml": [core("Secret", name)]})
    git("init", "--quiet", "--initial-branch=main")
    git("add", ".")
    git("commit", "--quiet", "--message", name)
    for tag in tags:
        git("tag", "--annotate", "--message", tag, tag)
    git("update-server-info")
    return git("rev-parse", "HEAD").strip()


def rendered_name(bench, **source):
    rendered = bench.render(source=source)
    return rendered.objects[0]["metadata"]["name"], rendered.revisions[0]


def test_a_git_source_is_read_at_its_revision(bench, tmp_path):
    folder = tmp_path / "origin"
    first, second = commit(folder, "first", "v1.0.0"), commit(folder, "second", "v2.0.0")
    at = partial(rendered_name, bench, repoURL=folder.as_uri())
    for revision in ("v1.0.0", "1.*", first, first[:8]):
        assert at(targetRevision=revision) == ("first", first)
    assert at() == ("second", second)
    third = commit(folder, "third")
    assert at() == ("second", second)
    bench.repositories.refresh()
    assert at(targetRevision="main") == ("third", third)
    with pytest.raises(Unavailable, match="no branch or tag absent"):
        at(targetRevision="absent")


def test_a_private_git_repository_takes_a_login_by_its_prefix(bench, host, tmp_path):
    made, url = commit(tmp_path / "team/origin", "private"), f"https://{host}/team/origin/.git"
    log_in(bench, "repo-creds", f"https://{host}/other-team")
    with pytest.raises(Unavailable, match="cannot be fetched"):
        rendered_name(bench, repoURL=url)
    log_in(bench, "repo-creds", f"https://{host}/team")
    assert rendered_name(bench, repoURL=url) == ("private", made)


def packaged():
    template = json.dumps(core("Secret", "{{ .Chart.Name }}")).encode()
    return gzip.compress(
        tar({"chart/Chart.yaml": CHART.encode(), "chart/templates/it.yaml": template})
    )


def serve_index(folder):
    entry = {"apiVersion": "v2", "name": "chart", "version": "1.0.0", "urls": ["chart-1.0.0.tgz"]}
    index = {"apiVersion": "v1", "entries": {"chart": [entry]}}
    write(folder, {"index.yaml": [index], "chart-1.0.0.tgz": packaged()})


def test_a_chart_is_pulled_once_from_a_private_repository(bench, host, tmp_path):
    serve_index(tmp_path / "charts")
    source = {"repoURL": f"https://{host}/charts", "chart": "chart", "path": ""}
    log_in(bench, "repository", source["repoURL"])
    assert rendered_name(bench, **source, targetRevision="1.*") == ("chart", "1.0.0")
    (tmp_path / "charts/index.yaml").unlink()
    assert rendered_name(bench, **source, targetRevision="1.0.0") == ("chart", "1.0.0")
    with pytest.raises(Unavailable, match="cannot be fetched"):
        rendered_name(bench, **source, targetRevision="2.0.0")


def test_a_repositorys_password_is_in_no_programs_arguments(bench, host, tmp_path):
    serve_index(tmp_path / "charts")
    source = {"repoURL": f"https://{host}/charts", "chart": "chart", "path": ""}
    log_in(bench, "repository", source["repoURL"])
    with mock.patch("subprocess.Popen", wraps=subprocess.Popen) as started:
        assert rendered_name(bench, **source, targetRevision="1.*") == ("chart", "1.0.0")
    commands = str([call.args for call in started.call_args_list])
    assert "pull" in commands and LOGIN["password"] not in commands


def test_a_dependency_is_fetched_from_its_repository(bench, host, tmp_path, monkeypatch):
    serve_index(tmp_path / "public")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "tls.pem"))
    needed = {"name": "chart", "version": "1.0.0", "repository": f"https://{host}/public"}
    about = {"apiVersion": "v2", "name": "app", "version": "1.0.0", "dependencies": [needed]}
    bench.write({"app/Chart.yaml": [about]})
    assert rendered_name(bench) == ("chart", "")


def test_a_chart_is_pulled_from_a_private_registry(bench, host, tmp_path):
    config, archive = b'{"name": "chart", "version": "1.0.0"}', packaged()
    listed = registry.manifest(
        config=registry.descriptor(config, "application/vnd.cncf.helm.config.v1+json"),
        layers=[
            registry.descriptor(archive, "application/vnd.cncf.helm.chart.content.v1.tar+gzip")
        ],
    )
    files = {f"blobs/{registry.digest(each)}": each for each in (config, archive)}
    files |= {f"manifests/{name}": listed for name in ("1.0.0", registry.digest(listed))}
    write(tmp_path / "v2/team/chart", files)
    log_in(bench, "repo-creds", f"{host}/team")
    source = {"repoURL": f"{host}/team", "chart": "chart", "targetRevision": "1.0.0"}
    assert rendered_name(bench, **source) == ("chart", "1.0.0")
    whole = {"repoURL": f"oci://{host}/team/chart", "path": ".", "targetRevision": "1.0.0"}
    assert rendered_name(bench, **whole) == ("chart", "1.0.0")


def test_a_silent_host_is_asked_once_and_a_password_is_never_shown(bench):
    for chart in ("one", "two"):
        with pytest.raises(Unavailable, match="does not answer") as refusal:
            bench.render(
                source={"repoURL": "https://me:hunter2@127.0.0.1:1/charts", "chart": chart}
            )
        assert "hunter2" not in str(refusal.value)
    assert bench.runs == ["helm"]


def test_a_repository_has_many_spellings():
    url = "https://git.example.test/Team/platform.git"
    assert same_repository(url, "git@git.example.test:team/platform")
    assert same_repository(url, "ssh://git@git.example.test:22/team/platform.git/")
    assert not same_repository(url, "https://git.example.test/team/platform-values.git")


@pytest.mark.parametrize(
    ("constraint", "tag"),
    [
        ("1.2.*", "v1.2.10"),
        ("~1.2.3", "v1.2.10"),
        ("^1.2", "1.3.0"),
        (">= 1, <2 || 0.x", "1.3.0"),
        ("main", None),
    ],
)
def test_a_range_chooses_the_newest_release(constraint, tag):
    assert newest_allowed(constraint, ["v1.2.9", "v1.2.10", "1.3.0", "1.4.0-rc1", "2.0.0"]) == tag
