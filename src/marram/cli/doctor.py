"""`marram doctor`."""

import sys
from dataclasses import asdict

from marram.cli.terminal import print_json, print_table
from marram.daemon.requirements import check_host
from marram.daemon.settings import load_settings


def doctor(*, json: bool = False) -> None:
    """Check this host, and say how to mend what is missing.

    Parameters
    ----------
    json
        Print the findings as JSON.
    """
    findings = check_host(load_settings())
    if json:
        print_json([asdict(finding) for finding in findings])
    else:
        rows: list[tuple[str, str, str]] = []
        for finding in findings:
            rows.append((finding.level, finding.name, finding.detail))
            if finding.remedy:
                rows.append(("", "", finding.remedy))
        print_table(rows)
    if any(finding.level == "error" for finding in findings):
        sys.exit(1)
