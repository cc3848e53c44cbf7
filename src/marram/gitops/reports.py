"""Findings as text, as JSON and as SARIF."""

import json
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from marram.gitops.findings import RULES, SEVERITIES, Finding

_WIDTH = 100
_LEVELS = {"error": "error", "warning": "warning", "unverified": "note"}


def as_text(findings: Sequence[Finding]) -> str:
    counts = Counter("waived" if each.waived else each.severity for each in findings)
    totals = [
        f"{counts[name]} {name}{'s' * (name in SEVERITIES[:2] and counts[name] != 1)}"
        for name in (*SEVERITIES, "waived")
        if counts[name] or name != "waived"
    ]
    ordered = sorted(findings, key=lambda each: bool(each.waived))
    return "\n\n".join([*map(_paragraph, ordered), ", ".join(totals)])


def _paragraph(finding: Finding) -> str:
    standing = "waived" if finding.waived else finding.severity
    lines = [f"{standing} {finding.rule}: {finding.application}: {finding.object}"]
    lines += textwrap.wrap(
        finding.waived or finding.message,
        _WIDTH,
        initial_indent="  ",
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    if finding.file:
        lines.append(f"  at {finding.file}" + (f":{finding.line}" if finding.line else ""))
    # The names are the tree's, and must not steer a terminal.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def as_json(findings: Sequence[Finding]) -> str:
    members = ("rule", "severity", "application", "object", "message")
    listed = [{name: getattr(f, name) for name in members} for f in findings if not f.waived]
    return json.dumps({"findings": listed}, indent=2)


def as_sarif(findings: Sequence[Finding], default_file: str) -> str:
    """SARIF 2.1.0. Code scanning needs a file for every result."""
    rules = [{"id": rule, "shortDescription": {"text": text}} for rule, text in RULES.items()]
    run = {
        "tool": {"driver": {"name": "marram", "rules": rules}},
        "results": [_result(each, default_file) for each in findings],
    }
    return json.dumps({"version": "2.1.0", "runs": [run]}, indent=2)


def _result(finding: Finding, default_file: str) -> dict[str, Any]:
    subject = f"{finding.application}: {finding.object}"
    place = {
        "artifactLocation": {"uri": quote(finding.file or default_file, errors="replace")},
        "region": {"startLine": finding.line or 1},
    }
    return {
        "ruleId": finding.rule,
        "level": _LEVELS[finding.severity],
        "message": {"text": f"{subject}: {finding.message}"},
        "locations": [{"physicalLocation": place, "logicalLocations": [{"name": subject}]}],
        "suppressions": [{"kind": "external", "justification": finding.waived}]
        * bool(finding.waived),
        "properties": {"severity": finding.severity},
    }
