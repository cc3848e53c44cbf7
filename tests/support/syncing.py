"""marram-sync's controller in the test's process, and applications in git repositories for it."""

import asyncio
import base64
import json
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler
from socketserver import ThreadingTCPServer

from marram.gitops.data import at, list_at
from marram.gitops.programs import Tools
from marram.gitops.rendering import Renderer
from marram.gitops.repositories import Repositories
from marram.gitops.sync.cluster import Cluster
from marram.gitops.sync.controller import Controller
from marram.gitops.sync.definitions import API_VERSION
from marram.kube.contexts import access_to
from marram.kube.objects import manifest
from tests.support.bare_kubernetes import node_program
from tests.support.clusters import BUSYBOX
from tests.support.installation import run

ARGO = "argocd.argoproj.io/"
FINALIZER = "resources-finalizer.argocd.argoproj.io"
HERE = "https://kubernetes.default.svc"


def soon(condition, seconds=120):
    """Like `until`, for a look that costs next to nothing."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.04)
    return value


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.test"]
    return run("git", "-C", folder, *identity, *arguments).strip()


def commit(folder):
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message=Change it")
    return git(folder, "rev-parse", "HEAD")


@contextmanager
def private_server(repository, user, password):
    """The URL of a repository on loopback, which only that user may read."""
    login = f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers["authorization"] == login:
                return super().send_head()
            return self.send_error(401)

        def log_message(self, *_):
            pass

    with ThreadingTCPServer(("127.0.0.1", 0), partial(Handler, directory=repository)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/"
        finally:
            server.shutdown()


class RunningController:
    """Stopping it cancels it wherever it is, and it starts again with no memory."""

    def __init__(self, api, folder):
        self._api, self._folder, self._thread = api, folder, None

    def start(self):
        started = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._run(started)])
        self._thread.start()
        assert started.wait(120)

    def stop(self):
        if self._thread:
            self._cancel()
            self._thread.join()
        self._thread = None

    async def _run(self, started):
        tools = Tools(*(node_program(f"usr/local/bin/{n}")[0] for n in ("helm", "kustomize")))
        cluster = Cluster(*access_to(self._api.kubeconfig, "only"))
        renderer = Renderer(Repositories(self._folder / "cache", tools))
        controller = Controller(cluster, renderer, self._folder / "copies")
        task, loop = asyncio.create_task(controller.run()), asyncio.get_running_loop()
        self._cancel = lambda: loop.call_soon_threadsafe(task.cancel)
        await controller.started.wait()
        started.set()
        with suppress(asyncio.CancelledError):
            await task
        await cluster.close()


class App:
    """An Application, with a repository and a namespace of its name."""

    def __init__(self, api, folder, name):
        self.api, self.folder, self.name = api, folder / name, name
        self.folder.mkdir()
        self.url = f"file://{self.folder}"
        self.object = manifest(API_VERSION, "Application", name, "argocd")

    def commit(self, *objects):
        (self.folder / "all.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
        self.revision = commit(self.folder)
        if self.api.get(self.object):
            self.refresh()
        return self

    def create(self, *options, automated=None, retry=None, **spec):
        policy = {"syncOptions": ["CreateNamespace=true", *options], "retry": retry or {"limit": 0}}
        if automated is not False:
            policy["automated"] = (
                {"prune": True, "selfHeal": True} if automated is None else automated
            )
        self.object["metadata"]["finalizers"] = [FINALIZER]
        self.object["spec"] = {
            "project": "default",
            "source": {"repoURL": self.url, "path": ".", "targetRevision": "main"},
            "destination": {"server": HERE, "namespace": self.name},
            "syncPolicy": policy,
        } | spec
        self.api.apply(self.object)
        return self

    def refresh(self):
        self.api.patch(self.object, {"metadata": {"annotations": {f"{ARGO}refresh": "normal"}}})
        soon(lambda: not self.api.get(self.object)["metadata"].get("annotations"))

    def sync(self, **sync):
        self.api.patch(self.object, {"operation": {"sync": sync}})

    def status(self, *keys):
        return at(self.api.get(self.object), "status", *keys)

    def ended(self):
        """The state of the operation, once none is under way."""

        def look():
            live = self.api.get(self.object)
            return not live.get("operation") and at(live, "status", "operationState")

        return soon(look)

    def synced(self):
        def look():
            live = self.api.get(self.object)
            sync = at(live, "status", "sync") or {}
            done = (sync.get("status"), sync.get("revision")) == ("Synced", self.revision)
            return done and not live.get("operation")

        return soon(look)

    def says(self, words):
        soon(lambda: words in (self.status("operationState", "message") or ""))

    def condition(self, type):
        def look():
            found = [each for each in list_at(self.status(), "conditions") if each["type"] == type]
            return " ".join(each["message"] for each in found)

        return soon(look)

    def live(self, object):
        return self.api.get(self.placed(object))

    def placed(self, object):
        return object | {"metadata": object["metadata"] | {"namespace": self.name}}

    def finish(self, job, *, well=True):
        """As the Job controller would."""
        soon(lambda: self.live(job))
        time = "2030-01-01T00:00:00Z"
        types = ("SuccessCriteriaMet", "Complete") if well else ("FailureTarget", "Failed")
        conditions = [{"type": each, "status": "True", "message": "It ended"} for each in types]
        status = {"conditions": conditions, "startTime": time}
        status |= {"completionTime": time} if well else {}
        self.api.patch(self.placed(job), {"status": status}, "/status")

    def roll_out(self, deployment):
        live = soon(lambda: self.live(deployment))
        counts = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")
        status = dict.fromkeys(counts, live["spec"]["replicas"])
        status["observedGeneration"] = live["metadata"]["generation"]
        self.api.patch(live, {"status": status}, "/status")


def noted(object, **annotations):
    """`sync_wave=1` is Argo CD's annotation sync-wave."""
    notes = {ARGO + key.replace("_", "-"): str(value) for key, value in annotations.items()}
    return object | {"metadata": object["metadata"] | {"annotations": notes}}


def config(name, value="1", **annotations):
    return noted(manifest("v1", "ConfigMap", name, data={"value": value}), **annotations)


def job(name, hook, **annotations):
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": BUSYBOX}]}
    made = manifest("batch/v1", "Job", name, spec={"template": {"spec": pod}})
    return noted(made, hook=hook, **annotations)


def deployment(name, app=None, **annotations):
    limits = {"limits": {"cpu": 0.5, "memory": "1024Mi"}}
    container = {"name": "main", "image": BUSYBOX, "resources": limits}
    template = {"metadata": {"labels": {"app": app or name}}, "spec": {"containers": [container]}}
    spec = {"replicas": 1, "selector": {"matchLabels": {"app": app or name}}, "template": template}
    return noted(manifest("apps/v1", "Deployment", name, spec=spec), **annotations)


def argo_cd():
    """It has the labels of Argo CD's controller, and stands in for it."""
    made = deployment("argocd-application-controller")
    names = {"component": "application-controller", "part-of": "argocd"}
    made["metadata"]["labels"] = {f"app.kubernetes.io/{k}": v for k, v in names.items()}
    return made
