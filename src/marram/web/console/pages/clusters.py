"""The list of clusters."""

from marram.web.console.routes import page
from marram.web.console.visits import View, Visit


@page("/clusters")
def clusters(visit: Visit) -> View:
    names = visit.call("eks", "ListClusters")["clusters"]
    found = [visit.call("eks", "DescribeCluster", name=name)["cluster"] for name in names]
    return View("clusters/list.html", clusters=found)
