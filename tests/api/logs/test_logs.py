import json

import pytest

from marram.blobs import archive
from marram.blobs.archive import milliseconds
from marram.cloud.logs import search
from marram.cloud.logs.groups import DAY, LogGroup, LogStream
from marram.cloud.record import now
from marram.controllers.retention import retention_reconcilers
from tests.support.cloud import ACCOUNT, REGION, refused
from tests.support.installation import until

GROUP = {"logGroupName": "/app"}
ARN = f"arn:aws:logs:{REGION}:{ACCOUNT}:log-group:/app"
INVALID = "InvalidParameterException"
START = milliseconds(now())


@pytest.fixture
def logs(cloud):
    client = cloud.client("logs")
    client.create_log_group(**GROUP, logGroupClass="STANDARD", tags={"a": "1"})
    for name in ("a", "b"):
        client.create_log_stream(**GROUP, logStreamName=name)
    return client


def put(logs, stream, *events):
    """Each event is a message, and its distance in milliseconds from the start."""
    batch = [{"timestamp": START + offset, "message": message} for message, offset in events]
    return logs.put_log_events(**GROUP, logStreamName=stream, logEvents=batch)


def messages(answer):
    return [event["message"] for event in answer["events"]]


def pages(logs, **request):
    return [
        messages(p) for p in logs.get_paginator("filter_log_events").paginate(**GROUP, **request)
    ]


def segments(cloud):
    return sorted(cloud.blobs.root.glob("logs/*/*.db"))


def test_a_group_reads_back_as_terraform_made_it(logs):
    logs.put_retention_policy(**GROUP, retentionInDays=90)
    [group] = logs.describe_log_groups(logGroupNamePrefix="/a")["logGroups"]
    assert (group["arn"], group["retentionInDays"]) == (f"{ARN}:*", 90)
    assert logs.describe_log_groups(logGroupNamePrefix="app")["logGroups"] == []
    logs.delete_retention_policy(**GROUP)
    [group] = logs.describe_log_groups(logGroupIdentifiers=[ARN])["logGroups"]
    assert "retentionInDays" not in group

    logs.tag_resource(resourceArn=ARN, tags={"b": "2", "c": "3"})
    logs.tag_log_group(**GROUP, tags={"d": "4"})
    logs.untag_resource(resourceArn=ARN, tagKeys=["a"])
    logs.untag_log_group(**GROUP, tags=["b"])
    assert logs.list_tags_for_resource(resourceArn=ARN)["tags"] == {"c": "3", "d": "4"}
    assert logs.list_tags_log_group(**GROUP)["tags"] == {"c": "3", "d": "4"}


def test_mistakes_are_refused_and_change_nothing(cloud, logs):
    logs.put_log_group_deletion_protection(logGroupIdentifier=ARN, deletionProtectionEnabled=True)
    before = cloud.records()
    with refused("ResourceAlreadyExistsException", "/app"):
        logs.create_log_group(**GROUP)
    with refused("ValidationException", "deletion protection"):
        logs.delete_log_group(**GROUP)
    with refused(INVALID, "retentionInDays is 2"):
        logs.put_retention_policy(**GROUP, retentionInDays=2)
    with refused("ResourceNotFoundException", "log group"):
        logs.filter_log_events(logGroupIdentifier=ARN.replace(ACCOUNT, "9" * 12))
    with refused("ResourceNotFoundException", "'c'"):
        put(logs, "c", ("x", 0))
    with refused(INVALID, "chronological"):
        put(logs, "a", ("x", 1), ("y", 0))
    with refused(INVALID, "24 hours"):
        put(logs, "a", ("x", -2 * DAY), ("y", 0))
    with refused(INVALID, "nextToken"):
        logs.filter_log_events(**GROUP, nextToken="f/1")
    assert cloud.records() == before
    assert pages(logs, startTime=0, endTime=2**63 - 1) == [[]]


def test_streams_are_merged_by_time_and_paged(cloud, logs):
    before = cloud.records()
    put(logs, "a", ("a2", 2), ("a3", 3), ("a3 again", 3))
    put(logs, "b", ("b1", 1), ("b4", 4))
    put(logs, "a", ("a0", 0))
    assert cloud.records() == before, "a handler that writes a record may be run twice"

    assert pages(logs, limit=4, interleaved=True) == [["a0", "b1", "a2", "a3"], ["a3 again", "b4"]]
    assert pages(logs, limit=2, startFromHead=False)[:2] == [["b4", "a3 again"], ["a3", "a2"]]
    assert pages(logs, startTime=START + 1, endTime=START + 2) == [["b1", "a2"]]
    assert (
        pages(logs, logStreamNames=["b"]) == pages(logs, logStreamNamePrefix="b") == [["b1", "b4"]]
    )
    assert len({event["eventId"] for event in logs.filter_log_events(**GROUP)["events"]}) == 6

    for order in ("LogStreamName", "LastEventTime"):
        listing = logs.get_paginator("describe_log_streams")
        found = listing.paginate(**GROUP, orderBy=order, descending=True, limit=1)
        times = found.search("logStreams[].[logStreamName, firstEventTimestamp]")
        assert list(times) == [["b", START + 1], ["a", START]]
    logs.delete_log_stream(**GROUP, logStreamName="a")
    logs.create_log_stream(**GROUP, logStreamName="a")
    assert pages(logs) == [["b1", "b4"]]


