"""Where a Service's port is on a node or a pod."""

from marram.guest.ingress.annotations import MOST_PORT, Annotations, number_or_name
from marram.guest.ingress.model import Shape
from marram.guest.ingress.problems import Problem
from marram.kube.objects import Object, key_of
from marram.wire.errors import shown

TRAFFIC_PORT = "traffic-port"


def find_port(service: Object, wanted: int | str) -> Object:
    ports = service["spec"].get("ports", ())
    for port in ports:
        if wanted in (port["port"], port.get("name")):
            return dict(port)
    known = ", ".join(str(port.get("name") or port["port"]) for port in ports) or "none"
    raise Problem(f"The Service {key_of(service)} has no port {shown(wanted)}. It has: {known}.")


def backend_port(service: Object, port: Object, target_type: str) -> int | str:
    """A name is that of a container's port, whose number may differ from pod to pod."""
    if target_type == "ip":
        return number_or_name(port.get("targetPort") or port["port"])
    if "nodePort" not in port:
        raise Problem(
            f"Instance targets need a node port, and port {port['port']} of the Service "
            f"{key_of(service)} has none. Make the Service a NodePort, or use the target type ip."
        )
    return int(port["nodePort"])


def health_check_port(
    said: Annotations, name: str, service: Object, target_type: str
) -> str | None:
    value = said.text(name)
    if value is None or value == TRAFFIC_PORT:
        return value
    if value.isdecimal():
        return str(said.number(name, 1, MOST_PORT))
    port = backend_port(service, find_port(service, value), target_type)
    if isinstance(port, str):
        raise said.problem(name, f"that port's targetPort is the name {port}, and not a number")
    return str(port)


def open_ports(protocols: list[str], traffic: int | str, health: str) -> list[Shape]:
    """For traffic, and for health checks, which are always over TCP."""
    ports = [(protocol, traffic) for protocol in protocols]
    ports.append(("TCP", traffic if health == TRAFFIC_PORT else int(health)))
    return [{"protocol": protocol, "port": port} for protocol, port in dict.fromkeys(ports)]
