"""What the injecting webhook adds to a pod, and what it leaves alone."""

import copy

from marram.web.pod_patches import POD_IDENTITY, pod_patch, web_identity

PREFIX = "eks.amazonaws.com/"


def patched(pod, provider=None, **annotations):
    account = {PREFIX + name.replace("_", "-"): value for name, value in annotations.items()}
    provider = provider or web_identity(account | {PREFIX + "role-arn": "the-role"})
    pod = copy.deepcopy(pod)
    for step in pod_patch(pod, provider, account, "eu-west-1"):
        *way, last = step["path"].split("/")[1:]
        holder = pod
        for part in way:
            holder = holder[int(part) if part.isdigit() else part]
        if last == "-":
            holder.append(copy.deepcopy(step["value"]))
        else:
            holder[last] = copy.deepcopy(step["value"])
    return pod


def new_pod(annotations=None, **variables):
    env = [{"name": name, "value": value} for name, value in variables.items()]
    spec = {"initContainers": [{"name": "init"}], "containers": [{"name": "main", "env": env}]}
    return {"metadata": {"annotations": annotations}, "spec": spec}


def env(pod, kind="containers"):
    return {each["name"]: each["value"] for each in pod["spec"][kind][0].get("env", [])}


def token(pod):
    return pod["spec"]["volumes"][0]["projected"]["sources"][0]["serviceAccountToken"]


def test_every_container_gets_the_role_the_region_and_the_bundle_once():
    pod = patched(new_pod())
    bundle = "/var/run/secrets/marram.internal/aws-ca/ca-bundle.crt"
    assert env(pod, "initContainers") == env(pod)
    assert env(pod) == {
        "AWS_ROLE_ARN": "the-role",
        "AWS_WEB_IDENTITY_TOKEN_FILE": "/var/run/secrets/eks.amazonaws.com/serviceaccount/token",
        "AWS_STS_REGIONAL_ENDPOINTS": "regional",
        **dict.fromkeys(["AWS_REGION", "AWS_DEFAULT_REGION"], "eu-west-1"),
        **dict.fromkeys(["AWS_CA_BUNDLE", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], bundle),
    }
    assert token(pod) == {
        "audience": "sts.amazonaws.com",
        "expirationSeconds": 86400,
        "path": "token",
    }
    assert patched(pod) == pod


def test_pod_identity_points_at_the_agent():
    pod = patched(new_pod(), POD_IDENTITY)
    assert env(pod)["AWS_CONTAINER_CREDENTIALS_FULL_URI"] == "http://169.254.170.23/v1/credentials"
    assert "AWS_ROLE_ARN" not in env(pod)
    assert token(pod)["audience"] == "pods.eks.amazonaws.com"


def test_values_already_set_are_kept_and_not_contradicted():
    own = {"AWS_REGION": "us-west-2", "AWS_ROLE_ARN": "mine", "SSL_CERT_FILE": "/mine"}
    variables = env(patched(new_pod(**own)))
    assert variables.items() >= own.items()
    assert variables.keys() - own.keys() == {
        "AWS_STS_REGIONAL_ENDPOINTS",
        "AWS_CA_BUNDLE",
        "NODE_EXTRA_CA_CERTS",
    }


def test_annotations_shape_the_token_and_skip_containers():
    pod = patched(
        new_pod({PREFIX + "skip-containers": "sidecar, init"}),
        audience="vault",
        token_expiration="3600",
        sts_regional_endpoints="false",
    )
    assert (token(pod)["audience"], token(pod)["expirationSeconds"]) == ("vault", 3600)
    assert pod["spec"]["initContainers"] == [{"name": "init"}]
    assert "AWS_STS_REGIONAL_ENDPOINTS" not in env(pod)
    for own, seconds in ("7200", 7200), ("1", 600), ("soon", 3600), ("9" * 5000, 3600):
        pod = patched(new_pod({PREFIX + "token-expiration": own}), token_expiration="3600")
        assert token(pod)["expirationSeconds"] == seconds
