"""Creating, scaling, upgrading, stopping, starting and deleting a cluster, and its kubeconfig."""

from typing import Any

import yaml

from marram.api.operation import Shape
from marram.assembly import TAG, eks, steps
from marram.assembly.clients import Aws, Calls
from marram.assembly.errors import AssemblyError
from marram.assembly.plan import (
    DEFAULT_INSTANCE_TYPE,
    DEFAULT_NODES,
    MOST_NODES,
    check_name,
    plain_blueprint,
    refuse_namesake,
)
from marram.images.errors import NotCached
from marram.kube.kubeconfig import config_of
from marram.web.console.cluster_summary import Summary, cluster_page, job_of, parts_of
from marram.web.console.jobs import Job, Work
from marram.web.console.refusals import Refusal, attempt
from marram.web.console.routes import form, page
from marram.web.console.visits import Download, View, Visit

NEW = "/clusters/-/new"
"""No cluster's name begins with a hyphen."""
CORE_ADDONS = ("coredns", "kube-proxy", "vpc-cni")
"""Every cluster has them unasked."""


@page(NEW)
def blank_form(visit: Visit) -> View:
    offered = (each["addonName"] for each in visit.call("eks", "DescribeAddonVersions")["addons"])
    types = visit.call("ec2", "DescribeInstanceTypes")["InstanceTypes"]
    return View(
        "clusters/new.html",
        given=visit.form or {"nodes": DEFAULT_NODES, "type": DEFAULT_INSTANCE_TYPE},
        versions=visit.cached_versions()[::-1],
        types=types,
        addons=sorted(set(offered) - set(CORE_ADDONS)),
        most=MOST_NODES,
    )


@form(NEW)
def create(visit: Visit) -> str:
    given, aws = visit.form, Calls(visit.region, visit.api.call)
    name, nodes = given.get("name", "").strip(), _count(visit, "nodes")
    addons = [key.removeprefix("addon:") for key in given if key.startswith("addon:")]
    try:
        check_name(name)
        if eks.find_cluster(aws, name):
            raise Refusal("ResourceInUseException", f"There is already a cluster {name}.", 409)
        if visit.may("LocateClusters"):
            refuse_namesake(name, visit.region, visit.admin("LocateClusters"))
        blueprint = plain_blueprint(
            aws, name, given.get("version"), nodes, given.get("type"), addons
        )
    except AssemblyError as error:
        raise Refusal("", str(error)) from None
    if blueprint.version not in visit.cached_versions():
        raise Refusal("", str(NotCached(blueprint.version)))
    _begin(visit, name, "Creating", lambda aws, job: steps.create(aws, blueprint, job))
    return visit.url("clusters", name)


@form("/clusters/{name}")
def act(visit: Visit, name: str) -> str:
    """The buttons that ask nothing more."""
    job = job_of(visit, name)
    match visit.form.get("do"):
        case "start":
            visit.admin("StartCluster", cluster=name, region=visit.region)
        case "retry" if job and job.failure:
            _begin(visit, name, job.verb, job.work)
        case "dismiss" if job and job.failure:
            visit.jobs.forget(job)
            return visit.url("clusters")
        case "undo" if job and not eks.find_cluster(Calls(visit.region, visit.api.call), name):
            _begin(visit, name, "Deleting", _delete_whole)
            return visit.url("clusters")
        case _:
            raise Refusal("", "That no longer applies to this cluster.", 409)
    return visit.url("clusters", name)


@form("/clusters/{name}/groups")
def scale(visit: Visit, name: str) -> str:
    sizes = {size: _count(visit, size) for size in ("minSize", "desiredSize", "maxSize")}
    named = {"clusterName": name, "nodegroupName": visit.form.get("group", "")}
    visit.call("eks", "UpdateNodegroupConfig", **named, scalingConfig=sizes)
    return visit.url("clusters", name, "groups")


