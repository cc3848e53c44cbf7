"""Whatever a rule holds, the real HAProxy takes it as text. That includes what the API refuses."""

import http.client
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

from hypothesis import given, settings
from hypothesis import strategies as st

from marram.cloud.elb.records import (
    BalancerAttributes,
    Condition,
    FixedResponse,
    Listener,
    ListenerAttributes,
    QueryPair,
    Redirect,
    Rule,
)
from marram.host.balancer_listeners import http_listener, preamble
from marram.host.balancer_text import Files
from marram.images.cache import Cache
from marram.linux.balancing import FOLDER
from tests.support.installation import CACHE

PORT = 18080
SYNTAX = [
    *"\"'\\$#%{}[]()|!,;^+.- \t\n\r",
    *("${HOME}", "$PATH", "%[src]", "%ci", "%%", "\\x41", "\\n", "\\1", "\\E", "(?i)", "é"),
    *(
        " if ",
        " || ",
        " }",
        "-i ",
        "-f /etc/passwd",
        "\nbackend x\n",
        "\r\nX-Injected: 1",
        "a",
        "Z",
    ),
]
seeded = settings(max_examples=15, derandomize=True, deadline=None, database=None)


def texts(without=""):
    pieces = [piece for piece in SYNTAX if not set(piece) & set(without)]
    text = st.lists(st.sampled_from(pieces), min_size=1, max_size=6).map("".join)
    return st.lists(text, min_size=8, max_size=16, unique_by=str.lower)


@contextmanager
def serving(cases, **attributes):
    """`cases` are pairs of conditions and an action. Case N is asked with the header `Case: N`."""
    common = {"load_balancer_id": "0", "path": ""}
    attributes = ListenerAttributes(**attributes)
    listener = Listener(id="0", protocol="HTTP", port=PORT, attributes=attributes, **common)
    numbered = [
        ((Condition(field="http-header", header="Case", values=(str(n),)), *conditions), action)
        for n, (conditions, action) in enumerate(cases)
    ]
    rules = [
        Rule(id=f"r{n}", listener_id="0", priority=n, conditions=each, action=action, **common)
        for n, (each, action) in enumerate([*numbered, ((), FixedResponse(status=404))])
    ]
    files, overall = Files(), BalancerAttributes()
    text = f"{preamble(overall)}\n{http_listener(listener, rules, [], overall, files)}\n"
    root = Cache(CACHE).layers(None)[-1]
    libraries = root / "usr/lib/x86_64-linux-gnu"
    loader = (libraries / "ld-linux-x86-64.so.2", "--library-path", libraries)
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as door:
        text = text.replace(FOLDER, folder).replace(f"bind :{PORT}", f"bind fd@{door.fileno()}")
        for name, content in (files | {"cfg": text}).items():
            Path(folder, name).write_bytes(content.encode())
        command = (*loader, root / "usr/sbin/haproxy", "-f", f"{folder}/cfg")
        with subprocess.Popen(command, pass_fds=[door.fileno()]) as haproxy:
            address = door.getsockname()
            door.close()
            try:
                yield lambda *arguments, **options: ask(address, *arguments, **options)
            finally:
                haproxy.kill()


def ask(address, case, target="/", host="example.com", header="Other: 1"):
    with closing(socket.create_connection(address, timeout=30)) as connection:
        lines = (f"GET {target} HTTP/1.1", f"Host: {host}", f"Case: {case}", header, "", "")
        connection.sendall("\r\n".join(lines).encode())
        response = http.client.HTTPResponse(connection)
        response.begin()
        response.body = response.read()
        return response


def matched(*conditions):
    return conditions, FixedResponse(status=200)


