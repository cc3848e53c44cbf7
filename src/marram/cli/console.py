"""`marram console`."""

import html
import os
import sys
import tempfile
import webbrowser
from pathlib import Path

from marram.cli.admin import call_admin
from marram.daemon.home import Home
from marram.daemon.settings import load_settings


def console(*, print_only: bool = False) -> None:
    """Open the web console, by a link that signs one browser in as the operator.

    Parameters
    ----------
    print_only
        Print the link, and start no browser.
    """
    home = load_settings().home
    link = call_admin(home, "CreateConsoleLink")
    print(link["url"], flush=True)
    print(
        f"The link works once, for {link['seconds'] // 60} minutes.\n"
        f"If the browser does not trust the site, import {home.ca_certificate} as an authority.",
        file=sys.stderr,
    )
    if not print_only and _has_browser():
        webbrowser.open(_page_leading_to(home, link["url"]).as_uri())


def _has_browser() -> bool:
    """A text browser would take over the terminal, and browsers are not to be run as root."""
    has_display = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    return bool(os.environ.get("BROWSER")) or (has_display and os.geteuid() != 0)


def _page_leading_to(home: Home, url: str) -> Path:
    """Every user of the host can read a browser's arguments, and only this one the file."""
    with tempfile.NamedTemporaryFile("w", dir=home.client, delete=False) as draft:
        draft.write(f'<meta http-equiv="refresh" content="0; url={html.escape(url)}">')
    return Path(draft.name).replace(home.client / "console.html")
