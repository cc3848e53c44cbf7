"""Launch templates and their versions. Their data comes back exactly as it was sent."""

import re
from collections.abc import Iterator

from marram.api.ec2 import launch_settings
from marram.api.ec2.access import access_to, creating
from marram.api.ec2.filters import Filters, Reader, described, filtered
from marram.api.ec2.kinds import LAUNCH_TEMPLATE, arn, distinct
from marram.api.ec2.launch_template_lookup import (
    NAMING,
    data_of,
    find_template,
    template_in,
    users_template_in,
    version_number,
    version_of,
)
from marram.api.ec2.parameters import Request
from marram.api.ec2.tagging import new_tags, tag_list
from marram.api.operation import Access, Call, Replay, Shape, any_resource, operation
from marram.cloud.ec2.launch_templates import (
    LaunchTemplate,
    LaunchTemplateVersion,
    add_version,
    empty_template,
    version_id,
)
from marram.cloud.ec2.records import MetadataOptions
from marram.cloud.ec2.removal import remove
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown

MAX_VERSIONS = 10_000
MAX_DATA_CHARACTERS = 128 * 1024
ALIASES = {"$Default", "$Latest"}

_NAME = re.compile(r"[a-zA-Z0-9().\-/_]{3,128}")
_DATA = "LaunchTemplateData."
_HONOURED = ["VersionDescription", *(_DATA + path for path in launch_settings.HONOURED)]
_RECORDED = [_DATA + path for path in (*launch_settings.RECORDED, "CreditSpecification")]
_DEFAULTS = {_DATA + path: value for path, value in launch_settings.DEFAULTS.items()}


def _of_data(member: str, part: str | None = None) -> Reader[LaunchTemplateVersion]:
    if part:
        return lambda tx, version: data_of(version).get(member, {}).get(part)
    return lambda tx, version: data_of(version).get(member)


def _is_default(tx: Transaction, version: LaunchTemplateVersion) -> bool:
    return tx.require(LaunchTemplate, version.template_id).default_version == version.number


FILTERS: Filters[LaunchTemplate] = {"launch-template-name": "name"}
VERSION_FILTERS: Filters[LaunchTemplateVersion] = {
    "is-default-version": _is_default,
    "image-id": _of_data("ImageId"),
    "instance-type": _of_data("InstanceType"),
    "ebs-optimized": _of_data("EbsOptimized"),
    "iam-instance-profile": _of_data("IamInstanceProfile", "Arn"),
    "http-endpoint": _of_data("MetadataOptions", "HttpEndpoint"),
    "http-tokens": _of_data("MetadataOptions", "HttpTokens"),
}


def on_template(call: Call, request: Request) -> Iterator[Access]:
    id = request.get("LaunchTemplateId", "")
    found = LAUNCH_TEMPLATE.find(call, id) or find_template(call, request.get(NAMING[1], ""))
    unknown = Access(arn(call.region, call.account, LAUNCH_TEMPLATE.name, id or "*"))
    yield access_to(found) if found else unknown


def _template_answer(call: Call, request: Request, id: str) -> Shape:
    return {"LaunchTemplate": _shape(LAUNCH_TEMPLATE.get(call, id))}


def _version_answer(call: Call, request: Request, number: str) -> Shape:
    version = version_of(call, template_in(call, request), number)
    return {"LaunchTemplateVersion": _version_shape(call.tx, version)}


_REPLAY = Replay(lambda result: result["LaunchTemplate"]["LaunchTemplateId"], _template_answer)


@operation(
    "ec2",
    "CreateLaunchTemplate",
    access=creating(LAUNCH_TEMPLATE),
    honours=["LaunchTemplateName", "TagSpecifications", *_HONOURED],
    recorded=_RECORDED,
    defaults=_DEFAULTS,
    replay=_REPLAY,
)
def create_template(call: Call, request: Request) -> Shape:
    name = request["LaunchTemplateName"]
    if not _NAME.fullmatch(name):
        raise AwsError(
            "InvalidLaunchTemplateName.MalformedException",
            f"The name {shown(name)} must be 3 to 128 letters, digits and any of ().-/_",
        )
    if find_template(call, name):
        raise AwsError(
            "InvalidLaunchTemplateName.AlreadyExistsException",
            f"The launch template name '{name}' is already in use.",
        )
    tags, creator = new_tags(request, LAUNCH_TEMPLATE), call.caller.arn
    template = empty_template(call.account, call.region, name, tags=tags, creator=creator)
    _add_version(call, template, request, {})
    return _template_answer(call, request, template.id)


@operation(
    "ec2",
    "CreateLaunchTemplateVersion",
    access=on_template,
    honours=[*NAMING, "SourceVersion", *_HONOURED],
    recorded=_RECORDED,
    defaults=_DEFAULTS,
    replay=Replay(
        lambda result: str(result["LaunchTemplateVersion"]["VersionNumber"]), _version_answer
    ),
)
def create_version(call: Call, request: Request) -> Shape:
    template, source = users_template_in(call, request), request.get("SourceVersion")
    inherited = version_of(call, template, source).data if source else {}
    return _version_answer(call, request, str(_add_version(call, template, request, inherited)))