def test_one_stream_is_read_both_ways_until_the_token_repeats(logs):
    def get(**request):
        return logs.get_log_events(**GROUP, logStreamName="a", limit=2, **request)

    empty = get()
    put(logs, "a", ("0", 0), ("1", 1), ("2", 2))
    assert messages(get(nextToken=empty["nextForwardToken"])) == ["0", "1"]
    assert messages(get(startFromHead=True, endTime=START + 1)) == ["0"]
    last = get()
    assert messages(last) == ["1", "2"]
    assert messages(get(nextToken=last["nextBackwardToken"])) == ["0"]
    end = get(nextToken=last["nextForwardToken"])
    assert (messages(end), end["nextForwardToken"]) == ([], last["nextForwardToken"])


def test_a_search_stops_early_and_goes_on_from_there(logs, monkeypatch):
    monkeypatch.setattr(search, "MAX_EXAMINED_EVENTS", 2)
    put(logs, "a", *((json.dumps({"n": n}), n) for n in range(5)))
    assert pages(logs, filterPattern="{ $.n = 4 }") == [[], [], ['{"n": 4}']]


def test_a_page_holds_a_mebibyte(logs):
    for n in range(3):
        put(logs, "a", ("x" * 400_000, n))
    assert [len(page) for page in pages(logs)] == [2, 1]


def test_events_too_old_or_too_new_are_left_out(logs):
    logs.put_retention_policy(**GROUP, retentionInDays=1)
    answer = put(logs, "a", ("old", -15 * DAY), ("expired", -2 * DAY), ("kept", 0), ("new", DAY))
    assert answer["rejectedLogEventsInfo"] == {
        "tooOldLogEventEndIndex": 1,
        "expiredLogEventEndIndex": 2,
        "tooNewLogEventStartIndex": 3,
    }
    assert pages(logs) == [["kept"]]


def test_retention_hides_events_at_once_and_then_takes_them_off_the_disk(cloud, logs, monkeypatch):
    monkeypatch.setattr(archive, "SEGMENT_BYTES", 50_000)
    put(logs, "a", ("old" * 20_000, -3 * DAY))
    put(logs, "a", ("stale" * 2000, -2 * DAY))
    put(logs, "a", ("fresh", 0))
    first, second = segments(cloud)
    size = second.stat().st_size
    logs.put_retention_policy(**GROUP, retentionInDays=1)
    assert pages(logs) == [["fresh"]]

    cloud.start(retention_reconcilers(cloud.database, cloud.blobs))
    until(lambda: not first.exists() and second.stat().st_size < size)
    logs.delete_retention_policy(**GROUP)
    assert pages(logs) == [["fresh"]]


def test_a_full_group_loses_its_oldest_segment(cloud, logs, monkeypatch):
    monkeypatch.setattr(archive, "SEGMENT_BYTES", 1)
    monkeypatch.setattr(archive, "MAX_SEGMENTS", 3)
    for n in range(5):
        put(logs, "a", (str(n), n))
    assert pages(logs) == [["2", "3", "4"]]
    [group] = logs.describe_log_groups()["logGroups"]
    assert group["storedBytes"] == sum(segment.stat().st_size for segment in segments(cloud))


def test_a_deleted_group_frees_its_name_at_once_and_leaves_nothing(cloud, logs):
    put(logs, "a", ("x", 0))
    logs.delete_log_group(**GROUP)
    logs.create_log_group(**GROUP)
    assert pages(logs) == [[]]
    logs.delete_log_group(**GROUP)
    cloud.start(retention_reconcilers(cloud.database, cloud.blobs))
    until(lambda: not cloud.read(lambda tx: tx.all(LogGroup) or tx.all(LogStream)))
    assert list(cloud.blobs.root.glob("logs/*")) == []


def test_iam_can_confine_a_user_to_one_group(cloud, logs):
    iam = cloud.client("iam")
    iam.create_user(UserName="reader")
    statement = {"Effect": "Allow", "Action": "logs:*LogEvents", "Resource": f"{ARN}:*"}
    document = json.dumps({"Version": "2012-10-17", "Statement": statement})
    iam.put_user_policy(UserName="reader", PolicyName="own", PolicyDocument=document)
    reader = cloud.client("logs", credentials=iam.create_access_key(UserName="reader")["AccessKey"])
    put(reader, "a", ("x", 0))
    assert pages(reader) == [["x"]]
    with refused("AccessDeniedException", "log-group:/apples"):
        reader.filter_log_events(logGroupName="/apples")
