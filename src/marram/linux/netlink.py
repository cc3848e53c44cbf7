"""Hears from the kernel when the host's routes or firewall change, so that nothing polls."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress

# The routes of a link that goes down vanish unannounced.
ROUTES = (socket.NETLINK_ROUTE, 0x41)  # RTMGRP_IPV4_ROUTE, RTMGRP_LINK
FIREWALL = (12, 1 << 6)  # NETLINK_NETFILTER, NFNLGRP_NFTABLES
SETTLE_SECONDS = 0.2


class NetworkChanges:
    """Calls `changed` once for each burst of changes."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._loop = asyncio.get_running_loop()
        self._pending = False
        self._sockets: list[socket.socket] = []
        for protocol, groups in (ROUTES, FIREWALL):
            news = socket.socket(
                socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, protocol
            )
            news.bind((0, groups))
            self._loop.add_reader(news.fileno(), self._hear, news)
            self._sockets.append(news)

    def close(self) -> None:
        for news in self._sockets:
            self._loop.remove_reader(news.fileno())
            news.close()

    def _hear(self, news: socket.socket) -> None:
        # An overflow is an error, and means the same as a message.
        with suppress(OSError):
            while True:
                news.recv(1)
        if not self._pending:
            self._pending = True
            self._loop.call_later(SETTLE_SECONDS, self._report)

    def _report(self) -> None:
        self._pending = False
        self._changed()
