"""A client of the OCI distribution API that sends exactly what a test tells it to."""

import hashlib
import json

import httpx

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def descriptor(content, media_type="application/vnd.oci.image.layer.v1.tar"):
    return {"mediaType": media_type, "digest": digest(content), "size": len(content)}


def manifest(*layers, **fields):
    parts = {"config": descriptor(b"{}", CONFIG), "layers": [descriptor(each) for each in layers]}
    return json.dumps({"schemaVersion": 2, "mediaType": MANIFEST, **parts, **fields}).encode()


def index(*manifests):
    children = [descriptor(each, MANIFEST) for each in manifests]
    return json.dumps({"schemaVersion": 2, "mediaType": INDEX, "manifests": children}).encode()


def assert_refused(response, status, code, text=""):
    (error,) = response.json()["errors"]
    assert (response.status_code, error["code"]) == (status, code), error
    assert text in error["message"]


class Registry(httpx.Client):
    """Logged in as the caller of the client `ecr`. `endpoint` is for a name that has no address."""

    def __init__(self, ecr, tls, *, endpoint=None, host=None):
        (login,) = ecr.get_authorization_token()["authorizationData"]
        self.host = host or login["proxyEndpoint"].removeprefix("https://")
        super().__init__(
            base_url=endpoint or f"https://{self.host}",
            headers={"host": self.host, "authorization": f"Basic {login['authorizationToken']}"},
            verify=tls,
            trust_env=False,
            timeout=120,
        )

    def upload(self, name, content):
        query = {"digest": digest(content)}
        return self.post(f"/v2/{name}/blobs/uploads/", params=query, content=content)

    def begin(self, name):
        return self.post(f"/v2/{name}/blobs/uploads/").headers["location"]

    def blob(self, name, content, method="GET", **options):
        return self.request(method, f"/v2/{name}/blobs/{digest(content)}", **options)

    def put_manifest(self, name, document, tag=None):
        return self.put(f"/v2/{name}/manifests/{tag or digest(document)}", content=document)

    def push(self, name, tag, *layers, **fields):
        """Returns the manifest."""
        for content in (b"{}", *layers):
            if self.blob(name, content, "HEAD").is_error:
                self.upload(name, content).raise_for_status()
        document = manifest(*layers, **fields)
        self.put_manifest(name, document, tag).raise_for_status()
        return document