@cluster_page("upgrade")
def upgrade_steps(visit: Visit, summary: Summary) -> dict[str, Any]:
    version, name = summary.cluster["version"], summary.name
    known = visit.call("eks", "DescribeClusterVersions")["clusterVersions"]
    major, _, minor = version.partition(".")
    target = f"{major}.{int(minor) + 1}"
    wanted = {"categories": ["UPGRADE_READINESS"], "kubernetesVersions": [target]}
    return {
        "target": target if any(each["clusterVersion"] == target for each in known) else None,
        "is_cached": target in visit.cached_versions(),
        "insights": attempt(
            lambda: visit.call("eks", "ListInsights", clusterName=name, filter=wanted)["insights"]
        ),
        "addons": attempt(lambda: _with_defaults(visit, parts_of(visit, name, "Addon"), version)),
    }


@form("/clusters/{name}/upgrade")
def upgrade(visit: Visit, name: str) -> str:
    """One of the control plane, a node group and an add-on."""
    version = visit.form.get("version", "")
    if group := visit.form.get("group"):
        visit.call(
            "eks", "UpdateNodegroupVersion", clusterName=name, nodegroupName=group, version=version
        )
    elif addon := visit.form.get("addon"):
        visit.call("eks", "UpdateAddon", clusterName=name, addonName=addon, addonVersion=version)
    else:
        visit.call("eks", "UpdateClusterVersion", name=name, version=version)
    return visit.url("clusters", name, "upgrade")


@cluster_page("stop")
@cluster_page("delete")
def question(visit: Visit, summary: Summary) -> dict[str, Any]:
    return {"is_whole": _is_whole(summary.cluster)}


@form("/clusters/{name}/stop")
def stop(visit: Visit, name: str) -> str:
    visit.admin("StopCluster", cluster=name, region=visit.region)
    return visit.url("clusters", name)


@form("/clusters/{name}/delete")
def delete(visit: Visit, name: str) -> str:
    if visit.form.get("name", "").strip() != name:
        raise Refusal("", f"To delete the cluster, type its name: {name}")
    cluster = visit.call("eks", "DescribeCluster", name=name)["cluster"]
    _begin(visit, name, "Deleting", _delete_whole if _is_whole(cluster) else _delete_in_eks)
    return visit.url("clusters")


@page("/clusters/{name}/kubeconfig")
def kubeconfig(visit: Visit, name: str) -> Download:
    """It has no secret. Like the one of `aws eks update-kubeconfig`, it runs `aws` for a token."""
    cluster = visit.call("eks", "DescribeCluster", name=name)["cluster"]
    asking = ["eks", "get-token", "--cluster-name", name, "--region", visit.region]
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": "aws",
        "args": [*asking, "--output", "json"],
    }
    server = {
        "server": cluster["endpoint"],
        "certificate-authority-data": cluster["certificateAuthority"].get("data"),
    }
    text = yaml.safe_dump(config_of(server, {"exec": plugin}, name))
    return Download(f"{name}.kubeconfig", text, "application/yaml")


def _begin(visit: Visit, name: str, verb: str, work: Work) -> None:
    visit.jobs.start(Job(visit.caller.arn, visit.region, name, verb, work), visit.api)


def _is_whole(cluster: Shape) -> bool:
    """Whether its VPC and its roles were made with it."""
    return bool(cluster.get("tags", {}).get(TAG) == cluster["name"])


def _delete_whole(aws: Aws, job: Job) -> None:
    steps.delete(aws, job.cluster, job)


def _delete_in_eks(aws: Aws, job: Job) -> None:
    """It needs no rights to any other service."""
    eks.check_unprotected(aws, job.cluster)
    job.step("Deleting the node groups and the control plane")
    eks.remove_groups(aws, job.cluster, job)
    eks.remove_cluster(aws, job.cluster, job)


def _with_defaults(visit: Visit, addons: list[Shape], version: str) -> list[Shape]:
    """Each with the `default` of its versions for that one of Kubernetes."""
    defaults = {
        offer["addonName"]: each["addonVersion"]
        for offer in visit.call("eks", "DescribeAddonVersions", kubernetesVersion=version)["addons"]
        for each in offer["addonVersions"]
        if any(fit["defaultVersion"] for fit in each["compatibilities"])
    }
    return [addon | {"default": defaults.get(addon["addonName"])} for addon in addons]


def _count(visit: Visit, field: str) -> int:
    text = visit.form.get(field, "").strip()
    if not (text.isdecimal() and len(text) < 10 and int(text) <= MOST_NODES):
        raise Refusal("", f"A number of nodes is from 0 to {MOST_NODES}, and {text!r} is not one.")
    return int(text)
