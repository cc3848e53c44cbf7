"""Short ways to set the scene through the ELBv2 API."""

NOT_FOUND = [{"Type": "fixed-response", "FixedResponseConfig": {"StatusCode": "404"}}]


def forward(group):
    return [{"Type": "forward", "TargetGroupArn": group}]


def weighted(weights, **config):
    groups = [{"TargetGroupArn": arn, "Weight": weight} for arn, weight in weights.items()]
    return [{"Type": "forward", "ForwardConfig": {"TargetGroups": groups, **config}}]


def redirect(**config):
    return [{"Type": "redirect", "RedirectConfig": {"StatusCode": "HTTP_301", **config}}]


def path(*patterns):
    return [{"Field": "path-pattern", "Values": list(patterns)}]


def attributes(pairs):
    return [{"Key": key, "Value": value} for key, value in pairs.items()]


def by_key(answer):
    return {item["Key"]: item["Value"] for item in answer["Attributes"]}
