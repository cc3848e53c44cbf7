"""One cluster's add-ons, through the API."""


class Addons:
    def __init__(self, eks, cluster, until):
        self._eks, self._cluster, self._until = eks, cluster, until

    def __getattr__(self, verb):
        """`create`, `describe`, `update` and `delete`."""
        call = getattr(self._eks, f"{verb}_addon")
        return lambda name="coredns", **more: call(
            clusterName=self._cluster, addonName=name, **more
        )

    def when(self, status, name="coredns"):
        def reached():
            addon = self.describe(name)["addon"]
            return addon["status"] == status and addon

        return self._until(reached)

    def add(self, name="coredns", **more):
        self.create(name, **more)
        return self.when("ACTIVE", name)

    def change(self, name="coredns", **more):
        """The update, once it has ended."""
        id = self.update(name, **more)["update"]["id"]
        self._until(lambda: self.describe(name)["addon"]["status"] != "UPDATING")
        return self._eks.describe_update(name=self._cluster, addonName=name, updateId=id)["update"]

    def remove(self, name="coredns", **more):
        self.delete(name, **more)
        self._until(lambda: name not in self.names())

    def names(self):
        return self._eks.list_addons(clusterName=self._cluster)["addons"]
