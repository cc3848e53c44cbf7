"""Label selectors."""

from marram.kube.objects import Object


def selects(selector: Object, object: Object) -> bool:
    labels = object["metadata"].get("labels", {})

    def holds(expression: Object) -> bool:
        key, operator = expression["key"], expression["operator"]
        if operator in ("Exists", "DoesNotExist"):
            return (key in labels) == bool(operator == "Exists")
        return (labels.get(key) in expression.get("values", ())) == bool(operator == "In")

    exact = selector.get("matchLabels", {}).items() <= labels.items()
    return exact and all(map(holds, selector.get("matchExpressions", ())))
