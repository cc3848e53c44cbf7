"""An add-on's configurationValues: read, and held to its schema."""

from typing import Any

import msgspec

from marram.cloud.eks.addon_catalogue import Chart, Offer
from marram.cloud.eks.addon_upstream import UPSTREAM
from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.eks.records import Cluster

MAX_LENGTH = 64 * 1024
MAX_EXPANDED_BYTES = 2 * MAX_LENGTH
MAX_VALUES = 10_000

Values = dict[str, Any]


def read_values(text: str | None) -> Values:
    if not text:
        return {}
    if len(text) > MAX_LENGTH:
        raise invalid_parameter(
            f"configurationValues may have {MAX_LENGTH} characters, not {len(text)}."
        )
    # YAML is slow to import, and a service with no add-on does not need it.
    from marram.kube.documents import DocumentError, read_documents

    try:
        documents = read_documents(text, MAX_VALUES) or [{}]
    except DocumentError as error:
        raise invalid_parameter(f"configurationValues is not JSON or YAML: {error}.") from None
    values = documents[0]
    if len(documents) > 1 or not isinstance(values, dict):
        raise invalid_parameter("configurationValues must be one JSON or YAML object.")
    if len(msgspec.json.encode(values)) > MAX_EXPANDED_BYTES:
        raise invalid_parameter(f"configurationValues expands past {MAX_EXPANDED_BYTES} bytes.")
    return values


def check_values(offer: Offer, cluster: Cluster, values: Values) -> None:
    defaults = offer.chart.defaults if offer.chart else {}
    if offer.chart:
        values = chart_values(offer.chart, cluster.name, cluster.region, cluster.vpc_id, values)
    if (offer.chart or values) and (fault := misfit(offer.schema, defaults, values)):
        raise invalid_parameter(
            f"configurationValues does not fit the schema of {offer.name} {offer.version}, "
            f"{fault}. DescribeAddonConfiguration shows the settings that Marram supports."
        )


def misfit(schema: Values, defaults: Values, values: Values) -> str | None:
    """Where and how the values break the schema, if they do."""
    from jsonschema import Draft7Validator, exceptions, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    kind = validators.validator_for(schema, default=Draft7Validator)
    # With a registry of its own, it never fetches what a `$ref` names.
    validator = kind(schema, registry=Registry())
    try:
        error = exceptions.best_match(validator.iter_errors(_overlay(defaults, values)))
    except (Unresolvable, RecursionError) as fault:
        raise invalid_parameter(
            "The chart's schema has a $ref that leads outside it, or round in a circle: "
            f"{str(fault)[:200]}"
        ) from None
    return f"at {error.json_path[:200]}: {error.message[:300]}" if error else None


def chart_values(chart: Chart, cluster: str, region: str, vpc_id: str, own: Values) -> Values:
    """What Helm is given: the user's `own` values, over what the chart needs to be told."""
    if chart.upstream:
        return _overlay(UPSTREAM[chart.name].values(cluster, region, vpc_id), own)
    # Any other chart asks for a fact by declaring it and leaving it empty.
    facts = {"clusterName": cluster, "region": region, "vpcId": vpc_id}
    return {key: facts[key] for key in facts if chart.defaults.get(key, key) in (None, "")} | own


def _overlay(defaults: Values, values: Values) -> Values:
    """As Helm does: objects merge, and null removes a default."""
    merged = dict(defaults)
    for key, value in values.items():
        if isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = _overlay(merged[key], value)
        elif value is None and key in merged:
            del merged[key]
        else:
            merged[key] = value
    return merged
