"""Policy documents, and callers who have them."""

import json
import secrets


def allow(action="*", resource="*", **elements):
    return {"Effect": "Allow", "Action": action, "Resource": resource, **elements}


def deny(action="*", resource="*", **elements):
    return allow(action, resource, **elements) | {"Effect": "Deny"}


def trust(principal, **elements):
    """A statement of a trust policy. A bare name is an AWS principal."""
    principal = {"AWS": principal} if isinstance(principal, str) else principal
    return {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": principal, **elements}


def policy(*statements):
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


def tags(**pairs):
    return [{"Key": key, "Value": value} for key, value in pairs.items()]


def new_user(iam, *statements, name=None, **settings):
    """Returns the user's ARN and its key in one dict, which `cloud.client` takes."""
    name = name or f"user-{secrets.token_hex(4)}"
    user = iam.create_user(UserName=name, **settings)["User"]
    if statements:
        iam.put_user_policy(UserName=name, PolicyName="own", PolicyDocument=policy(*statements))
    return user | iam.create_access_key(UserName=name)["AccessKey"]


def new_role(iam, name, *statements, **settings):
    """`statements` are those of its trust policy, which by default trusts EC2."""
    document = policy(*statements or [trust({"Service": "ec2.amazonaws.com"})])
    return iam.create_role(RoleName=name, AssumeRolePolicyDocument=document, **settings)["Role"]
