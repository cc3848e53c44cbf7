"""Finds the faults of a tree before it is installed."""

import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace

import msgspec

from marram.gitops.errors import RenderError
from marram.gitops.findings import RULES, Finding, about_waivers, in_order, some, waive
from marram.gitops.growing import Grower
from marram.gitops.platform import SETTINGS_FILE, Platform
from marram.gitops.rendering import Capabilities, Rendered, Renderer
from marram.gitops.root import ARGO_NAMESPACE, Root, render_root
from marram.gitops.rules import applying, dns, needs, order, ports, projects, schemas, spelling
from marram.gitops.second_render import SecondRender, Sequel
from marram.gitops.tree import Node, Tree

_RULES: tuple[Callable[[Tree], Iterable[Finding]], ...] = (
    applying.hooks_without_policy,
    applying.shared_objects,
    applying.large_objects,
    applying.unstable_objects,
    needs.unmet_needs,
    ports.missing_backends,
    ports.missing_target_ports,
    dns.rewrites_of_everything,
    schemas.misfits,
    schemas.unserved_kinds,
    spelling.unknown_application_fields,
    spelling.misspelt_metadata,
    spelling.misspelt_hooks,
    order.kinds_before_crds,
    order.claims_before_pods,
    projects.refused,
)


def check(platform: Platform, renderer: Renderer, installing: bool = False) -> list[Finding]:
    """Call it from the main thread. It raises RenderError if the root itself does not render.

    When `installing`, no value can be lost, since all are written into the root's Application.
    """
    findings = waive(_findings(platform, renderer, installing), platform.waivers)
    # A waiver may be for another size, or for a value that only another installer would lose.
    is_whole = len(platform.sizes) <= bool(platform.size) and not installing
    return in_order(findings + about_waivers(findings, platform.waivers if is_whole else ()))


def check_sizes(platforms: Mapping[str, Platform], renderer: Renderer) -> list[Finding]:
    """A finding that several sizes share is given once, and names them."""
    sizes: dict[Finding, list[str]] = {}
    for size, platform in platforms.items():
        try:
            found = _findings(platform, renderer, installing=False)
        except RenderError as error:
            found = [Finding("render", "error", platform.root, f"values_{size}.yaml", str(error))]
        for finding in found:
            sizes.setdefault(finding, []).append(size)
    named = (
        replace(finding, message=f"In {some(names, len(names))}: {finding.message}")
        for finding, names in sizes.items()
    )
    waivers = next(iter(platforms.values())).waivers
    findings = waive(named, waivers)
    return in_order(findings + about_waivers(findings, waivers))


def _findings(platform: Platform, renderer: Renderer, installing: bool) -> list[Finding]:
    for waiver in platform.waivers:
        if waiver.rule not in RULES:
            known = ", ".join(RULES)
            raise RenderError(f"{SETTINGS_FILE} waives {waiver.rule!r}. The rules are {known}.")
    root = render_root(platform, renderer)
    if not root.objects:
        raise RenderError(
            f"{platform.root} renders no objects, so there is nothing to check. A chart may need "
            "--size or --set, and a plain folder is read only at its top level."
        )
    # Spare threads keep the cores busy while others parse, or wait for a network.
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)) + 2)
    try:
        return _check_root(platform, renderer, root, pool, installing)
    finally:
        pool.shutdown(cancel_futures=True)


def _check_root(
    platform: Platform, renderer: Renderer, root: Root, pool: Executor, installing: bool
) -> list[Finding]:
    grower = Grower(renderer, pool, platform.kubernetes)

    def check_tree(rendered: Rendered) -> list[Finding]:
        growth = grower.grow(_root_node(platform, renderer, root, rendered))
        tree = Tree(growth.nodes, platform.provides)
        return growth.findings + [finding for rule in _RULES for finding in rule(tree)]

    sequel = Sequel()
    if root.own and not (installing and root.is_chart):
        sequel = SecondRender(platform, renderer, root, root.own).follow(pool)
    if not sequel.loses_values:
        return sequel.findings + check_tree([root.rendered, *sequel.renders][-1])

    # The loss is the one fault, and what it would break are warnings.
    intended = check_tree(root.rendered)
    known = {(each.rule, each.application, each.object) for each in intended if each.stops}
    consequences = [
        replace(
            each, severity="warning", message=f"Once the root's values are lost: {each.message}"
        )
        for rendered in sequel.renders[:1]
        for each in check_tree(rendered)
        if each.stops and (each.rule, each.application, each.object) not in known
    ]
    return sequel.findings + intended + consequences


def _root_node(platform: Platform, renderer: Renderer, root: Root, rendered: Rendered) -> Node:
    application = root.installer
    if root.own:
        namespace = root.own.application.namespace or ARGO_NAMESPACE
        application = msgspec.structs.replace(root.own.application, namespace=namespace)
    node = Node(application, rendered=rendered)
    if rendered is root.rendered and rendered.may_vary:
        node.again = renderer.render(root.installer, Capabilities(platform.kubernetes), attempt=1)
    return node
