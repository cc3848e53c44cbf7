"""`marram console`: a link that signs one browser in as the caller."""

from typing import Any

from marram.cloud.iam.console_passes import LIFETIMES, issue_pass
from marram.cloud.installation import installation_of
from marram.web.admin.actions import AdminContext, Nothing, action
from marram.wire.errors import AwsError


@action("CreateConsoleLink")
async def create_console_link(context: AdminContext, _: Nothing) -> dict[str, Any]:
    caller, database = context.caller, context.database
    if caller is None or caller.session_name:
        raise AwsError("AccessDenied", "The console is for IAM users, and not for roles.", 403)
    token = await database.transact(lambda tx: issue_pass(tx, "link", caller.access_key_id))
    return {
        "url": f"https://{installation_of(database.read()).console_name}/link/{token}",
        "seconds": int(LIFETIMES["link"].total_seconds()),
    }