@operation(
    "ec2",
    "DescribeLaunchTemplates",
    access=any_resource,
    honours=["LaunchTemplateIds", "LaunchTemplateNames", "Filters"],
    page_key="LaunchTemplateId",
)
def describe_templates(call: Call, request: Request) -> Shape:
    names = distinct(request.get("LaunchTemplateNames", []))
    ids = [template_in(call, {"LaunchTemplateName": name}).id for name in names]
    request = {**request, "LaunchTemplateIds": [*ids, *request.get("LaunchTemplateIds", [])]}
    found = described(call, request, LAUNCH_TEMPLATE, "LaunchTemplateIds", FILTERS)
    return {"LaunchTemplates": [_shape(template) for template in found]}


@operation(
    "ec2",
    "DescribeLaunchTemplateVersions",
    access=any_resource,
    honours=[*NAMING, "Versions", "MinVersion", "MaxVersion", "Filters"],
    # The newest comes first.
    page_key=lambda each: f"{each['LaunchTemplateId']} {MAX_VERSIONS - each['VersionNumber']:05}",
)
def describe_versions(call: Call, request: Request) -> Shape:
    asked = distinct(request.get("Versions", []))
    of_every_template = asked and set(asked) <= ALIASES and not any(map(request.get, NAMING))
    found: dict[str, LaunchTemplateVersion] = {}
    for each in LAUNCH_TEMPLATE.all(call) if of_every_template else [template_in(call, request)]:
        least = version_number(each, request.get("MinVersion") or "1")
        most = version_number(each, request.get("MaxVersion") or "$Latest")
        versions = [version_of(call, each, version) for version in asked] or _versions(call, each)
        found |= {version.id: version for version in versions if least <= version.number <= most}
    passing = filtered(call, request, found.values(), VERSION_FILTERS)
    return {"LaunchTemplateVersions": [_version_shape(call.tx, version) for version in passing]}


@operation(
    "ec2",
    "ModifyLaunchTemplate",
    access=on_template,
    honours=[*NAMING, "DefaultVersion"],
    replay=_REPLAY,
)
def modify_template(call: Call, request: Request) -> Shape:
    template = users_template_in(call, request)
    number = version_of(call, template, request.get("DefaultVersion")).number
    return {"LaunchTemplate": _shape(call.tx.update(template, default_version=number))}


@operation("ec2", "DeleteLaunchTemplate", access=on_template, honours=NAMING)
def delete_template(call: Call, request: Request) -> Shape:
    template = users_template_in(call, request)
    remove(call.tx, template)
    return {"LaunchTemplate": _shape(template)}


@operation("ec2", "DeleteLaunchTemplateVersions", access=on_template, honours=[*NAMING, "Versions"])
def delete_versions(call: Call, request: Request) -> Shape:
    template = users_template_in(call, request)
    deleted: list[Shape] = []
    kept: list[Shape] = []
    for number in sorted({version_number(template, v) for v in distinct(request["Versions"])}):
        item = _naming(template) | {"VersionNumber": number}
        version = call.tx.get(LaunchTemplateVersion, version_id(template.id, number))
        if version is None:
            code, cause = "launchTemplateVersionDoesNotExist", "does not exist"
        elif number == template.default_version:
            code, cause = "unexpectedError", "is the default, which goes only with its template"
        else:
            call.tx.delete(version)
            deleted.append(item)
            continue
        error = {"Code": code, "Message": f"Version {number} {cause}."}
        kept.append(item | {"ResponseError": error})
    call.tx.update(template, latest_version=max(v.number for v in _versions(call, template)))
    return {
        "SuccessfullyDeletedLaunchTemplateVersions": deleted,
        "UnsuccessfullyDeletedLaunchTemplateVersions": kept,
    }


def _add_version(call: Call, template: LaunchTemplate, request: Request, inherited: Shape) -> int:
    data = inherited | request["LaunchTemplateData"]
    if template.versions_made >= MAX_VERSIONS or len(str(data)) > MAX_DATA_CHARACTERS:
        raise AwsError(
            "LaunchTemplateVersionLimitExceeded",
            f"A launch template may have {MAX_VERSIONS} versions, "
            f"each of up to {MAX_DATA_CHARACTERS // 1024} KiB.",
        )
    launch_settings.plain_settings(data, MetadataOptions())
    fields = {"description": request.get("VersionDescription"), "creator": call.caller.arn}
    return add_version(call.tx, template, data=data, **fields).number


def _versions(call: Call, template: LaunchTemplate) -> list[LaunchTemplateVersion]:
    return call.tx.all(LaunchTemplateVersion, template_id=template.id)


def _naming(template: LaunchTemplate) -> Shape:
    return {"LaunchTemplateId": template.id, "LaunchTemplateName": template.name}


def _shape(template: LaunchTemplate) -> Shape:
    return _naming(template) | {
        "CreateTime": template.created,
        "CreatedBy": template.creator or None,
        "DefaultVersionNumber": template.default_version,
        "LatestVersionNumber": template.latest_version,
        "Tags": tag_list(template) or None,
    }


def _version_shape(tx: Transaction, version: LaunchTemplateVersion) -> Shape:
    return _naming(tx.require(LaunchTemplate, version.template_id)) | {
        "VersionNumber": version.number,
        "VersionDescription": version.description,
        "CreateTime": version.created,
        "CreatedBy": version.creator or None,
        "DefaultVersion": _is_default(tx, version),
        "LaunchTemplateData": data_of(version),
    }
