"""Compiles a listener's rules. The first that matches answers, or sets `txn.pool`."""

import re
from collections.abc import Iterable, Iterator
from ipaddress import ip_network
from string import punctuation
from urllib.parse import quote

from marram.cloud.elb.records import (
    Condition,
    FixedResponse,
    Forward,
    Listener,
    QueryPair,
    Redirect,
    Rule,
)
from marram.host.balancer_text import Files, exactly, literal, matches, wildcards

GROUP_COOKIES = ("AWSALBTG", "AWSALBTGCORS")
DEFAULT_STICKY_SECONDS = 3600

# As on AWS, `/a/../%62` meets the rule for `/b`, and its target gets it as it was sent.
_NORMALIZE_URI = (
    "acl unusual var(txn.sent) -m found",
    "http-request set-var(txn.sent) pathq if { pathq -m sub % /. }",
    # Given a condition, HAProxy 3.0 would take this one for another normalizer.
    "http-request normalize-uri percent-decode-unreserved",
    "http-request normalize-uri path-strip-dot if unusual",
    "http-request normalize-uri path-strip-dotdot full if unusual",
)
_RESTORE_URI = ("http-request set-pathq %[var(txn.sent)] if unusual",)


def rule_lines(listener: Listener, rules: list[Rule], files: Files) -> Iterator[str]:
    fields = {condition.field for rule in rules for condition in rule.conditions}
    reads_uri = bool(fields & {"path-pattern", "query-string"})
    yield "acl routed var(txn.pool) -m found"
    yield from _NORMALIZE_URI if reads_uri else ()
    for rule in rules:
        holds = "if !routed"
        for number, condition in enumerate(rule.conditions):
            name = f"{rule.id}.{number}"
            yield from (f"acl {name} {test}" for test in _tests(condition))
            holds += f" {name}"
        match rule.action:
            case Forward():
                yield from _forward(rule.action, holds)
            case Redirect():
                yield from _redirect(rule.action, listener, holds)
            case FixedResponse():
                yield _fixed_response(rule.action, files, holds)
    yield from _RESTORE_URI if reads_uri else ()
    if any(isinstance(rule.action, Forward) and rule.action.sticky for rule in rules):
        sticky = "if { var(txn.sticky_seconds) -m found }"
        yield from set_cookies(GROUP_COOKIES, "%[be_name]", "%[var(txn.sticky_seconds)]", sticky)


def set_cookies(names: Iterable[str], value: str, seconds: str, when: str = "") -> Iterator[str]:
    for name in names:
        cross_site = "; SameSite=None; Secure" if name.endswith("CORS") else ""
        cookie = f"{name}={value}; Max-Age={seconds}; Path=/{cross_site}"
        yield f"http-response add-header Set-Cookie '{cookie}' {when}"


def _tests(condition: Condition) -> Iterator[str]:
    yield from (matches("query", _query(pair)) for pair in condition.pairs)
    for value in condition.values:
        match condition.field:
            case "host-header":
                yield matches("req.fhdr(host),host_only", rf"^{wildcards(value)}\z")
            case "path-pattern":
                yield matches("path", rf"^{wildcards(value)}\z", ignore_case=False)
            case "http-request-method":
                yield matches("method", rf"^{exactly(value)}\z", ignore_case=False)
            case "http-header":
                yield header_test("req", condition.header or "", wildcards(value, r"[^\r]") + r"\r")
            case "source-ip":
                # No client has IPv6, but HAProxy would find an IPv4 one in `::/0`.
                block = ip_network(value, strict=False)
                yield f"src {block}" if block.version == 4 else "always_false"


def header_test(side: str, name: str, start: str) -> str:
    """On the whole block of headers, since a fetch could not take every name as its argument."""
    return matches(f"{side}.hdrs", rf"(?:^|\n){exactly(name)}: {start}")


def _query(pair: QueryPair) -> str:
    key = wildcards("*" if pair.key is None else pair.key, "[^&=]", escapes=True)
    return rf"(?:^|&){key}={wildcards(pair.value, '[^&]', escapes=True)}(?:&|\z)"


def _forward(action: Forward, holds: str) -> Iterator[str]:
    def to(group_id: str, *tests: str) -> str:
        return " ".join([f"http-request set-var(txn.pool) str({group_id})", holds, *tests])

    if action.sticky:
        seconds = action.sticky_seconds or DEFAULT_STICKY_SECONDS
        yield f"http-request set-var(txn.sticky_seconds) int({seconds}) {holds}"
        for id in (group.target_group_id for group in action.groups):
            yield from (to(id, f"{{ req.cook({name}) -m str {id} }}") for name in GROUP_COOKIES)
    # Each group draws against those that follow it, so the last one takes what is left.
    left = sum(group.weight for group in action.groups)
    if left == 0:
        yield f"http-request return status 503 {holds}"
    for group in (group for group in action.groups if group.weight):
        draw = [f"{{ rand({left}) lt {group.weight} }}"] if group.weight < left else []
        yield to(group.target_group_id, *draw)
        left -= group.weight


def _redirect(action: Redirect, listener: Listener, holds: str) -> Iterator[str]:
    placeholders = {
        "#{protocol}": listener.protocol.lower(),
        "#{host}": "%[req.fhdr(host),host_only]",
        "#{port}": str(listener.port),
        "#{path}": "%[path,bytes(1)]",
        "#{query}": "%[query]",
    }

    def answer(template: str, when: str) -> str:
        parts = re.split(f"({'|'.join(map(re.escape, placeholders))})", template)
        location = "".join(placeholders.get(p) or literal(quote(p, punctuation)) for p in parts)
        return f"http-request return status {action.status} hdr Location {location} {when}"

    url = f"{action.protocol.lower()}://{action.host}:{action.port}{action.path}"
    if action.query == "#{query}":
        yield answer(f"{url}?{action.query}", holds + " { query,length gt 0 }")
        yield answer(url, holds)
    else:
        yield answer(f"{url}?{action.query}" if action.query else url, holds)


def _fixed_response(action: FixedResponse, files: Files, holds: str) -> str:
    kind = f"{action.content_type or 'text/plain'}; charset=utf-8"
    body = f"content-type '{kind}' file {files.path(action.body)}" if action.body else ""
    return f"http-request return status {action.status} {body} {holds}"
