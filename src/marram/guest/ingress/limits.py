"""What one object may ask for. AWS would refuse more, but only after much time and many writes."""

from marram.guest.ingress.problems import Problem

MOST_LISTENERS = 50
MOST_RULES = 100
MOST_PERMISSIONS = 500
"""In one security group."""
MOST_WARNINGS = 20


def check_count(subject: str, count: int, most: int, things: str) -> None:
    if count > most:
        raise Problem(f"{subject} has more than {most} {things}, which is the limit.")
