"""The password for `docker login` and its like."""

import base64

from marram.api.operation import Call, Shape, any_resource, operation
from marram.cloud.ecr.names import publish_registry, registry_name
from marram.cloud.ecr.tokens import LOGIN, LOGIN_TIME, USER_NAME, issue_token
from marram.cloud.record import now


@operation("ecr", "GetAuthorizationToken", access=any_resource, honours=["registryIds"])
def get_authorization_token(call: Call, request: Shape) -> Shape:
    publish_registry(call.tx, call.account, call.region)
    expires = now() + LOGIN_TIME
    login = f"{USER_NAME}:{issue_token(call.tx, LOGIN, call.caller, expires)}"
    data = [
        {
            "authorizationToken": base64.b64encode(login.encode()).decode(),
            "expiresAt": expires,
            "proxyEndpoint": f"https://{registry_name(call.tx, account, call.region)}",
        }
        for account in request.get("registryIds", [call.account])
    ]
    return {"authorizationData": data}
