"""Templates, which escape all that they are given, and the words that they share."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from jinja2 import ChainableUndefined, Environment, PackageLoader
from starlette.responses import HTMLResponse

from marram.cloud.record import now
from marram.web.console.refusals import Refusal

TONES = {
    "good": "active attached available bound complete completed healthy in-use ready running "
    "successful succeeded synced up passing",
    "busy": "attaching containercreating creating deleting detaching draining initial inprogress "
    "pending podinitializing progressing provisioning shutting-down starting stopping terminating "
    "updating",
    "warn": "active_impaired busy outofsync missing warning unknown unavailable",
    "bad": "create_failed degraded delete_failed error failed lost notready unhealthy "
    "update_failed crashloopbackoff errimagepull imagepullbackoff unschedulable",
}
"""States by their colour. Any other is grey."""
_TONE_OF = {word: tone for tone, words in TONES.items() for word in words.split()}
_UNITS = ((86400, "d"), (3600, "h"), (60, "min"))


def tone(state: object) -> str:
    return _TONE_OF.get(str(state).lower().replace(" ", ""), "idle")


def moment(time: datetime | str) -> datetime:
    """Kubernetes and Marram's own actions give times as text."""
    return (datetime.fromisoformat(time) if isinstance(time, str) else time).astimezone(UTC)


def ago(time: datetime | str) -> str:
    seconds = (now() - moment(time)).total_seconds()
    spans = (f"{seconds // size:.0f} {unit} ago" for size, unit in _UNITS if seconds >= size)
    return next(spans, "just now")


_templates = Environment(
    loader=PackageLoader("marram.web.console"),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
    # AWS and Kubernetes leave out whatever is empty.
    undefined=ChainableUndefined,
    finalize=lambda value: "" if value is None else value,
)
_templates.filters.update(tone=tone, moment=moment, ago=ago)
_templates.tests["refusal"] = lambda value: isinstance(value, Refusal)
_templates.globals["ui"] = _templates.get_template("ui.html").module


def render(
    template: str, values: Mapping[str, Any], refusal: Refusal | None = None
) -> HTMLResponse:
    """`refusal` is shown above all else, and gives the status."""
    text = _templates.get_template(template).render(values, refusal=refusal)
    return HTMLResponse(text, refusal.status if refusal else 200)
