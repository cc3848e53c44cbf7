"""`marram trust`."""

from marram.cli.admin import call_admin
from marram.cli.running import require_root
from marram.cli.terminal import working
from marram.daemon.settings import load_settings
from marram.daemon.trust import add_trust, remove_trust


def trust(*, undo: bool = False) -> None:
    """Make Docker and this host's programs trust Marram's CA, or the site's root above it.

    Parameters
    ----------
    undo
        Take the trust back, as `marram down --destroy` also does.
    """
    home = load_settings().home
    require_root()
    if undo:
        removed = remove_trust(home)
        print("This host no longer trusts Marram." if removed else "There is no trust to undo.")
        return
    authority = call_admin(home, "GetAuthority")
    with working("Updating the host's certificates"):
        add_trust(home, authority["domain"], authority["certificate"], authority["registries"])
    print(f"This host trusts Marram for names under {authority['domain']}.")
    for registry in authority["registries"]:
        print(f"Docker trusts {registry}.")
