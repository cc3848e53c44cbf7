"""What an Ingress's backends come to: actions, and the target groups that those forward to."""

from collections.abc import Mapping

from marram.guest.ingress import actions
from marram.guest.ingress.annotations import Annotations
from marram.guest.ingress.model import Pairs, Shape, TargetGroup
from marram.guest.ingress.plan_actions import annotated_action
from marram.guest.ingress.problems import Problem
from marram.guest.ingress.service_ports import (
    TRAFFIC_PORT,
    backend_port,
    find_port,
    health_check_port,
    open_ports,
)
from marram.guest.ingress.settings import Settings
from marram.kube.objects import Object, key_of
from marram.wire.errors import shown

PREFIX = "alb.ingress.kubernetes.io/"
BY_ANNOTATION = "use-annotation"
BACKEND_ANNOTATIONS = (
    "auth-type",
    "backend-protocol",
    "backend-protocol-version",
    "healthcheck-interval-seconds",
    "healthcheck-path",
    "healthcheck-port",
    "healthcheck-protocol",
    "healthcheck-timeout-seconds",
    "healthy-threshold-count",
    "success-codes",
    "tags",
    "target-group-attributes",
    "target-node-labels",
    "target-type",
    "unhealthy-threshold-count",
)
"""These may also be on a Service, where they win."""


class _Unavailable(Exception):
    """A backend answers 503. The arguments are the cause, and the body of that answer."""


class Backends:
    def __init__(
        self,
        ingress: Object,
        services: Mapping[str, Object],
        class_tags: Pairs,
        settings: Settings,
        warnings: list[str],
    ) -> None:
        self.target_groups: dict[str, TargetGroup] = {}
        self._ingress = ingress
        self._services = services
        self._class_tags = class_tags
        self._settings = settings
        self._warnings = warnings

    def action(self, backend: Object) -> Shape:
        """As upstream, a backend that does not exist answers 503, and the others serve.

        So does one that wants authentication: with no rule, a later one might serve its paths.
        """
        if "service" not in backend:
            raise Problem("A backend must be a Service. Resource backends are not supported.")
        name, port = backend["service"]["name"], backend["service"]["port"]
        try:
            if port.get("name") == BY_ANNOTATION:
                return self._annotated(name)
            (id,) = self._to_services([(name, port.get("name") or port["number"])])
        except _Unavailable as unavailable:
            cause, body = unavailable.args
            self._warnings.append(f"{cause}, so its paths answer 503.")
            return actions.fixed_response("503", body)
        return actions.forward([(id, 1)])

    def _annotated(self, name: str) -> Shape:
        said = Annotations(PREFIX, self._ingress)
        _check_open_to_all(said, name)
        if action := annotated_action(said, name, self._to_services):
            return action
        lack = f"There is no annotation {PREFIX}actions.{name}"
        raise _Unavailable(lack, "Backend action does not exist")

    def _to_services(self, ports: list[tuple[str, int | str]]) -> list[str]:
        groups = []
        for name, port in ports:
            key = f"{self._ingress['metadata']['namespace']}/{name}"
            if key not in self._services:
                lack = f"The Service {key} does not exist"
                raise _Unavailable(lack, "Backend service does not exist")
            groups.append(self._target_group(self._services[key], port))
        self.target_groups |= {group.id: group for group in groups}
        return [group.id for group in groups]

    def _target_group(self, service: Object, port: int | str) -> TargetGroup:
        name, own = service["metadata"]["name"], Annotations(PREFIX, service)
        self._warnings += [f"Service {name}: {w}" for w in own.unsupported(BACKEND_ANNOTATIONS)]
        said = Annotations(PREFIX, self._ingress, service)
        _check_open_to_all(said, name)
        type = said.choice("target-type", "instance", "ip") or self._settings.default_target_type
        protocol = said.choice("backend-protocol", "HTTP", "HTTPS") or "HTTP"
        version = said.choice("backend-protocol-version", "HTTP1", "HTTP2", "GRPC") or "HTTP1"
        traffic = backend_port(service, find_port(service, port), type)
        checked = health_check_port(said, "healthcheck-port", service, type) or TRAFFIC_PORT
        path, kind, codes = (
            ("/AWS.ALB/healthcheck", "GrpcCode", "12")
            if version == "GRPC"
            else ("/", "HttpCode", "200")
        )
        health_check = {
            "HealthCheckPort": checked,
            "HealthCheckProtocol": said.choice("healthcheck-protocol", "HTTP", "HTTPS") or protocol,
            "HealthCheckPath": said.text("healthcheck-path") or path,
            "HealthCheckIntervalSeconds": said.number("healthcheck-interval-seconds", 5, 300) or 15,
            "HealthCheckTimeoutSeconds": said.number("healthcheck-timeout-seconds", 2, 120) or 5,
            "HealthyThresholdCount": said.number("healthy-threshold-count", 2, 10) or 2,
            "UnhealthyThresholdCount": said.number("unhealthy-threshold-count", 2, 10) or 2,
            "Matcher": {kind: ",".join(said.items("success-codes")) or codes},
        }
        ingress_tags = Annotations(PREFIX, self._ingress).tags("tags")
        return TargetGroup(
            id=f"{key_of(self._ingress)}-{name}:{port}",
            source=key_of(self._ingress),
            identity={"TargetType": type, "Protocol": protocol, "ProtocolVersion": version},
            port=traffic if isinstance(traffic, int) else 1,
            health_check=health_check,
            attributes=said.pairs("target-group-attributes"),
            tags=ingress_tags | own.tags("tags") | self._class_tags,
            service=name,
            service_port=port,
            node_labels=said.pairs("target-node-labels") if type == "instance" else {},
            open_ports=open_ports(["TCP"], traffic, checked),
        )


def _check_open_to_all(said: Annotations, backend: str) -> None:
    if (type := said.text("auth-type") or "none").lower() != "none":
        cause = f"The auth-type {shown(type)} of the backend {backend} is not supported"
        raise _Unavailable(cause, "Authentication is not supported")