@seeded
@given(texts())
def test_a_body_and_a_redirect_come_back_as_they_were_given(values):
    bodies = [((), FixedResponse(status=200, body=value)) for value in values]
    redirects = [((), Redirect(status=302, path=f"/{value}", query="")) for value in values]
    with serving(bodies + redirects) as get:
        for n, value in enumerate(values):
            assert get(n).body == value.encode()
            redirect = get(len(values) + n)
            assert unquote(redirect.headers["Location"]) == unquote(
                f"http://example.com:{PORT}/{value}"
            )
            assert "X-Injected" not in redirect.headers


@seeded
@given(texts(without="\r\né\t"))
def test_a_header_is_matched_and_set_as_text(values):
    values, name = [f"<{value}>" for value in values], "a'#$%&+.^`|~"
    cases = [matched(Condition(field="http-header", header=name, values=(v,))) for v in values]
    headers = {f"X-{n}": value for n, value in enumerate(values)}
    with serving(cases, response_headers=headers) as get:
        for n, value in enumerate(values):
            response = get(n, header=f"{name}: {value}")
            assert (response.status, response.headers[f"X-{n}"]) == (200, value)
            assert get(n, header=f"{name}: {values[n - 1]}").status == 404


@seeded
@given(texts(without="\r\né\t #"))
def test_a_path_and_a_query_are_matched_as_text(values):
    values = list(dict.fromkeys(value.replace("?", "") for value in values))
    paths = [matched(Condition(field="path-pattern", values=(f"/-{v}",))) for v in values]
    pairs = [(QueryPair(key=value, value=value),) for value in values]
    with serving(paths + [matched(Condition(field="query-string", pairs=p)) for p in pairs]) as get:
        for n, value in enumerate(values):
            other = values[n - 1]
            assert [get(n, f"/-{each}").status for each in (value, other)] == [200, 404]
            queries = (f"/?x=1&{value}={each}" for each in (value, other))
            assert [get(len(values) + n, query).status for query in queries] == [200, 404]


@seeded
@given(texts())
def test_no_condition_can_change_what_other_requests_get(values):
    fields = ("host-header", "path-pattern", "http-request-method", "http-header")
    cases = [matched(Condition(field=f, header=v, values=(v,))) for v in values for f in fields]
    with serving([*cases, matched()]) as get:
        assert {get(n).status for n in range(len(cases))} == {404}
        assert get(len(cases)).status == 200


@seeded
@given(
    st.lists(st.text("ab*?", max_size=7), min_size=10, max_size=10),
    st.lists(st.text("abA", max_size=6), min_size=8, max_size=8),
)
def test_wildcards_match_what_a_shell_would(patterns, paths):
    cases = [matched(Condition(field="path-pattern", values=(f"/{p}",))) for p in patterns]
    with serving(cases) as get:
        for n, pattern in enumerate(patterns):
            for path in paths:
                assert (get(n, f"/{path}").status == 200) == fnmatchcase(path, pattern)


def test_a_long_path_does_not_exhaust_the_matcher():
    with serving([matched(Condition(field="path-pattern", values=("/*a*a*a*a*b*",)))]) as get:
        assert get(0, "/" + "a" * 15_000).status == 404
        assert get(0, "/" + "a" * 15_000 + "b").status == 200


def test_no_spelling_of_a_path_gets_round_its_rule():
    with serving([matched(Condition(field="path-pattern", values=("/admin/*",)))]) as get:
        same = ("/%61dmin/", "/./admin/x?y", "/a/../admin/", "/a/%2e%2E/admin/", "/../admin/%")
        others = ("/admin/../a", "/admin%2Fa", "/a?/../admin/", "/%2561dmin/", "//admin/%")
        assert [get(0, path).status for path in same] == [200] * len(same)
        assert [get(0, path).status for path in others] == [404] * len(others)


def test_a_source_is_matched_in_its_own_version_of_ip():
    blocks = ("127.1.2.3/8", "::/0")
    with serving([matched(Condition(field="source-ip", values=(b,))) for b in blocks]) as get:
        assert [get(0).status, get(1).status] == [200, 404]
