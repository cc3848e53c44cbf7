"""What a page is given, and what it returns."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from marram.api.operation import Shape
from marram.cloud.iam.callers import Caller
from marram.kube.objects import Object
from marram.web.admin.actions import AdminContext, authorize_action
from marram.web.console.calling import Api
from marram.web.console.jobs import Jobs
from marram.web.console.kubernetes import read_cluster
from marram.wire.errors import AwsError


@dataclass(frozen=True)
class Visit:
    """One request of a signed-in user. Each way to ask raises Refusal."""

    caller: Caller
    api: Api
    query: Mapping[str, str]
    form: Mapping[str, str]
    jobs: Jobs
    _context: AdminContext

    @property
    def region(self) -> str:
        return self.api.region

    def call(self, service: str, operation: str, /, **members: Any) -> Shape:
        """An AWS operation, in boto3's shapes. All its pages, unless a page's size is given."""
        return self.api.call(service, operation, members)

    def admin(self, action: str, /, **arguments: Any) -> Any:
        """One of Marram's own actions."""
        return self.api.admin(action, arguments)

    def may(self, action: str) -> bool:
        """Whether `admin` would allow it. A page that asked in vain would fill the audit log."""
        return self.api.on_loop(self._may(action))

    async def _may(self, action: str) -> bool:
        with suppress(AwsError):
            authorize_action(self._context.database.read(), self.caller, action, self.api.origin)
            return True
        return False

    def cached_versions(self) -> list[str]:
        """The Kubernetes versions that this host can start, oldest first."""
        return self._context.cache.minors()

    def kube(self, cluster: str, path: str) -> Object:
        """An object or a list of the cluster with that name."""
        return self.api.on_loop(read_cluster(self._context, self.api, self.caller, cluster, path))

    def url(self, *parts: str, **query: object) -> str:
        """Of a page in this region, such as `url("clusters", name, "nodes")`."""
        path = "/".join(quote(part) for part in ("", self.region, *parts))
        given = {name: value for name, value in query.items() if value}
        return f"{path}?{urlencode(given)}" if given else path


class View:
    def __init__(self, template: str, /, **values: Any) -> None:
        self.template = template
        self.values = values


@dataclass(frozen=True)
class Download:
    name: str
    text: str
    content_type: str
