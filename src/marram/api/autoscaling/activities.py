"""Scaling activities, the newest first."""

from datetime import UTC, datetime

from marram.api.autoscaling.lookup import EVERY_GROUP, NAME, all_groups, filtered, group_named
from marram.api.operation import Call, Shape, any_resource, operation
from marram.cloud.autoscaling.activities import activities_of
from marram.cloud.autoscaling.records import Activity, AutoScalingGroup

MAX_MESSAGE_LENGTH = 255
MAX_CAUSE_LENGTH = 1023
_LAST_MOMENT = datetime.max.replace(tzinfo=UTC)


def _newest_first(shape: Shape) -> str:
    age = _LAST_MOMENT - shape["StartTime"]
    return f"{age.days:07}{age.seconds:05}{age.microseconds:06}{shape['ActivityId']}"


@operation(
    "autoscaling",
    "DescribeScalingActivities",
    access=any_resource,
    honours=[NAME, "ActivityIds", "Filters"],
    defaults=EVERY_GROUP,
    page_key=_newest_first,
)
def describe_activities(call: Call, request: Shape) -> Shape:
    groups = [group_named(call, request[NAME])] if NAME in request else all_groups(call)
    ids = set(request.get("ActivityIds", []))
    shapes = (
        activity_shape(group, activity)
        for group in groups
        for activity in activities_of(call.tx, group)
        if not ids or activity.id in ids
    )
    return {"Activities": filtered(request, shapes, {"Status": lambda each: [each["StatusCode"]]})}


def activity_shape(group: AutoScalingGroup, activity: Activity) -> Shape:
    launching = activity.action == "launch"
    description = "Launching a new EC2 instance" if launching else "Terminating EC2 instance"
    if activity.instance_id:
        description += f": {activity.instance_id}"
    if activity.status == "Failed":
        description += f".  Status Reason: {activity.message}"
    return {
        "ActivityId": activity.id,
        NAME: group.name,
        "AutoScalingGroupARN": group.arn,
        "Description": description,
        "Cause": activity.cause[:MAX_CAUSE_LENGTH],
        "StartTime": activity.created,
        "EndTime": activity.ended,
        "StatusCode": activity.status,
        "StatusMessage": activity.message and activity.message[:MAX_MESSAGE_LENGTH],
        "Progress": 100 if activity.ended else 0,
    }
