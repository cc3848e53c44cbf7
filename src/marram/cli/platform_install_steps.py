"""The steps of `marram platform install`."""

import asyncio
import json
import logging
import sys
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import structlog

from marram.assembly import addons, eks
from marram.assembly.waiting import Description
from marram.cli import platform_install_view as view
from marram.cli.admin import region_of
from marram.cli.aws import Aws, connected
from marram.cli.cluster_access import kube_access
from marram.cli.platform_options import open_renderer
from marram.cli.terminal import Progress, print_json, working
from marram.daemon.errors import UserError
from marram.daemon.settings import load_home
from marram.gitops import reports
from marram.gitops.check import check
from marram.gitops.install import installing
from marram.gitops.install.checkout import pack_checkout
from marram.gitops.install.following import follow
from marram.gitops.install.root_application import root_application
from marram.gitops.install.tree import Node
from marram.gitops.platform import Platform
from marram.gitops.rendering import Renderer
from marram.gitops.root import bootstrap_source, render_root
from marram.gitops.sync import checkouts
from marram.gitops.sync.cluster import Cluster
from marram.gitops.sync.definitions import ADDON, NAMESPACE
from marram.kube.contexts import access_to
from marram.kube.objects import Object


@dataclass(frozen=True)
class Request:
    name: str
    """Of a Marram cluster, or of a context in `kubeconfig`."""
    kubeconfig: Path | None
    from_remote: bool
    seconds: int
    as_json: bool


@dataclass(frozen=True)
class _OwnCluster:
    aws: Aws
    description: Description

    def give(self, names: tuple[str, ...], progress: Progress) -> None:
        if names:
            progress.step(f"Making sure of {', '.join(names)}")
            addons.check_offered(self.aws, names, self.description["version"])
            addons.make_addons(self.aws, self.description, names, progress)


def run_install(platform: Platform, request: Request) -> bool:
    """Whether the tree came up."""
    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    with open_renderer(platform) as renderer:
        with working(f"Checking {platform.path}"):
            findings, tree = check(platform, renderer, installing=True), None
        if not request.as_json:
            print(reports.as_text(findings), flush=True)
        if not any(each.stops for each in findings):
            tree = _install(platform, renderer, request)
    if request.as_json:
        print_json(json.loads(reports.as_json(findings)) | {"tree": tree and view.as_json(tree)})
    elif tree:
        print("", *(line for _, line in view.lines_of(tree)), sep="\n", flush=True)
    if tree is None:
        print("marram: The check found errors, so nothing was installed.", file=sys.stderr)
    elif left := [node.name for _, node in tree.walk() if node.state != "up"]:
        print(f"marram: These are not up: {', '.join(left)}.", file=sys.stderr)
    return tree is not None and not left


def _install(platform: Platform, renderer: Renderer, request: Request) -> Node:
    if request.kubeconfig:
        access = access_to(request.kubeconfig, request.name)
        return asyncio.run(_bring_up(platform, renderer, request, Cluster(*access), None))
    with connected(home := load_home(), region_of(home, request.name)) as aws:
        found = eks.find_cluster(aws, request.name)
        if found is None or found["status"] not in ("ACTIVE", "UPDATING"):
            state = f"is {found['status']}" if found else "does not exist"
            raise UserError(f"The cluster {request.name} {state}. See `marram cluster list`.")
        own = _OwnCluster(aws, found)
        cluster = Cluster(*kube_access(home.connection(), found))
        return asyncio.run(_bring_up(platform, renderer, request, cluster, own))


async def _bring_up(
    platform: Platform,
    renderer: Renderer,
    request: Request,
    cluster: Cluster,
    own: _OwnCluster | None,
) -> Node:
    first = render_root(platform, renderer)
    urls = [*first.repositories, platform.path.as_uri()]
    async with AsyncExitStack() as stack:
        stack.push_async_callback(cluster.close)
        with Progress() as progress:
            theirs = await _prepare(cluster, own, platform, progress)
            source = bootstrap_source(platform)
            root = root_application(first.application, source, urls[0], theirs or NAMESPACE)
            is_alone = not (theirs or await installing.has_sync_addon(cluster))
            if is_alone:
                await _make_room(cluster, root)
                stack.push_async_callback(checkouts.remove, cluster, urls[0])

            if is_copied := not (theirs or request.from_remote):
                progress.step("Copying the checkout into the cluster")
                packed = pack_checkout(platform.path)
                await checkouts.store(cluster, urls, packed.commit, packed.content)
            elif first.repositories:
                await checkouts.remove(cluster, urls[0])
            else:
                raise UserError(f"{platform.path} has no remote. Name one with --repository.")

            progress.step(f"Applying the root, {root['metadata']['name']}")
            applied = await installing.apply_root(cluster, root, first)
            if is_copied and applied["metadata"]["namespace"] == NAMESPACE:
                await checkouts.keep_for(cluster, urls[0], applied)
            if theirs:
                progress.note(f"Argo CD runs here. It fetches {urls[0]}, and not this checkout.")
            elif is_alone:
                progress.note("No controller runs here, so this command syncs, until it ends.")
                await stack.enter_async_context(installing.own_controller(cluster, renderer))
        with view.showing() as show:
            return await follow(cluster, root, request.seconds, show)


async def _prepare(
    cluster: Cluster, own: _OwnCluster | None, platform: Platform, progress: Progress
) -> str | None:
    """Gives a Marram cluster its add-ons. Returns real Argo CD's namespace, if it runs."""
    if own:
        own.give(platform.addons, progress)
    theirs = await installing.argo_cd_namespace(cluster)
    if own and not theirs:
        own.give((ADDON,), progress)
    await cluster.discover()
    return theirs


async def _make_room(cluster: Cluster, root: Object) -> None:
    """For this process's own controller, which must not take over an Argo CD that is only down."""
    await installing.define_kinds(cluster)
    if others := await installing.strangers(cluster, root):
        raise UserError(
            f"The cluster has applications outside this tree, such as {others[0]}, and no Argo CD "
            "that is ready. Start Argo CD, and run this again."
        )
