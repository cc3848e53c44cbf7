"""Lets one link's packets through firewalls that others manage, such as Docker's and ufw's.

A drop in any base chain is final, so an accept has to stand in each of them. The rules are as
plain as can be, since iptables must still be able to read its own tables.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from marram.linux.commands import run
from marram.linux.routes import LINK_PREFIX

DIRECTIONS = {"forward": ("iifname", "oifname"), "input": ("iifname",)}
LEGACY_RULES = (("FORWARD", "-i"), ("FORWARD", "-o"), ("INPUT", "-i"))


def open_firewalls(link: str) -> None:
    _sync_nftables(link, wanted=True)
    _sync_legacy(link, wanted=True)


def close_firewalls(link: str) -> None:
    _sync_nftables(link, wanted=False)
    _sync_legacy(link, wanted=False)


def has_table(name: str) -> bool:
    return any(table["name"] == name for table in _list("table", {"tables": {}}))


def _sync_nftables(link: str, *, wanted: bool) -> None:
    commands: list[Any] = []
    for chain in _foreign_base_chains():
        where = {"family": chain["family"], "table": chain["table"]}
        rules = _list("rule", {"chain": where | {"name": chain["name"]}})
        where["chain"] = chain["name"]
        for direction in DIRECTIONS[chain["hook"]]:
            match = {"match": {"op": "==", "left": {"meta": {"key": direction}}, "right": link}}
            # Found by what they match, which survives iptables-save and iptables-restore.
            ours = [rule for rule in rules if match in rule["expr"]]
            if wanted and not ours:
                commands.append({"insert": {"rule": where | {"expr": [match, {"accept": None}]}}})
            elif not wanted:
                commands += [{"delete": {"rule": where | {"handle": r["handle"]}}} for r in ours]
    if commands:
        _nft(commands)


def _foreign_base_chains() -> Iterator[dict[str, Any]]:
    # The kernel lets only its owner change such a table. Newer firewalld makes one.
    owned = {t["name"] for t in _list("table", {"tables": {}}) if "owner" in t.get("flags", ())}
    for chain in _list("chain", {"chains": {}}):
        if (
            chain["family"] in ("ip", "inet")
            and chain.get("type") == "filter"
            and chain["hook"] in DIRECTIONS
            and not chain["table"].startswith(LINK_PREFIX)
            and chain["table"] not in owned
        ):
            yield chain


def _list(kind: str, what: dict[str, Any]) -> list[dict[str, Any]]:
    return [item[kind] for item in json.loads(_nft([{"list": what}]))["nftables"] if kind in item]


def _nft(commands: list[Any]) -> str:
    return run("nft", "--json", "--file", "-", input=json.dumps({"nftables": commands}))


def _sync_legacy(link: str, *, wanted: bool) -> None:
    tables = Path("/proc/net/ip_tables_names")
    if not tables.exists() or "filter" not in tables.read_text().split():
        return
    present = run("iptables-legacy", "--wait", "--list-rules").splitlines()
    for chain, direction in LEGACY_RULES:
        rule = [chain, direction, link, "-j", "ACCEPT"]
        if (" ".join(["-A", *rule]) in present) != wanted:
            run("iptables-legacy", "--wait", "--insert" if wanted else "--delete", *rule)
