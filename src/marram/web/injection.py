"""The admission webhook that gives pods their AWS credentials.

It reads the service account afresh, so one that was annotated a moment ago counts.
"""

from urllib.parse import quote

import msgspec

from marram.cloud.database import Database
from marram.cloud.eks.pod_identity import association_for
from marram.cloud.eks.records import Cluster, Member
from marram.controllers.aws_settings import BUNDLE_MAP, annotations_of, bundle_map
from marram.controllers.kube_clients import KubeClients
from marram.controllers.workload_identity import INJECTION_PATH, read_or_empty
from marram.kube.objects import KubeError, Object, manifest
from marram.web.http import Request, Response
from marram.web.json_bodies import MALFORMED, json_response
from marram.web.pod_patches import POD_IDENTITY, pod_patch, web_identity


class _Admission(msgspec.Struct, rename="camel"):
    uid: str
    namespace: str
    object: Object
    dry_run: bool = False


class _Review(msgspec.Struct):
    request: _Admission


class Injection:
    def __init__(self, database: Database, clients: KubeClients) -> None:
        self._database = database
        self._clients = clients

    async def __call__(self, request: Request) -> Response:
        tx, id = self._database.read(), request.path.removeprefix(INJECTION_PATH)
        cluster = tx.get(Cluster, id)
        if not (cluster and tx.find(Member, cluster_id=id, management_address=request.client)):
            return Response(403, b"Only the cluster's API server may ask.")
        try:
            admission = msgspec.json.decode(request.body, type=_Review).request
        except MALFORMED as error:
            return Response(400, f"The review is malformed: {error}".encode())
        try:
            verdict = await self._admit(cluster, admission)
        except KubeError as error:
            # The API server knows whether this pod can do without an answer.
            return Response(503, f"Its service account cannot be read. {error}".encode())
        review = {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": {"uid": admission.uid, **verdict},
        }
        return json_response(review)

    async def _admit(self, cluster: Cluster, admission: _Admission) -> Object:
        namespace, pod = admission.namespace, admission.object
        name = pod.get("spec", {}).get("serviceAccountName")
        if not name:
            return {"allowed": True}
        account = manifest("v1", "ServiceAccount", quote(name, safe=""), quote(namespace, safe=""))
        annotations = annotations_of(await read_or_empty(self._clients, cluster.id, account))
        associated = association_for(self._database.read(), cluster.id, namespace, name)
        provider = POD_IDENTITY if associated else web_identity(annotations)
        if provider is None:
            return {"allowed": True}
        if not admission.dry_run:
            try:
                await self._provide_bundle(cluster, namespace)
            except KubeError as error:
                message = f"The pod needs the ConfigMap {BUNDLE_MAP} to reach AWS. {error}"
                return {"allowed": False, "status": {"code": 403, "message": message}}
        # msgspec writes bytes as base64, which is how the API server wants a patch.
        patch = msgspec.json.encode(pod_patch(pod, provider, annotations, cluster.region))
        return {"allowed": True, "patchType": "JSONPatch", "patch": patch}

    async def _provide_bundle(self, cluster: Cluster, namespace: str) -> None:
        bundle = bundle_map(self._database.read(), namespace)
        if (await read_or_empty(self._clients, cluster.id, bundle)).get("data") != bundle["data"]:
            await self._clients.of(cluster.id).apply([bundle])
