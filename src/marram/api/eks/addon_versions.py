"""The catalogue of add-ons."""

import json

from marram.api.eks.versions import PLATFORM_VERSION
from marram.api.operation import Call, Shape, any_resource, operation
from marram.cloud.eks.addon_catalogue import Offer, find_offer, offers


@operation(
    "eks",
    "DescribeAddonVersions",
    access=any_resource,
    honours=["addonName", "kubernetesVersion", "types", "publishers", "owners"],
    page_key="addonName",
)
def describe_addon_versions(call: Call, request: Shape) -> Shape:
    kubernetes = request.get("kubernetesVersion") or None
    by_name: dict[str, list[Offer]] = {}
    for offer in offers(call.tx, request.get("addonName") or None, kubernetes):
        by_name.setdefault(offer.name, []).append(offer)
    addons = [_addon_shape(versions, kubernetes) for versions in by_name.values()]
    for member in ("type", "publisher", "owner"):
        if wanted := request.get(f"{member}s"):
            addons = [addon for addon in addons if addon[member] in wanted]
    return {"addons": addons}


@operation(
    "eks", "DescribeAddonConfiguration", access=any_resource, honours=["addonName", "addonVersion"]
)
def describe_addon_configuration(call: Call, request: Shape) -> Shape:
    offer = find_offer(call.tx, request["addonName"], request["addonVersion"], None)
    identity: Shape = {"serviceAccount": offer.service_account, "recommendedManagedPolicies": []}
    return {
        "addonName": offer.name,
        "addonVersion": request["addonVersion"] or offer.version,
        "configurationSchema": json.dumps(offer.schema),
        "podIdentityConfiguration": [identity] if offer.service_account else [],
    }


def origin_shape(*, built_in: bool) -> Shape:
    """Those built in have the names that clients filter EKS's own by."""
    if built_in:
        return {"publisher": "eks", "owner": "aws"}
    return {"publisher": "operator", "owner": "community"}


def _addon_shape(versions: list[Offer], kubernetes: str | None) -> Shape:
    newest = versions[0]
    defaults = {minor: offer for offer in reversed(versions) for minor in offer.kubernetes}
    return {
        "addonName": newest.name,
        "type": newest.type,
        "defaultNamespace": newest.namespace,
        **origin_shape(built_in=newest.chart is None),
        "addonVersions": [
            {
                "addonVersion": offer.version,
                "architecture": ["amd64"],
                "computeTypes": ["ec2"],
                "compatibilities": [
                    {
                        "clusterVersion": minor,
                        "platformVersions": [PLATFORM_VERSION],
                        "defaultVersion": defaults[minor] is offer,
                    }
                    for minor in reversed(offer.kubernetes)
                    if kubernetes in (None, minor)
                ],
                "requiresConfiguration": bool(offer.chart and offer.chart.requires_configuration),
                "requiresIamPermissions": False,
            }
            for offer in versions
        ],
    }
