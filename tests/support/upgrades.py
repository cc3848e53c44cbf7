"""A cluster's versions and insights, through the API."""

from tests.support.clusters import is_ready


def containers(cluster):
    """The ids of all that run in it, which a restart of any would change."""
    pods = cluster.get("pods", "--all-namespaces")["items"]
    assert all(map(is_ready, pods))
    return {each["containerID"] for pod in pods for each in pod["status"]["containerStatuses"]}


class Upgrades:
    def __init__(self, eks, cluster, until):
        self._eks, self._cluster, self._until = eks, cluster, until

    def begin(self, version, **more):
        return self._eks.update_cluster_version(name=self._cluster, version=version, **more)[
            "update"
        ]

    def describe(self, update, **more):
        return self._eks.describe_update(name=self._cluster, updateId=update["id"], **more)[
            "update"
        ]

    def cancel(self, update):
        return self._eks.cancel_update(name=self._cluster, updateId=update["id"])["update"]

    def ended(self, update, **more):
        self._until(lambda: self.describe(update, **more)["status"] != "InProgress")
        return self.describe(update, **more)

    def move(self, version, **more):
        update = self.ended(self.begin(version, **more))
        assert update["status"] == "Successful", update["errors"]
        return update

    def move_nodes(self, group, **more):
        begun = self._eks.update_nodegroup_version(
            clusterName=self._cluster, nodegroupName=group, **more
        )
        update = self.ended(begun["update"], nodegroupName=group)
        assert update["status"] == "Successful", update["errors"]

    def insights(self, **filter):
        return self._eks.list_insights(clusterName=self._cluster, filter=filter)["insights"]

    def insight(self, name, category="UPGRADE_READINESS"):
        (id,) = (
            each["id"] for each in self.insights(categories=[category]) if each["name"] == name
        )
        return self._eks.describe_insight(clusterName=self._cluster, id=id)["insight"]

    def status_of(self, name, category="UPGRADE_READINESS"):
        return self.insight(name, category)["insightStatus"]["status"]

    def refresh(self):
        self._eks.start_insights_refresh(clusterName=self._cluster)
        self._until(lambda: "endedAt" in self.last_refresh())
        assert self.last_refresh()["status"] == "COMPLETED", self.last_refresh()["message"]

    def last_refresh(self):
        return self._eks.describe_insights_refresh(clusterName=self._cluster)
