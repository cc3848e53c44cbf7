"""What a check reports."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from marram.gitops.globs import matches
from marram.gitops.platform import SETTINGS_FILE, Waiver

Severity = Literal["error", "warning", "unverified"]

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "unverified")
RULES = {
    "lost-value": "A bootstrap value is lost when Argo CD renders the root again.",
    "render": "An application cannot be rendered.",
    "cycle": "Applications create each other.",
    "hook-policy": "A hook that runs has no delete policy, or a hook names no phase.",
    "missing-secret": "A Secret, ConfigMap or service account is needed, and nothing makes it.",
    "missing-service": "A Service is named, and nothing makes it.",
    "missing-port": "A port is named that its Service or its pods do not have.",
    "dns-rewrite": "A CoreDNS rewrite matches every name.",
    "schema": "An object does not fit its schema, or its kind is not served.",
    "kind-before-crd": "A kind is used before its CRD exists.",
    "shared-object": "One object is in two applications.",
    "too-large": "An object is too large for client-side apply.",
    "unstable-render": "An object is different at each render.",
    "hook-order": "A pod needs what only a later phase makes.",
    "wave-order": "A pod needs what only a later wave makes.",
    "claim-order": "A claim waits for its first pod, which is in a later wave.",
    "project": "An application's project does not permit it.",
    "waiver": "A waiver matches no finding.",
}


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    application: str
    object: str
    message: str
    """The cause, and then the fix."""
    file: str = ""
    """In the checkout."""
    line: int = 0
    waived: str = ""
    """The waiver's reason."""

    @property
    def stops(self) -> bool:
        return self.severity == "error" and not self.waived


def waive(findings: Iterable[Finding], waivers: Sequence[Waiver]) -> list[Finding]:
    return [
        replace(finding, waived=next((w.reason for w in waivers if _covers(w, finding)), ""))
        for finding in findings
    ]


def about_waivers(findings: Sequence[Finding], waivers: Sequence[Waiver]) -> list[Finding]:
    """Those that match nothing, and so could only hide a fault that is yet to come."""
    return [
        Finding(
            "waiver",
            "warning",
            waiver.application,
            waiver.object,
            f"The waiver of {waiver.rule} ({waiver.reason}) matches no finding. Remove it.",
            SETTINGS_FILE,
        )
        for waiver in waivers
        if not any(_covers(waiver, finding) for finding in findings)
    ]


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    def key(each: Finding) -> tuple[int, int, str, str]:
        rank = list(RULES).index(each.rule)
        return SEVERITIES.index(each.severity), rank, each.application, each.object

    return sorted(dict.fromkeys(findings), key=key)


def some(names: Iterable[str], shown: int = 3) -> str:
    """`a, b and c`, or `a, b, c and 9 more`."""
    listed = list(dict.fromkeys(names))
    if len(listed) > shown + 1:
        listed[shown:] = [f"{len(listed) - shown} more"]
    return " and ".join(filter(None, (", ".join(listed[:-1]), *listed[-1:])))


def _covers(waiver: Waiver, finding: Finding) -> bool:
    return (
        waiver.rule == finding.rule
        and matches(waiver.application, finding.application)
        and matches(waiver.object.lower(), finding.object.lower())
        and matches(f"*{waiver.message}*", finding.message)
    )
