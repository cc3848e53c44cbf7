"""Kubernetes' label selectors."""

from collections.abc import Mapping
from typing import Any

from marram.gitops.data import list_at, mapping_at, text_at
from marram.kube.objects import Object


def selects(selector: Object, labels: Mapping[str, Any]) -> bool:
    wanted = mapping_at(selector, "matchLabels")
    return all(labels.get(key) == value for key, value in wanted.items()) and all(
        _holds(each, labels) for each in list_at(selector, "matchExpressions")
    )


def _holds(expression: Any, labels: Mapping[str, Any]) -> bool:
    value, operator = labels.get(text_at(expression, "key")), text_at(expression, "operator")
    if operator in ("In", "NotIn"):
        return (value in list_at(expression, "values")) == (operator == "In")
    return (value is not None) == (operator == "Exists")
