"""Parses the policy that a key or a repository has of its own."""

import json
from dataclasses import replace
from functools import lru_cache

from marram.cloud.iam.policy.documents import Document, parse_policy
from marram.cloud.iam.policy.syntax import MalformedPolicy, load, members, one_or_more


@lru_cache(maxsize=256)
def parse_resource_policy(text: str, *, resource_implied: bool = False) -> Document:
    """Each statement is an identity policy's with a trust policy's Principal, and any Sid."""
    policy = members(load(text), "A policy")
    sources = [
        members(source, "A statement")
        for source in one_or_more(policy.get("Statement", []), "Statement")
    ]
    implied = {"Resource": "*"} if resource_implied else {}
    what = [
        implied | {k: v for k, v in s.items() if k not in ("Sid", "Principal")} for s in sources
    ]
    who = [{"Effect": "Allow", "Action": "sts:*", "Principal": s.get("Principal")} for s in sources]
    permissions = parse_policy(json.dumps(policy | {"Statement": what}))
    if unnamed := [n for n, source in enumerate(sources, 1) if not source.get("Principal")]:
        raise MalformedPolicy(f"Statement {unnamed[0]}: It must name a Principal.")
    trusts = parse_policy(json.dumps({"Statement": who}), trust=True)
    return tuple(
        replace(permission, principals=trust.principals)
        for permission, trust in zip(permissions, trusts, strict=True)
    )
