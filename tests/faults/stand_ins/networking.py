"""Stands in for Linux's network namespaces, links, routes and firewall tables."""

import copy
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path

from marram.host import agent, uplink
from marram.linux import conntrack, firewall_openings, hosts_file, network, routes
from marram.linux.commands import CommandFailed
from marram.linux.namespaces import Namespace
from tests.faults.harness.patching import replace

HOST = "host"


@dataclass
class Link:
    peer: tuple[str, str] | None = None
    """The namespace and the name of its other end."""
    addresses: set = field(default_factory=set)


@dataclass
class Stack:
    links: dict = field(default_factory=lambda: {"lo": Link()})
    routes: dict = field(default_factory=dict)
    """Their options, by table and destination."""
    rules: dict = field(default_factory=dict)
    tables: dict = field(default_factory=dict)


class Networking:
    def __init__(self, patch, steps):
        self.stacks = {HOST: Stack()}
        self.host_names = {}
        self._steps = steps
        self._current = HOST
        for name in ("exists", "create", "delete", "entered", "reference", "listen"):
            patch.setattr(Namespace, name, _by_path(getattr(self, f"_{name}")))
        for function, stand_in in {
            network.ip: self._ip,
            network.ip_query: self._query,
            network.links: lambda: set(self._stack.links),
            network.sync_rules: self._sync_rules,
            network.replace_table: self._replace_table,
            network.set_sysctls: lambda values: None,
            conntrack.forget_connections: lambda cidrs: None,
            conntrack.forget_translations: lambda is_doomed: None,
            firewall_openings.has_table: lambda name: name in self._stack.tables,
            firewall_openings.open_firewalls: lambda link: None,
            hosts_file.write_block: lambda scope, names: setattr(self, "host_names", dict(names)),
            hosts_file.own_entries: str,
            routes.routes: list,
            routes.is_routed_to_marram: lambda address: bool(self.stacks[HOST].routes),
            uplink._is_on: lambda setting: True,
        }.items():
            replace(patch, function, stand_in)
        patch.setattr(agent, "NetworkChanges", lambda changed: None)
        patch.setattr(agent, "RESOLV_CONF", Path("/dev/null"))

    def lose_power(self):
        self.stacks = {HOST: Stack()}

    def reaches(self, address):
        """Whether the edge has a route that leads to the holder of this address."""
        route = self.stacks.get("edge", Stack()).routes.get(("main", f"{address}/32"))
        if route is None:
            return False
        namespace, link = self.stacks["edge"].links[route["dev"]].peer
        return address in self.stacks[namespace].links[link].addresses

    def is_plugged(self, namespace):
        return namespace in self.stacks and ("main", "default") in self.stacks[namespace].routes

    def facts(self):
        yield from (f"/etc/hosts has {name}" for name in self.host_names)
        for name, stack in self.stacks.items():
            for link_name, link in stack.links.items():
                yield f"{name} has the link {link_name} to {link.peer}"
                yield from (f"{name} has {each} on {link_name}" for each in link.addresses)
            yield from (f"{name} routes {key} {route}" for key, route in stack.routes.items())
            yield from (f"{name} has the rules {rules}" for rules in stack.rules.values())
            for table in stack.tables.values():
                yield from (f"{name} filters: {line.strip()}" for line in table.splitlines())

    @property
    def _stack(self):
        return self.stacks[self._current]

    def _exists(self, path):
        return path.name in self.stacks

    def _create(self, path):
        self._delete(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self.stacks[path.name] = Stack()
        self._steps.did("create a namespace")

    def _delete(self, path):
        path.unlink(missing_ok=True)
        if stack := self.stacks.get(path.name):
            for link in list(stack.links):
                self._delete_link(path.name, link)
            del self.stacks[path.name]
            self._steps.did("delete a namespace")

    @contextmanager
    def _entered(self, path):
        with self._reference(path) as name:
            outer, self._current = self._current, name
            try:
                yield
            finally:
                self._current = outer

    def _reference(self, path):
        if path.name not in self.stacks:
            raise FileNotFoundError(f"There is no namespace {path.name}.")
        return nullcontext(path.name)

    def _listen(self, path, address, port):
        if address not in self.stacks.get(path.name, Stack()).links["lo"].addresses:
            raise OSError(f"{path.name} does not have the address {address}.")

    def _replace_table(self, name, body):
        if self._stack.tables.get(name) != body:
            self._stack.tables[name] = body
            self._steps.did("nft")

    def _sync_rules(self, wanted):
        if self._stack.rules != wanted:
            self._stack.rules = copy.deepcopy(wanted)
            self._steps.did("ip rule")

    def _query(self, subject, verb, *selector):
        if subject == "address":
            addresses = self._link(selector[0]).addresses
            return [{"addr_info": [{"local": each} for each in sorted(addresses)]}]
        shown = [
            {"dst": destination, "dev": options.get("dev"), "gateway": options.get("via")}
            | ({} if table == "main" else {"table": table})
            for (table, destination), options in self._stack.routes.items()
            if table == "main" or "all" in selector
        ]
        if "dev" in selector:
            return [each for each in shown if each["dev"] == selector[-1]]
        return [each for each in shown if each["dst"] == "default" or not selector]

    def _ip(self, *commands):
        """As in a real batch, the lines before one that fails keep their effect."""
        for command in commands:
            subject, verb, *words = command.split()
            if getattr(self, f"_change_{subject}")(verb, words):
                self._steps.did(f"ip {subject} {verb}")

    def _change_link(self, verb, words):
        name = words[0]
        if verb == "add":
            far = _after("netns", words), _after("name", words) or _after("peer", words)
            if name in self._stack.links or far[1] in self.stacks[far[0]].links:
                raise CommandFailed(f"ip failed: {name} or its peer exists.")
            self._stack.links[name] = Link(far)
            self.stacks[far[0]].links[far[1]] = Link((self._current, name))
        elif self._link(name) and verb == "delete":
            self._delete_link(self._current, name)
        return verb != "set"

    def _change_address(self, verb, words):
        address, held = words[0].removesuffix("/32"), self._link(_after("dev", words)).addresses
        had = address in held
        if verb == ("add" if had else "delete"):
            raise CommandFailed(f"ip failed: cannot {verb} {address}.")
        (held.remove if verb == "delete" else held.add)(address)
        return had != (address in held)

    def _change_route(self, verb, words):
        destination = words[1] if words[0] in ("unreachable", "local", "exact") else words[0]
        key, known = (_after("table", words) or "main", destination), self._stack.routes
        if verb == "flush":
            return known.pop(key, None) is not None
        options = {name: _after(name, words) for name in ("via", "dev") if name in words}
        self._link(options.get("dev", "lo"))
        if verb == "add" and key in known:
            raise CommandFailed(f"ip failed: the route to {destination} exists.")
        before, known[key] = known.get(key), options
        return before != options

    def _change_rule(self, verb, words):
        self._stack.rules[words[-1]] = words
        return True

    def _link(self, name):
        if name not in self._stack.links:
            raise CommandFailed(f"ip failed: {self._current} has no link {name}.")
        return self._stack.links[name]

    def _delete_link(self, namespace, name):
        stack = self.stacks[namespace]
        if link := stack.links.pop(name, None):
            stack.routes = {k: r for k, r in stack.routes.items() if r.get("dev") != name}
            if link.peer:
                self._delete_link(*link.peer)


def _by_path(method):
    return wraps(method)(lambda namespace, *more: method(namespace.path, *more))


def _after(keyword, words):
    return words[words.index(keyword) + 1] if keyword in words else None
