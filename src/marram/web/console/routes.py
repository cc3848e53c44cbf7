"""How a page is declared. Its path follows the region, and its parameters are the function's."""

from collections.abc import Callable
from typing import TypeVar

from marram.web.console.visits import Download, View

Page = Callable[..., View | Download]
Form = Callable[..., str]

P = TypeVar("P", bound=Page)
F = TypeVar("F", bound=Form)

PAGES: dict[str, Page] = {}
FORMS: dict[str, Form] = {}
SECTIONS = {
    "clusters": "Clusters",
    "instances": "Instances",
    "load-balancers": "Load balancers",
    "volumes": "Volumes",
    "repositories": "Repositories",
    "vpcs": "VPCs",
    "hosts": "Hosts",
}


def page(path: str) -> Callable[[P], P]:
    """It takes a Visit and runs in a thread. It changes nothing, since it is asked often."""

    def register(show: P) -> P:
        PAGES[path] = show
        return show

    return register


def form(path: str) -> Callable[[F], F]:
    """Acts on a form of the page at that path, and returns where to go next.

    If it raises Refusal, that page is shown again under the reason.
    """

    def register(act: F) -> F:
        FORMS[path] = act
        return act

    return register
