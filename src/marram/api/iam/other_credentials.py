"""Users have no credentials but access keys. Tools ask for the rest before they delete a user."""

from marram.api.iam.subjects import USER, Request
from marram.api.operation import Call, Shape, any_resource, operation
from marram.wire.errors import AwsError

LISTS = {
    "ListMFADevices": "MFADevices",
    "ListSSHPublicKeys": "SSHPublicKeys",
    "ListServiceSpecificCredentials": "ServiceSpecificCredentials",
    "ListSigningCertificates": "Certificates",
}


def _declare_list(name: str, member: str) -> None:
    @operation("iam", name, access=USER.access, honours=["UserName"], page_key="UserName")
    def list_none(call: Call, request: Request) -> Shape:
        USER.get(call, request)
        return {member: []}


@operation(
    "iam",
    "ListVirtualMFADevices",
    access=any_resource,
    honours=["AssignmentStatus"],
    page_key="SerialNumber",
)
def list_virtual_mfa_devices(call: Call, request: Request) -> Shape:
    return {"VirtualMFADevices": []}


@operation("iam", "GetLoginProfile", access=USER.access, honours=["UserName"])
@operation("iam", "DeleteLoginProfile", access=USER.access, honours=["UserName"])
def find_login_profile(call: Call, request: Request) -> Shape:
    raise AwsError("NoSuchEntity", f"The user {USER.get(call, request).name} has no login profile.")


for name, member in LISTS.items():
    _declare_list(name, member)
