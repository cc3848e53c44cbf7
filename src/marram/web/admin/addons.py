"""The operator's changes to the catalogue of add-ons."""

import asyncio
import uuid
from pathlib import Path
from typing import Any

import msgspec

from marram.cloud.eks.addon_catalogue import (
    Chart,
    built_in_offer,
    check_label,
    offers,
)
from marram.cloud.eks.addon_charts import MAX_ARCHIVE_BYTES, addon_version, read_chart
from marram.cloud.eks.addon_upstream import UPSTREAM
from marram.cloud.eks.addon_values import chart_values, misfit
from marram.cloud.eks.addons import Addon
from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.transaction import Transaction
from marram.images.errors import ImageError
from marram.images.releases import RELEASES
from marram.images.tools import helm_program
from marram.store.interface import MAX_VALUE_BYTES
from marram.web.admin.actions import AdminContext, Nothing, action
from marram.wire.errors import shown

MAX_NAME_LENGTH = 53
"""Helm's limit on the name of a release."""


class Registration(msgspec.Struct):
    archive: bytes
    name: str | None = None
    namespace: str | None = None
    upstream: bool = False
    """Whether it is the upstream chart that Marram knows by `name`."""


class Withdrawal(msgspec.Struct):
    name: str
    version: str


@action("RegisterAddon", Registration)
async def register_addon(context: AdminContext, request: Registration) -> dict[str, Any]:
    try:
        helm = helm_program(context.cache)
    except ImageError as error:
        raise invalid_parameter(str(error)) from None
    chart, complaint = await asyncio.to_thread(_examine, helm, request)

    def add(tx: Transaction) -> None:
        present = tx.find(Chart, name=chart.name, version=chart.version)
        if present and (present.archive, present.namespace) == (chart.archive, chart.namespace):
            # A script may be run again while clusters use what it offered.
            tx.put(msgspec.structs.replace(chart, id=present.id))
            return
        if present:
            _remove(tx, present, "This chart differs from that one, and needs another version.")
        tx.put(chart)

    await context.database.transact(add)
    return {"name": chart.name, "version": chart.version, "complaint": complaint}


@action("UnregisterAddon", Withdrawal)
async def unregister_addon(context: AdminContext, request: Withdrawal) -> None:
    def withdraw(tx: Transaction) -> None:
        chart = tx.find(Chart, name=request.name, version=addon_version(request.version))
        if chart is None:
            raise invalid_parameter(f"No chart {shown(request.name)} has {request.version}.")
        _remove(tx, chart, "Delete or update those add-ons first.")

    await context.database.transact(withdraw)


@action("ListAddons")
async def list_addons(context: AdminContext, request: Nothing) -> list[dict[str, Any]]:
    return [
        {
            "name": offer.name,
            "version": offer.version,
            "source": _source(offer.chart),
            "namespace": offer.namespace,
            "kubernetes": offer.kubernetes,
        }
        for offer in sorted(offers(context.database.read()), key=lambda offer: offer.name)
    ]


def _source(chart: Chart | None) -> str:
    return "built-in" if chart is None else "upstream" if chart.upstream else "chart"


def _remove(tx: Transaction, chart: Chart, remedy: str) -> None:
    if users := [each for each in tx.dependants(chart) if isinstance(each, Addon)]:
        arns = ", ".join(each.arn or each.name for each in users[:5])
        raise invalid_parameter(f"{chart.name} {chart.version} is in use by {arns}. {remedy}")
    tx.delete(chart)


def _examine(helm: Path, request: Registration) -> tuple[Chart, str | None]:
    if len(request.archive) > MAX_ARCHIVE_BYTES:
        raise invalid_parameter(f"A packaged chart may have {MAX_ARCHIVE_BYTES} bytes.")
    about, defaults, schema = read_chart(request.archive)
    name = request.name or str(about.get("name", ""))
    check_label("add-on's name", name, MAX_NAME_LENGTH)
    version = about.get("version")
    if request.upstream:
        if name not in UPSTREAM or about.get("name") != (UPSTREAM[name].chart or name):
            raise invalid_parameter(f"The chart {shown(about.get('name'))} is not that of {name}.")
        # As on EKS, the add-on has its program's version, which the chart's only resembles.
        version = about.get("appVersion") or version
    elif built_in_offer(name):
        raise invalid_parameter(f"{name} is built in. Give the chart another name, with --name.")
    chart = Chart(
        id=str(uuid.uuid4()),
        name=name,
        version=addon_version(version),
        namespace=UPSTREAM[name].namespace if request.upstream else request.namespace or name,
        kubernetes=(),
        schema=schema,
        defaults=defaults,
        requires_configuration=False,
        archive=request.archive,
        upstream=request.upstream,
    )
    check_label("namespace", chart.namespace)
    # Room is left for the fields that are yet to be filled in.
    if len(msgspec.json.encode(chart)) > MAX_VALUE_BYTES - 1024:
        raise invalid_parameter("The chart, its values and its schema are over 1 MiB together.")
    return _try_out(helm, chart)


def _try_out(program: Path, chart: Chart) -> tuple[Chart, str | None]:
    """Finds the versions of Kubernetes that it takes, and what it says to its own defaults."""
    from marram.kube.helm import Helm, HelmError

    values = chart_values(chart, "example", "us-east-1", "vpc-00000000000000000", {})
    complaint = misfit(chart.schema, chart.defaults, values)
    minors, mismatch = [], ""
    for minor, release in RELEASES.items():
        try:
            Helm(program).render(
                chart.archive,
                release=chart.name,
                namespace=chart.namespace,
                kubernetes=release.version,
                values=values,
            )
        except HelmError as error:
            if "chart requires kubeVersion" in str(error):
                mismatch = str(error)
                continue
            # That is how `required` and `fail` speak. Other faults no values would mend.
            if not str(error).startswith("execution error"):
                raise invalid_parameter(f"Helm cannot render the chart: {error}") from None
            complaint = str(error)
        minors.append(minor)
    if not minors:
        raise invalid_parameter(f"The chart fits no Kubernetes that Marram runs: {mismatch}")
    needs = complaint is not None
    tried = msgspec.structs.replace(chart, kubernetes=tuple(minors), requires_configuration=needs)
    return tried, complaint
